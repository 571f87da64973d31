/* Boils a dump's values down to its groups and their calls. */
#include "sources/flight_recorder/dump.h"

#include "model/own_code.h"
#include "sources/flight_recorder/operations.h"

#define MOST_FRAMES 256
#define LONGEST_NUMBER 20
#define MOST_GROUPS 4096
#define DEFAULT_TIMEOUT (600 * NW_SECOND)
#define LONGEST_TIMEOUT_MS (INT64_C(30) * 24 * 3600 * 1000)
#define LATEST_TIME (INT64_MAX / 4)

/* A pickle can refer to one long list a million times. Reading visits at most this many values
 * for each byte of the file. */
#define VISITS_PER_BYTE 64

/* Entries repeat a few names and stacks, so what was worked out for each is kept, by address. */
#define CACHE_SIZE 256

struct reading {
    struct dump *dump;
    GHashTable *groups; /* by interned name */
    int64_t visits_left;
    uint32_t launches;
    int64_t next_record;
    bool is_from_hook; /* see note_recorder() */
    const char *last_type;
    uint8_t last_datatype;
    struct {
        const char *name;
        struct operation operation;
    } operations[CACHE_SIZE];
    struct {
        uint64_t hash;
        const struct frame *site;
    } sites[CACHE_SIZE];
};

/* What a group's entries need of the one before. */
struct open_group {
    struct dump_group *group;
    int64_t id;
    int64_t p2p_seq;
    guint batch; /* how many of the last entries have equal sequence numbers */
};

/* A dictionary's values, by key. */
struct fields {
    const struct value *of[WORD_LIMIT];
};

static const struct items *items_of(struct reading *reading, const struct value *value,
                                    enum value_kind kind)
{
    static const struct items none;
    if (!value || value->kind != kind || reading->visits_left < 0)
        return &none;
    reading->visits_left -= value->items->count;
    return value->items;
}

static void read_fields(struct reading *reading, const struct value *dict, struct fields *fields)
{
    const struct items *items = items_of(reading, dict, VALUE_DICT);
    *fields = (struct fields){0};
    for (uint32_t i = 0; i < items->count; i += 2)
        fields->of[items->at[i].word] = &items->at[i + 1];
}

static int64_t parse_number(const char *text, int64_t otherwise)
{
    gint64 number;
    bool is_number = strnlen(text, LONGEST_NUMBER + 1) <= LONGEST_NUMBER &&
                     g_ascii_string_to_signed(text, 10, -1, INT64_MAX, &number, NULL);
    return is_number ? number : otherwise;
}

/* pg_status has numbers as strings: its keys, and in JSON its values. */
static inline int64_t number_of(const struct value *value, int64_t otherwise)
{
    if (value && value->kind == VALUE_NUMBER)
        return value->number;
    return value && value->kind == VALUE_TEXT ? parse_number(value->text, otherwise) : otherwise;
}

static uint64_t count_of(const struct value *value)
{
    int64_t number = number_of(value, 0);
    return (uint64_t)CLAMP(number, 0, LATEST_TIME);
}

static const char *text_of(const struct value *value, const char *otherwise)
{
    return value && value->kind == VALUE_TEXT ? value->text : otherwise;
}

/* Format 1.4 has only numbers for groups. */
static const char *name_of(const struct value *value)
{
    return value && value->kind == VALUE_NUMBER ? intern_text(words("%" PRId64, value->number).text)
                                                : text_of(value, NULL);
}

static void group_free(void *group)
{
    g_array_unref(((struct dump_group *)group)->entries);
    g_free(group);
}

static struct open_group *group_named(struct reading *reading, const char *name)
{
    struct open_group *open = g_hash_table_lookup(reading->groups, name);
    if (open || !name || !name[0] || reading->dump->groups->len >= MOST_GROUPS)
        return open;
    struct dump_group *group =
        NEW(struct dump_group, name, "", .is_default = strcmp(name, "0") == 0, .last_enqueued = -1,
            .entries = new_array(struct entry));
    g_ptr_array_add(reading->dump->groups, group);
    open = NEW(struct open_group, group, .id = group->is_default ? 0 : -1);
    g_hash_table_insert(reading->groups, (void *)name, open);
    return open;
}

static const char *ranks_as_text(struct reading *reading, const struct value *ranks)
{
    const struct items *list = items_of(reading, ranks, VALUE_LIST);
    g_autoptr(GString) text = g_string_new("[");
    for (uint32_t i = 0; i < list->count; i++)
        g_string_append_printf(text, "%s%" PRId64, i ? ", " : "", number_of(&list->at[i], -1));
    const char *result = text_of(ranks, intern_text(g_string_append_c(text, ']')->str));
    reading->visits_left -= (int64_t)strlen(result);
    return strpbrk(result, "0123456789") ? result : NULL;
}

