#include "read/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LARGEST_SECTION (UINT64_C(1) << 30)

enum form {
    TABLE,
    LOG,
    SNAPSHOT,
};

static const struct {
    guint size;
    guint oldest_size; /* in the first release that had it; entries only grow */
    enum form form;
} kinds[NW_SECTION_LIMIT] = {
    [NW_SECTION_PROCESS] = {sizeof(struct nw_process), 280, TABLE},
    [NW_SECTION_FACTS] = {1, 1, TABLE},
    [NW_SECTION_THREADS] = {sizeof(struct nw_thread), 64, TABLE},
    [NW_SECTION_COMMS] = {sizeof(struct nw_comm), 824, TABLE},
    [NW_SECTION_LANES] = {sizeof(struct nw_lane), 48, TABLE},
    [NW_SECTION_INCIDENTS] = {sizeof(struct nw_incident), 512, LOG},
    [NW_SECTION_SETUP] = {sizeof(struct nw_op), 96, LOG},
    [NW_SECTION_GRAPHS] = {sizeof(struct nw_graph_run), 40, LOG},
    [NW_SECTION_OPS] = {sizeof(struct nw_op), 96, LOG},
    [NW_SECTION_ENDPOINTS] = {sizeof(struct nw_endpoint), 416, TABLE},
    [NW_SECTION_STALL_SNAPSHOT] = {1, 1, SNAPSHOT},
    [NW_SECTION_QUIET_SNAPSHOT] = {1, 1, SNAPSHOT},
    [NW_SECTION_DUMP_SNAPSHOT] = {1, 1, SNAPSHOT},
    [NW_SECTION_ACTIVITY] = {sizeof(struct nw_activity), 88, LOG},
};

#define FAIL(error, problem, ...) \
    (g_set_error(error, g_quark_from_static_string("trace"), problem, __VA_ARGS__), false)

/* Reading rather than mapping: a file that shrinks meanwhile must not raise SIGBUS. */
static size_t read_at(int fd, void *to, size_t size, uint64_t offset)
{
    size_t total = 0;
    for (ssize_t got = 1; total < size && got > 0; total += got > 0 ? (size_t)got : 0)
        got = pread(fd, (char *)to + total, size - total, (off_t)(offset + total));
    return total;
}

static bool read_header(int fd, struct nw_header *header, GError **error)
{
    size_t size = read_at(fd, header, sizeof *header, 0);
    if (size < sizeof header->magic ||
        memcmp(header->magic, NW_TRACE_MAGIC, sizeof header->magic) != 0)
        return FAIL(error, TRACE_FOREIGN, size ? "not an ncclwatch trace" : "the file is empty");
    if (size < sizeof *header)
        return FAIL(error, TRACE_UNREADABLE, "cut short within its header");
    if (header->byte_order != NW_BYTE_ORDER)
        return FAIL(error, TRACE_UNREADABLE, "damaged, or from a machine of another byte order");
    if (header->version > NW_TRACE_VERSION)
        return FAIL(error, TRACE_UNREADABLE,
                    "trace format %u is newer than this ncclwatch-report reads (%d); upgrade it",
                    header->version, NW_TRACE_VERSION);
    if (!header->version || header->section_count > NW_MAX_SECTIONS)
        return FAIL(error, TRACE_UNREADABLE, "its header is damaged");
    return true;
}

static bool is_sound(const struct nw_section *section)
{
    return section->entry_size >= kinds[section->kind].oldest_size && section->capacity &&
           section->capacity <= LARGEST_SECTION / section->entry_size &&
           section->pinned < section->capacity;
}

/* Returns false if the file holds fewer entries than the section says. */
static bool read_entries(int fd, uint64_t file_size, const struct nw_section *section, GArray *to)
{
    uint64_t wanted = MIN(section->used, section->capacity);
    uint64_t room = section->offset < file_size ? file_size - section->offset : 0;
    size_t bytes = MIN(wanted * section->entry_size, room);
    size_t size = kinds[section->kind].size;
    if (section->entry_size == size) {
        g_array_set_size(to, bytes / size);
        g_array_set_size(to, read_at(fd, to->data, to->len * size, section->offset) / size);
        return to->len == wanted;
    }
    g_autofree char *raw = g_malloc(bytes);
    g_array_set_size(to, read_at(fd, raw, bytes, section->offset) / section->entry_size);
    for (size_t i = 0; i < to->len; i++) {
        memset(to->data + i * size, 0, size);
        memcpy(to->data + i * size, raw + i * section->entry_size, MIN(size, section->entry_size));
    }
    return to->len == wanted;
}

