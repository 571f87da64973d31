#include "sources/inputs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/turns.h"
#include "sources/archives.h"

/* An archive that merely lies in a folder may be a checkpoint or a data set. So much of all such
 * archives is unpacked in search of a first trace, and after that only the start of each. */
#define SEARCH_BYTES (UINT64_C(256) << 20)
#define SEARCH_BYTES_EACH (UINT64_C(1) << 20)

#define UNRECOGNISED "not an ncclwatch trace, a dump, or a log with a known message"

struct walk {
    struct inputs *inputs;
    GHashTable *folders; /* already entered, since links can form a loop */
    GArray *found;       /* in folders, and not yet visited */
    GStringChunk *names; /* of those; freed one by one, they would leave holes all over the heap */
};

/* Names without their folder fit in the cache while they are sorted. */
struct found {
    const char *folder; /* ends in a slash */
    const char *name;
    bool is_regular; /* the folder says so, which saves asking */
    void *result;    /* of the early reader, or NULL */
};

static _Thread_local const struct input_file *current_file;

const struct input_file *file_being_read(void)
{
    return current_file;
}

static char *explain(const char *path, const char *why)
{
    char *line = g_strdup_printf("%s: %s", path, why);
    make_plain(line);
    return line;
}

static void skip(struct inputs *inputs, const char *path, const char *why)
{
    g_ptr_array_add(inputs->skipped, explain(path, why));
}

static bool hand_to_reader(struct input_file *file, void *data)
{
    struct inputs *inputs = data;
    current_file = file;
    bool recognised = inputs->read(file, inputs->data);
    current_file = NULL;
    if (file->problem && !file->refused) {
        g_autofree char *name = input_describe(file);
        skip(inputs, name, file->problem);
    }
    return recognised;
}

/* An input that is past a limit stops the command only if the user named it. */
static void note_past_limit(struct inputs *inputs, const char *path, const char *why,
                            bool named_by_user)
{
    if (named_by_user)
        inputs->refusal = explain(path, why);
    else
        skip(inputs, path, why);
}

/* False if the file is no archive. */
static bool visit_archive(struct inputs *inputs, const struct input_file *file, bool named_by_user)
{
    struct archive_walk walk = {hand_to_reader, inputs, .is_named_by_user = named_by_user};
    if (!named_by_user)
        walk.search_bytes =
            MAX(SEARCH_BYTES - MIN(inputs->bytes_searched, SEARCH_BYTES), SEARCH_BYTES_EACH);
    enum archive_result result = walk_archive(file, &walk);
    inputs->bytes_searched += walk.bytes_searched;
    if (result == ARCHIVE_READ || result == ARCHIVE_FOREIGN)
        return result == ARCHIVE_READ && (walk.recognised || walk.files != 1);

    bool is_unrelated =
        !named_by_user && !walk.recognised && (walk.files || result == ARCHIVE_PAST_LIMITS);
    if (is_unrelated && !inputs->passed_over)
        inputs->passed_over = explain(file->path, walk.problem);
    else if (!is_unrelated && result == ARCHIVE_PAST_LIMITS)
        note_past_limit(inputs, file->path, walk.problem, named_by_user);
    else if (!is_unrelated)
        skip(inputs, file->path, walk.problem);
    return true;
}

static void visit_open_file(struct inputs *inputs, struct input_file *file, bool named_by_user)
{
    file->is_named_by_user = named_by_user;
    bool recognised = hand_to_reader(file, inputs);
    if (file->refused)
        note_past_limit(inputs, file->path, file->problem, named_by_user);
    if (!recognised && !inputs->ignores_archives &&
        (named_by_user || has_archive_suffix(file->path)))
        recognised = visit_archive(inputs, file, named_by_user);
    if (!recognised && named_by_user)
        skip(inputs, file->path, file->size ? UNRECOGNISED : "the file is empty");
}

static void visit_file(struct inputs *inputs, const char *path, bool named_by_user)
{
    struct input_file file;
    if (input_open(&file, path))
        visit_open_file(inputs, &file, named_by_user);
    else if (named_by_user || file.fd < 0 || g_str_has_suffix(path, NW_TRACE_SUFFIX))
        skip(inputs, path, file.problem);
    input_close(&file);
}