/* Format 1.4 numbers a process's groups for itself. Ranks make the groups that they share in the
 * same order, so the nth group with some list of ranks is the same on all of them. */
static void name_by_ranks(struct dump_group *group, GHashTable *counts)
{
    guint nth = GPOINTER_TO_UINT(g_hash_table_lookup(counts, group->ranks)) + 1;
    g_hash_table_insert(counts, (void *)group->ranks, GUINT_TO_POINTER(nth));
    if (!group->is_default)
        group->name = intern_text(words("%u of ranks %s", nth, group->ranks).text);
}

static void read_config(struct reading *reading, const struct value *config)
{
    const struct items *items = items_of(reading, config, VALUE_DICT);
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < items->count; i += 2) {
        struct open_group *open = group_named(reading, name_of(&items->at[i]));
        const struct value *about = &items->at[i + 1];
        struct fields fields;
        if (!open || reading->visits_left < 0)
            continue;
        read_fields(reading, about, &fields);
        struct dump_group *group = open->group;
        group->description = text_of(fields.of[WORD_DESC], "");
        group->ranks =
            ranks_as_text(reading, about->kind == VALUE_LIST ? about : fields.of[WORD_RANKS]);
        if (about->kind == VALUE_LIST && group->ranks)
            name_by_ranks(group, counts);
    }
}

static void read_status(struct reading *reading, const struct value *status)
{
    const struct items *items = items_of(reading, status, VALUE_DICT);
    g_autoptr(GHashTable) by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    GHashTableIter at;
    g_hash_table_iter_init(&at, reading->groups);
    for (struct open_group *open; g_hash_table_iter_next(&at, NULL, (void **)&open);)
        if (open->id >= 0)
            g_hash_table_insert(by_id, &open->id, open->group);
    for (uint32_t i = 0; i < items->count; i += 2) {
        int64_t id = number_of(&items->at[i], -1);
        struct dump_group *group = g_hash_table_lookup(by_id, &id);
        struct fields fields;
        read_fields(reading, &items->at[i + 1], &fields);
        if (group && fields.of[WORD_LAST_ENQUEUED] && !reading->is_from_hook)
            group->last_enqueued = (int64_t)count_of(fields.of[WORD_LAST_ENQUEUED]);
    }
}

static const struct frame *find_site(struct reading *reading, const struct items *frames)
{
    struct stack stack = {0};
    for (uint32_t i = MIN(frames->count, MOST_FRAMES); i-- > 0;) {
        struct fields fields;
        read_fields(reading, &frames->at[i], &fields);
        struct frame frame = {stack.python, text_of(fields.of[WORD_NAME], NULL),
                              text_of(fields.of[WORD_FILE], NULL),
                              .line = (uint32_t)count_of(fields.of[WORD_LINE])};
        /* With TORCH_FR_CPP_STACK, native frames come between Python's. */
        if (frame.function && frame.file &&
            (g_str_has_suffix(frame.file, ".py") || frame.file[0] == '<'))
            stack.python = intern_value(&frame, sizeof frame);
    }
    return own_python_frame(&stack);
}

static const struct frame *site_of(struct reading *reading, const struct value *value)
{
    const struct items *frames = items_of(reading, value, VALUE_LIST);
    uint64_t hash = 0;
    for (uint32_t i = 0; i < frames->count; i++)
        hash = nw_mix(hash, (uint64_t)frames->at[i].number);
    size_t slot = hash % CACHE_SIZE;
    if (reading->sites[slot].hash != hash) {
        reading->sites[slot].hash = hash;
        reading->sites[slot].site = find_site(reading, frames);
    }
    return reading->sites[slot].site;
}

static const struct operation *operation_of(struct reading *reading, const char *name)
{
    size_t slot = nw_mix(0, (uintptr_t)name) % CACHE_SIZE;
    if (reading->operations[slot].name != name) {
        reading->operations[slot].name = name;
        reading->operations[slot].operation = operation_named(name);
        reading->visits_left -= (int64_t)strlen(name);
    }
    return &reading->operations[slot].operation;
}

static uint64_t elements_in(struct reading *reading, const struct value *tensor)
{
    const struct items *shape = items_of(reading, tensor, VALUE_LIST);
    uint64_t elements = 1;
    for (uint32_t axis = 0; axis < shape->count; axis++)
        elements *= count_of(&shape->at[axis]);
    return elements;
}