static int by_sequence(const void *a, const void *b)
{
    return ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void tidy_log(const struct nw_section *section, GArray *log)
{
    size_t size = kinds[section->kind].size;
    bool holds_ops = section->kind == NW_SECTION_OPS || section->kind == NW_SECTION_SETUP;
    guint kept = 0;
    for (guint slot = 0; slot < log->len; slot++) {
        const void *entry = log->data + slot * size;
        const struct nw_op *op = entry;
        uint64_t sequence = *(const uint64_t *)entry;
        if (!sequence || nw_log_slot(section, sequence) != slot ||
            (holds_ops && op->check != nw_op_check(op, sequence)))
            continue;
        if (kept != slot)
            memcpy(log->data + kept * size, entry, size);
        kept++;
    }
    g_array_set_size(log, kept);
    if (section->used >= section->capacity)
        g_array_sort(log, by_sequence);
}

static void tidy_text(char *text, size_t size)
{
    text[size - 1] = '\0';
    make_plain(text);
}

static void tidy_strings(struct trace *trace)
{
    tidy_text(trace->process.host, sizeof trace->process.host);
    tidy_text(trace->process.boot_id, sizeof trace->process.boot_id);
    EACH_ENTRY (struct nw_comm, comm, trace->sections[NW_SECTION_COMMS])
        tidy_text(comm->name, sizeof comm->name);
    EACH_ENTRY (struct nw_incident, incident, trace->sections[NW_SECTION_INCIDENTS])
        tidy_text(incident->text, sizeof incident->text);
    EACH_ENTRY (struct nw_activity, activity, trace->sections[NW_SECTION_ACTIVITY])
        tidy_text(activity->child, sizeof activity->child);
    EACH_ENTRY (struct nw_endpoint, endpoint, trace->sections[NW_SECTION_ENDPOINTS]) {
        tidy_text(endpoint->name, sizeof endpoint->name);
        tidy_text(endpoint->library, sizeof endpoint->library);
    }
}

static bool read_sections(int fd, uint64_t file_size, struct trace *trace, GError **error)
{
    struct nw_header header;
    if (!read_header(fd, &header, error))
        return false;
    bool seen[NW_SECTION_LIMIT] = {0};
    for (uint32_t i = 0; i < header.section_count; i++) {
        const struct nw_section *section = &header.sections[i];
        if (!section->kind || section->kind >= NW_SECTION_LIMIT) /* from a later release */
            continue;
        if (seen[section->kind] || !is_sound(section))
            return FAIL(error, TRACE_UNREADABLE, "its header is damaged");
        seen[section->kind] = true;
        GArray *entries = trace->sections[section->kind];
        bool whole = read_entries(fd, file_size, section, entries);
        /* Without all of its counts, a rank would seem to have skipped calls. */
        if (!whole && kinds[section->kind].form == TABLE)
            return FAIL(error, TRACE_UNREADABLE, "cut short before the state of its process");
        trace->cut |= !whole;
        if (kinds[section->kind].form == LOG)
            tidy_log(section, entries);
        if (section->kind == NW_SECTION_OPS)
            trace->ops_lost = entries->len < section->used;
    }
    if (!trace->sections[NW_SECTION_PROCESS]->len || !seen[NW_SECTION_COMMS] ||
        !seen[NW_SECTION_LANES])
        return FAIL(error, TRACE_UNREADABLE, "its header is damaged");
    trace->process = g_array_index(trace->sections[NW_SECTION_PROCESS], struct nw_process, 0);
    tidy_strings(trace);
    return true;
}

struct trace *trace_read(const char *path, GError **error)
{
    struct trace *trace = g_new0(struct trace, 1);
    for (int kind = 1; kind < NW_SECTION_LIMIT; kind++)
        trace->sections[kind] = g_array_new(false, false, kinds[kind].size);

    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok;
    if (fd < 0 || fstat(fd, &status) != 0)
        ok = FAIL(error, TRACE_UNREADABLE, "%s", g_strerror(errno));
    else if (!S_ISREG(status.st_mode))
        ok = FAIL(error, TRACE_FOREIGN, "not a regular file");
    else
        ok = read_sections(fd, (uint64_t)status.st_size, trace, error);
    if (fd >= 0)
        close(fd);
    if (!ok)
        g_clear_pointer(&trace, trace_free);
    return trace;
}

void trace_free(struct trace *trace)
{
    for (int kind = 1; kind < NW_SECTION_LIMIT; kind++)
        g_array_unref(trace->sections[kind]);
    g_free(trace);
}