static void visit_stream(struct inputs *inputs, int fd, const char *name)
{
    struct archive_walk walk = {hand_to_reader, inputs, .is_named_by_user = true};
    enum archive_result result = walk_stream(fd, name, &walk);
    if (result == ARCHIVE_PAST_LIMITS)
        note_past_limit(inputs, name, walk.problem, true);
    else if (result == ARCHIVE_DAMAGED)
        skip(inputs, name, walk.problem);
    else if (!walk.recognised)
        skip(inputs, name, walk.files ? UNRECOGNISED : "it is empty");
}

/* As from the shell's <(command). One with no writer reads as empty, and does not block. */
static void visit_pipe(struct inputs *inputs, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        skip(inputs, path, g_strerror(errno));
        return;
    }
    fcntl(fd, F_SETFL, 0);
    visit_stream(inputs, fd, path);
    close(fd);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct found *)a)->name, ((const struct found *)b)->name);
}

static char *path_of(const struct found *found)
{
    return g_strconcat(found->folder, found->name, NULL);
}

static void add_entries(struct walk *walk, const char *folder, DIR *listing)
{
    g_autofree char *start = g_build_filename(folder, "/", NULL);
    const char *kept = g_string_chunk_insert(walk->names, start);
    g_autoptr(GArray) found = new_array(struct found);
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            g_str_has_suffix(name, NW_DRAFT_SUFFIX))
            continue;
        APPEND(found, struct found, kept, g_string_chunk_insert(walk->names, name),
               .is_regular = entry->d_type == DT_REG);
    }
    if (errno)
        skip(walk->inputs, folder, g_strerror(errno));
    g_array_sort(found, by_name);
    g_array_append_vals(walk->found, found->data, found->len);
}

static void enter_folder(struct walk *walk, const char *path, const struct stat *status)
{
    if (!g_hash_table_add(walk->folders, g_strdup_printf("%jx:%jx", (uintmax_t)status->st_dev,
                                                         (uintmax_t)status->st_ino)))
        return;
    DIR *listing = opendir(path);
    if (!listing) {
        skip(walk->inputs, path, g_strerror(errno));
        return;
    }
    add_entries(walk, path, listing);
    closedir(listing);
}

static void visit_path(struct walk *walk, const char *path, bool named_by_user)
{
    struct stat status;
    bool may_stream = named_by_user && !walk->inputs->ignores_archives;
    bool exists = stat(path, &status) == 0;
    if (may_stream && strcmp(path, "-") == 0)
        visit_stream(walk->inputs, STDIN_FILENO, "stdin");
    else if (may_stream && exists && S_ISFIFO(status.st_mode))
        visit_pipe(walk->inputs, path);
    else if (exists && S_ISDIR(status.st_mode))
        enter_folder(walk, path, &status);
    else
        visit_file(walk->inputs, path, named_by_user);
}

static size_t read_early(void *item, const void *data)
{
    struct found *found = item;
    const struct early_reader *early = &((const struct walk *)data)->inputs->early;
    if (!g_str_has_suffix(found->name, NW_TRACE_SUFFIX))
        return 0;
    g_autofree char *path = path_of(found);
    size_t bytes_held = 0;
    struct input_file file;
    current_file = &file;
    if (input_open(&file, path))
        found->result = early->read(&file, &bytes_held);
    current_file = NULL;
    input_close(&file);
    return bytes_held;
}

static void visit_found(void *item, void *data)
{
    const struct found *found = item;
    struct walk *walk = data;
    const struct early_reader *early = &walk->inputs->early;
    g_autofree char *path = path_of(found);
    if (found->result)
        early->add(found->result, path, early->data);
    else if (found->is_regular)
        visit_file(walk->inputs, path, false);
    else
        visit_path(walk, path, false);
}

void walk_inputs(struct inputs *inputs, const char *path)
{
    g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct walk walk = {inputs, folders, new_array(struct found), g_string_chunk_new(1 << 16)};
    if (!inputs->refusal)
        visit_path(&walk, path, true);
    while (walk.found->len) {
        g_autoptr(GArray) level = walk.found;
        walk.found = new_array(struct found);
        if (inputs->early.read)
            work_in_turns(level, (struct two_steps){read_early, visit_found, &walk});
        else
            EACH_ENTRY (struct found, found, level)
                visit_found(found, &walk);
    }
    g_array_unref(walk.found);
    g_string_chunk_free(walk.names);
}

void inputs_clear(struct inputs *inputs)
{
    g_clear_pointer(&inputs->refusal, g_free);
    g_clear_pointer(&inputs->passed_over, g_free);
}