static bool is_uneven(struct reading *reading, const struct value *sizes)
{
    const struct items *tensors = items_of(reading, sizes, VALUE_LIST);
    for (uint32_t i = 1; i < tensors->count; i++)
        if (elements_in(reading, &tensors->at[i]) != elements_in(reading, tensors->at))
            return true;
    return false;
}

static struct nw_args args_of(struct reading *reading, const struct operation *operation,
                              const struct fields *fields)
{
    struct nw_args args = nw_unknown_args(operation->call);
    bool by_input = operation->sized_by == BY_INPUT;
    args.peer = operation->peer;
    if (operation->sized_by == BY_NEITHER ||
        (operation->takes_a_list &&
         is_uneven(reading, fields->of[by_input ? WORD_OUTPUT_SIZES : WORD_INPUT_SIZES])))
        return args;
    const struct items *tensors =
        items_of(reading, fields->of[by_input ? WORD_INPUT_SIZES : WORD_OUTPUT_SIZES], VALUE_LIST);
    const struct items *types =
        items_of(reading, fields->of[by_input ? WORD_INPUT_TYPES : WORD_OUTPUT_TYPES], VALUE_LIST);
    args.count = tensors->count ? 0 : args.count;
    for (uint32_t i = 0; i < tensors->count; i++)
        args.count += elements_in(reading, &tensors->at[i]);
    const char *type = types->count ? text_of(types->at, NULL) : NULL;
    if (type && type != reading->last_type)
        reading->last_datatype = datatype_named(reading->last_type = type);
    args.datatype = type ? reading->last_datatype : args.datatype;
    return args;
}

/* gloo's calls stay "scheduled", and are only retired. */
static enum progress read_progress(struct dump *dump, const struct fields *fields)
{
    enum word state = fields->of[WORD_STATE] ? fields->of[WORD_STATE]->word : NO_WORD;
    int64_t retired = number_of(fields->of[WORD_RETIRED], -1);
    uint64_t completed_ns = count_of(fields->of[WORD_COMPLETED_AT]);
    dump->last_ns = MAX(dump->last_ns, completed_ns);
    dump->shows_starts |= state == WORD_STARTED || count_of(fields->of[WORD_STARTED_AT]);
    /* The watchdog retires a call within a moment, so it was the dump that saw this one end. */
    if (retired == 0)
        dump->taken_ns = MAX(dump->taken_ns, completed_ns);
    if (state == WORD_COMPLETED || retired > 0)
        return FINISHED;
    return state == WORD_STARTED ? STARTED : SCHEDULED;
}

static void add_entry(struct reading *reading, struct open_group *open, struct entry entry,
                      const struct operation *operation, int64_t p2p_seq)
{
    struct dump_group *group = open->group;
    GArray *entries = group->entries;
    struct entry *last = entries->len ? (struct entry *)entries->data + entries->len - 1 : NULL;
    bool in_batch = last && last->seq == entry.seq && open->p2p_seq == p2p_seq;
    open->p2p_seq = p2p_seq;
    if (in_batch && operation->ends_batch) {
        for (struct entry *part = last + 1 - open->batch; part <= last; part++)
            part->progress = entry.progress;
        open->batch = 0;
        return;
    }
    bool may_be_batched = reading->is_from_hook && last && last->launch == reading->launches &&
                          last->progress != FINISHED && is_p2p(last) && is_p2p(&entry);
    entry.launch = in_batch || may_be_batched ? last->launch : ++reading->launches;
    if (is_p2p(&entry)) {
        group->has_p2p = true;
        group->seq_counts_p2p |=
            last ? entry.seq > last->seq : entry.seq && reading->dump->is_whole;
    } else if (in_batch && !is_p2p(last)) {
        last->args = nw_unknown_args(last->args.call); /* the batch counts as one collective */
        last->progress = entry.progress;
        return;
    }
    open->batch = in_batch ? open->batch + 1 : 1;
    g_array_append_val(entries, entry);
}

/* The newest PyTorch records calls by a hook on the process group, and no longer in the backend.
 * The format's version is the same, but only the hook counts op_id from 0. It never sees a call
 * start, doesn't mark batches of sends and receives, and puts op_id in pg_status. That number also
 * counts calls that are not recorded, such as captured ones, so nccl2 is told by its name. */
