#include "sources/flight_recorder/reader.h"

#include "common/paths.h"
#include "common/progress.h"
#include "sources/flight_recorder/dump.h"
#include "sources/whole_file.h"

#define LARGEST_PICKLE (128 << 20)
#define LARGEST_JSON (32 << 20)
#define RUNS_NOTED 16 /* the latest ones */

struct dump_reader {
    GPtrArray *dumps;
    struct values *values;
    GByteArray *bytes;
};

struct dump_reader *dump_reader_new(void)
{
    return NEW(struct dump_reader, g_ptr_array_new(), values_new(), g_byte_array_new());
}

/* Format 1.4 begins with its entries, and a JSON dump without calls with its groups. */
static bool has_keys_of_a_dump(const char *head)
{
    return strstr(head, "pg_config") ||
           (strstr(head, "entries") && (strstr(head, "record_id") || strstr(head, "frames") ||
                                        strstr(head, "collective_seq_id")));
}

static bool is_pickle(const struct input_file *file)
{
    return file->head_size > 2 && (uint8_t)file->head[0] == 0x80 && file->head[1] >= 2 &&
           file->head[1] <= 5;
}

/* The number after the last "rank" in the text, else -1. */
static gint64 number_after_rank(const char *text)
{
    gint64 number = -1;
    for (const char *at = text; (at = strcasestr(at, "rank"));) {
        at += strlen("rank");
        at += *at && strchr("_-= .", *at);
        if (g_ascii_isdigit(*at))
            number = g_ascii_strtoll(at, NULL, 10);
    }
    return number;
}

/* PyTorch ends the name with the rank. People add extensions, and browsers add " (1)". */
static int rank_in_name(const char *path)
{
    g_autofree char *name = g_strndup(base_name(path), strcspn(base_name(path), "("));
    gint64 number = number_after_rank(name);
    for (const char *at = name; *at && number_after_rank(name) < 0; at++)
        if (g_ascii_isdigit(*at) && (at == name || !g_ascii_isdigit(at[-1])) &&
            !g_str_has_prefix(at - MIN(at - name, 3), ".bz2"))
            number = g_ascii_strtoll(at, NULL, 10);
    number = number < 0 ? number_after_rank(path) : number;
    return number < MOST_RANKS ? (int)number : UNKNOWN_RANK;
}

static bool is_among_its_ranks(const struct dump *dump)
{
    EACH (struct dump_group, group, dump->groups) {
        if (!group->ranks || !group->entries->len)
            continue;
        const char *at = group->ranks;
        struct nw_words rank = words("%d", dump->rank);
        size_t length = strlen(rank.text);
        while ((at = strstr(at, rank.text)) &&
               ((at > group->ranks && g_ascii_isdigit(at[-1])) || g_ascii_isdigit(at[length])))
            at++;
        if (!at)
            return false;
    }
    return true;
}

static const char *parse(struct dump_reader *reader, struct input_file *file, struct value *root,
                         size_t *size)
{
    static const uint8_t padding[PICKLE_PADDING];
    values_reset(reader->values);
    if (is_pickle(file)) {
        read_whole_file(file, reader->bytes);
        *size = reader->bytes->len;
        g_byte_array_append(reader->bytes, padding, sizeof padding);
        return parse_pickle(reader->values, reader->bytes->data, *size, root);
    }
    g_autofree char *text = read_whole_text(file);
    const char *start = find_json_object(text);
    *size = start ? strlen(start) : 0;
    return parse_json(reader->values, start ? start : "", *size, root);
}

static void add_dump(struct dump_reader *reader, struct input_file *file)
{
    struct value root;
    size_t size;
    const char *problem = parse(reader, file, &root, &size);
    struct dump *dump = problem ? NULL : dump_new(root, size, &problem);
    if (!dump) {
        input_fail(file, "it begins like a Flight Recorder dump, but %s", problem);
        return;
    }
    g_autofree char *path = input_describe(file);
    make_plain(path);
    dump->path = intern_text(path);
    dump->rank = rank_in_name(file->name);
    if (dump->rank < 0 || !is_among_its_ranks(dump)) {
        input_fail(file, "only its name tells whose Flight Recorder dump it is; end the name with "
                         "the rank, as in rank_3");
        dump_free(dump);
        return;
    }
    g_ptr_array_add(reader->dumps, dump);
    show_progress("reading dumps: %u", reader->dumps->len);
}

bool read_dump_file(struct input_file *file, void *dump_reader)
{
    g_autofree char *head = head_as_text(file);
    if (!(is_pickle(file) || find_json_object(head)) || !has_keys_of_a_dump(head))
        return false;
    if (input_limit(file, is_pickle(file) ? LARGEST_PICKLE : LARGEST_JSON,
                    "a Flight Recorder dump"))
        add_dump(dump_reader, file);
    return true;
}

/* Says which of the ranks that a run lacks have a file from another run. */
static void note_other_runs(struct attempt *attempt, const GPtrArray *run, const GPtrArray *all)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) ranks = new_array(int);
    int size = MAX(attempt->size, ((struct dump *)run->pdata[run->len - 1])->rank + 1);
    EACH (struct dump, dump, run)
        g_hash_table_add(seen, GINT_TO_POINTER(dump->rank));
    if ((int)g_hash_table_size(seen) >= size && attempt->size)
        return;
    EACH (struct dump, dump, all)
        if ((dump->rank < size || !attempt->size) &&
            g_hash_table_add(seen, GINT_TO_POINTER(dump->rank)))
            g_array_append_val(ranks, dump->rank);
    if (ranks->len)
        g_ptr_array_add(attempt->notes,
                        g_strdup_printf(ranks->len == 1
                                            ? "The dump of rank %s is from another run or time"
                                            : "The dumps of ranks %s are from another run or time",
                                        number_ranges(ranks).text));
}

static void note_empty_dumps(struct attempt *attempt, const GPtrArray *run)
{
    EACH (struct dump, dump, run)
        if (dump->groups->len)
            return;
    g_ptr_array_add(attempt->notes,
                    g_strdup("The dumps hold no calls. Set TORCH_FR_BUFFER_SIZE=2000 (before "
                             "PyTorch 2.8: TORCH_NCCL_TRACE_BUFFER_SIZE). With the nccl2 backend, "
                             "`_dump_nccl_trace()` is always empty: call "
                             "`_dump_fr_trace(backend='nccl2')`."));
}

void finish_dumps(struct dump_reader *reader, struct model *model)
{
    g_autoptr(GPtrArray) runs = sort_into_runs(reader->dumps);
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    guint runs_left = runs->len;
    EACH (GPtrArray, run, runs) {
        struct attempt *attempt = model_attempt(model, &flight_recorder_source);
        attempt->path = ((struct dump *)run->pdata[0])->path;
        describe_run(attempt, run);
        if (--runs_left < RUNS_NOTED)
            note_other_runs(attempt, run, reader->dumps);
        note_empty_dumps(attempt, run);
        EACH (struct dump, dump, run)
            g_hash_table_add(taken, dump);
    }
    EACH (struct dump, dump, reader->dumps)
        if (!g_hash_table_contains(taken, dump))
            dump_free(dump);
    g_ptr_array_unref(reader->dumps);
    g_byte_array_unref(reader->bytes);
    values_free(reader->values);
    g_free(reader);
}