static void note_recorder(struct reading *reading, const struct fields *fields,
                          const struct operation *operation)
{
    uint64_t calls = count_of(fields->of[WORD_SEQ]) + count_of(fields->of[WORD_P2P_SEQ]);
    reading->is_from_hook &=
        fields->of[WORD_OP_ID] && count_of(fields->of[WORD_OP_ID]) + 1 == calls;
    reading->dump->is_of_nccl2 |= operation->is_nccl2;
    reading->is_from_hook |= reading->dump->is_of_nccl2;
}

static void read_entry(struct reading *reading, const struct value *value)
{
    struct dump *dump = reading->dump;
    struct fields fields;
    read_fields(reading, value, &fields);
    const struct items *names = items_of(reading, fields.of[WORD_GROUP], VALUE_LIST);
    const struct value *name = names->count ? names->at : fields.of[WORD_GROUP];
    struct open_group *open = group_named(reading, name_of(name ? name : fields.of[WORD_GROUP_ID]));
    const char *operation_name = text_of(fields.of[WORD_OPERATION], NULL);
    dump->is_whole &= number_of(fields.of[WORD_RECORD_ID], -1) == reading->next_record++;
    if (!open || !operation_name) {
        dump->is_whole = false;
        return;
    }
    const struct operation *operation = operation_of(reading, operation_name);
    note_recorder(reading, &fields, operation);
    struct entry entry = {
        .args = args_of(reading, operation, &fields),
        .seq = count_of(fields.of[fields.of[WORD_SEQ] ? WORD_SEQ : WORD_OLD_SEQ]),
        .created_ns = MAX(count_of(fields.of[WORD_CREATED]), 1),
        .site = site_of(reading, fields.of[WORD_FRAMES]),
        .progress = read_progress(dump, &fields),
    };
    uint64_t timeout_ms = count_of(fields.of[WORD_TIMEOUT]);
    if (timeout_ms)
        dump->timeout_ns = MIN(timeout_ms, LONGEST_TIMEOUT_MS) * NW_MILLISECOND;
    dump->first_ns = dump->first_ns ? MIN(dump->first_ns, entry.created_ns) : entry.created_ns;
    dump->last_ns = MAX(dump->last_ns, entry.created_ns);
    dump->has_finished_call |= entry.progress == FINISHED;
    open->id = number_of(fields.of[WORD_GROUP_ID], open->id);
    open->group->is_gloo = operation->is_gloo;
    if (names->count > 1)
        open->group->description = text_of(&names->at[1], "");
    add_entry(reading, open, entry, operation, number_of(fields.of[WORD_P2P_SEQ], 0));
}

struct dump *dump_new(struct value root, size_t size, const char **problem)
{
    struct dump *dump = NEW(struct dump, .groups = g_ptr_array_new_with_free_func(group_free),
                            .timeout_ns = DEFAULT_TIMEOUT);
    g_autoptr(GHashTable) groups = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct reading reading = {dump, groups, .visits_left = (int64_t)size * VISITS_PER_BYTE};
    struct fields fields;
    read_fields(&reading, &root, &fields);
    read_config(&reading, fields.of[WORD_CONFIG]);
    const struct items *entries = items_of(&reading, fields.of[WORD_ENTRIES], VALUE_LIST);
    dump->is_whole = reading.is_from_hook = entries->count > 0;
    for (uint32_t i = 0; i < entries->count; i++)
        read_entry(&reading, &entries->at[i]);
    read_status(&reading, fields.of[WORD_STATUS]);
    dump->shows_starts &= !reading.is_from_hook;

    *problem = NULL;
    if (reading.visits_left < 0)
        *problem = TOO_MANY_VALUES;
    else if (dump->groups->len >= MOST_GROUPS)
        *problem = "it has " G_STRINGIFY(MOST_GROUPS) " process groups or more";
    else if (entries->count ? !dump->first_ns : !fields.of[WORD_CONFIG])
        *problem = "it lacks the fields that a dump has";
    if (*problem)
        g_clear_pointer(&dump, dump_free);
    return dump;
}

void dump_free(void *dump)
{
    g_ptr_array_unref(((struct dump *)dump)->groups);
    g_free(dump);
}

GArray *parse_ranks(const char *text)
{
    GArray *ranks = new_array(int);
    while (text && (text = strpbrk(text, "-0123456789"))) {
        char *end;
        gint64 number = g_ascii_strtoll(text, &end, 10);
        if (end == text || number < 0 || number >= MOST_RANKS)
            return g_array_set_size(ranks, 0);
        APPEND(ranks, int, (int)number);
        text = end;
    }
    return ranks;
}
