#include "common/pool.h"
#include "model/failures.h"
#include "model/source.h"

#define SHORT_PATH 40
#define FEW_FACTS 8
#define FACTS_CACHED 1024
#define FEW_MEMBERS 4
#define LONGEST_CITED_NAME 96
#define HIDES_CALLS                                                                         \
    (NW_GAP_EXTRA_COPY | NW_GAP_OUT_OF_MEMORY | NW_GAP_DRIVER_HOOKS | NW_GAP_UNKNOWN_COMM | \
     NW_GAP_UNRECORDED_WAITS)

#define ARRAY(field, type)                                        \
    {                                                             \
        offsetof(struct process, field), sizeof(type), NULL, NULL \
    }

static struct process_array {
    size_t offset;
    guint entry_size;
    GArray *shared; /* always empty */
    GArray *spare;  /* for the next process */
} arrays[] = {
    ARRAY(endpoints, struct endpoint),
    ARRAY(incidents, struct incident),
    ARRAY(activity, struct activity),
    ARRAY(failures, struct failure),
    ARRAY(keys, struct set_key),
    ARRAY(sockets, struct socket),
    ARRAY(failed_allocations, struct failed_allocation),
    ARRAY(thread_waits, struct wait),
};

struct fact {
    const char *key, *value;
    bool is_in_use; /* else its key was only asked for */
};

/* The latest fact of every key so far. Most keys that are asked for are in no process, and most
 * values are the same from one process to the next. */
static GHashTable *latest_facts;

static struct pool processes = {.item_size = sizeof(struct process)};
static struct pool members = {.item_size = sizeof(struct member)};
static struct pool waits = {.item_size = sizeof(struct wait)};

struct member *member_new(const struct member *like)
{
    return pool_copy(&members, like);
}

void member_free(void *data)
{
    struct member *member = data;
    if (member->sequences.room)
        g_free(member->sequences.data);
    for (enum wait_kind kind = 0; kind < MEMBER_WAITS; kind++)
        pool_free(&waits, member->own_waits[kind]);
    g_clear_pointer(&member->link_ends, g_array_unref);
    g_free(member->checkpoints);
    pool_free(&members, member);
}

static GArray **array_in(struct process *process, const struct process_array *array)
{
    return G_STRUCT_MEMBER_P(process, array->offset);
}

static GArray *take_array(struct process_array *array)
{
    return array->spare ? g_steal_pointer(&array->spare)
                        : g_array_new(false, false, array->entry_size);
}

struct process *process_new(const struct process *like)
{
    struct process *process = pool_copy(&processes, like);
    process->host = intern_text(like->host ? like->host : UNKNOWN_HOST);
    process->stated_rank = UNKNOWN_RANK;
    process->boot_id = intern_text(like->boot_id ? like->boot_id : "");
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        *array_in(process, &arrays[i]) = take_array(&arrays[i]);
    process->facts = g_ptr_array_sized_new(2 * FEW_FACTS);
    process->members = g_ptr_array_new_full(FEW_MEMBERS, member_free);
    /* Room that is made now lies beside the other lists, and not in a page of its own. */
    process->waits = g_ptr_array_sized_new(1);
    process->ranks = g_ptr_array_sized_new(1);
    process->queues = g_ptr_array_new();
    return process;
}

void process_free(void *data)
{
    struct process *process = data;
    forget_log(process);
    if (process->source->free_location)
        process->source->free_location(process->location);
    FREE_ARRAYS(process->keys, process->sockets);
    FREE_LISTS(process->facts, process->members, process->waits, process->ranks, process->queues);
    FREE_ARRAYS(process->failed_allocations, process->endpoints, process->incidents,
                process->activity, process->thread_waits);
    g_array_unref(process->failures);
    for (int kind = 0; kind < SNAPSHOT_KINDS; kind++)
        snapshot_free(process->snapshots[kind]);
    if (process->views)
        g_ptr_array_unref(process->views);
    pool_free(&processes, process);
}

void share_empty_arrays(struct process *process)
{
    for (struct process_array *array = arrays; array < arrays + G_N_ELEMENTS(arrays); array++) {
        GArray **own = array_in(process, array);
        if ((*own)->len || array->spare)
            continue;
        if (!array->shared)
            array->shared = take_array(array);
        array->spare = *own;
        *own = g_array_ref(array->shared);
    }
}

bool shared_arrays_are_empty(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        if (arrays[i].shared && arrays[i].shared->len)
            return false;
    return true;
}

static struct fact *latest_fact(const char *key)
{
    /* A loop asks with the same pointer each time, and comparing a key costs less than hashing. */
    static struct fact *by_address[FACTS_CACHED];
    struct fact **cached = &by_address[(uintptr_t)key % FACTS_CACHED];
    if (*cached && strcmp((*cached)->key, key) == 0)
        return *cached;
    if (!latest_facts)
        latest_facts = g_hash_table_new(g_str_hash, g_str_equal);
    *cached = g_hash_table_lookup(latest_facts, key);
    if (!*cached) {
        *cached = NEW(struct fact, .key = intern_text(key));
        g_hash_table_insert(latest_facts, (void *)(*cached)->key, *cached);
    }
    return *cached;
}

void add_fact(struct process *process, const char *key, const char *value)
{
    struct fact *fact = latest_fact(key);
    fact->is_in_use = true;
    if (g_strcmp0(fact->value, value) != 0)
        fact->value = intern_text(value);
    g_ptr_array_add(process->facts, (void *)fact->key);
    g_ptr_array_add(process->facts, (void *)fact->value);
}

struct member *add_member(struct process *process, uint32_t id)
{
    struct member *member = member_new(
        &MAKE(struct member, process, .id = id, .name = "", .view = process, .group_rank = -1,
              .size = -1, .device = -1, .first_sequence.kind = NW_SEQUENCE_COLLECTIVE));
    member->sequences = (struct sequences){&member->first_sequence, .len = 1};
    g_ptr_array_add(process->members, member);
    return member;
}

void reserve_sequences(struct member *member, guint count)
{
    struct sequences *all = &member->sequences;
    if (count <= MAX(all->len, all->room))
        return;
    struct sequence *data =
        memcpy(g_new(struct sequence, count), all->data, all->len * sizeof *data);
    if (all->room)
        g_free(all->data);
    *all = (struct sequences){data, all->len, count};
}

void add_sequence(struct member *member, struct sequence sequence)
{
    struct sequences *all = &member->sequences;
    if (all->len >= all->room)
        reserve_sequences(member, 2 * all->len);
    all->data[all->len++] = sequence;
}

struct wait *claim_wait(struct member *member, enum wait_kind kind)
{
    if (!member->own_waits[kind])
        member->own_waits[kind] = pool_copy(&waits, &(struct wait){0});
    return member->own_waits[kind];
}

bool is_traced(const struct process *process)
{
    return process->source->trust == TRUST_TRACE;
}

bool has_host(const struct process *process)
{
    return strcmp(process->host, UNKNOWN_HOST) != 0;
}

struct nw_words name_pid(const struct process *process)
{
    return process->pid ? words("%u", process->pid) : words("PID");
}

/* Keeps the last folder of each path in "NAME" or "NAME in ARCHIVE". */
static char *shorten_paths(const char *text)
{
    static GRegex *upper_folders;
    if (!upper_folders)
        upper_folders = g_regex_new("\\S+/(?=[^/\\s]+/[^/\\s]+)", 0, 0, NULL);
    return g_regex_replace_literal(upper_folders, text, -1, 0, ".../", 0, NULL);
}

struct nw_words cite(struct citation citation)
{
    if (!citation.file)
        return words("%s", "");
    g_autofree char *path =
        strlen(citation.file) > SHORT_PATH ? shorten_paths(citation.file) : g_strdup(citation.file);
    size_t length = strlen(path);
    const char *name = length > LONGEST_CITED_NAME
                           ? g_utf8_find_next_char(path + length - LONGEST_CITED_NAME, NULL)
                           : path;
    return words(" (%s%s%s)", name == path ? "" : "...", name,
                 citation.line ? words(":%" PRIu64, citation.line).text : "");
}

void add_cited_fact(struct process *process, const char *key, const char *value,
                    struct citation citation)
{
    add_fact(process, key, value);
    add_fact(process, words("cited.%s", key).text, cite(citation).text);
}

struct nw_words cite_fact(const struct process *process, const char *key)
{
    const char *citation = process_fact(process, words("cited.%s", key).text);
    return words("%s", citation ? citation : "");
}

const char *process_fact(const struct process *process, const char *key)
{
    const struct fact *latest = latest_fact(key);
    for (guint i = latest->is_in_use ? process->facts->len : 0; i >= 2; i -= 2)
        if (process->facts->pdata[i - 2] == latest->key)
            return process->facts->pdata[i - 1];
    return NULL;
}

bool any_fact_key(bool (*is_wanted)(const char *key))
{
    g_autoptr(GList) facts = latest_facts ? g_hash_table_get_values(latest_facts) : NULL;
    for (const GList *item = facts; item; item = item->next) {
        const struct fact *fact = item->data;
        if (fact->is_in_use && is_wanted(fact->key))
            return true;
    }
    return false;
}

static const char *fact_under(const struct process *process, const char *prefix, const char *name)
{
    struct nw_words key;
    g_strlcpy(g_stpcpy(key.text, prefix), name, sizeof key.text - strlen(prefix));
    return process_fact(process, key.text);
}

const char *process_setting(const struct process *process, const char *name)
{
    const char *value = fact_under(process, "env.", name);
    return value ? value : fact_under(process, "conf.", name);
}

bool process_uses(const struct process *process, const char *platform)
{
    const char *platforms = process_fact(process, "platforms");
    return platforms && strstr(platforms, platform);
}

bool is_helper(const struct process *process)
{
    return process->flags & NW_PROCESS_HELPER;
}

bool has_nccl_group(const struct process *process)
{
    EACH (struct member, member, process->members)
        if (member->kind == GROUP_NCCL)
            return true;
    return false;
}

bool is_service(const struct process *process)
{
    return process->flags & NW_PROCESS_SERVICE;
}

bool has_ended(const struct process *process)
{
    return knows(process, ASPECT_END) && !process->live;
}

bool is_unresponsive(const struct process *process)
{
    return process->end.kind == END_SILENT && !is_traced(process);
}

bool exited_cleanly(const struct process *process)
{
    return process->ending == NW_ENDING_EXIT && process->exit_status == 0 && !process->live;
}

uint64_t last_communication(const struct process *process)
{
    uint64_t last = MAX(process->traffic_ns, process->started_up_ns);
    EACH (struct member, member, process->members)
        last = MAX(last, MAX(member->launched_ns, member->ready_ns));
    return last;
}

uint64_t usual_deadline(const struct process *process)
{
    return process->collective_deadline_ns ? process->collective_deadline_ns : NW_DEFAULT_DEADLINE;
}

static int compare_sequences(const void *a, const void *b)
{
    const struct sequence *first = a;
    const struct sequence *second = b;
    return first->kind != second->kind ? ORDER(first->kind, second->kind)
                                       : ORDER(first->peer, second->peer);
}

void sort_sequences(struct member *member)
{
    if (member->sequences.len > 1)
        qsort(member->sequences.data, member->sequences.len, sizeof(struct sequence),
              compare_sequences);
}

struct sequence *find_sequence(const struct member *member, enum nw_sequence_kind kind, int peer)
{
    if (kind == NW_SEQUENCE_COLLECTIVE) /* every member has it, and it sorts first */
        return member->sequences.data;
    struct sequence key = {.kind = kind, .peer = kind >= NW_SEQUENCE_SEND ? peer : 0};
    return member->sequences.len ? bsearch(&key, member->sequences.data, member->sequences.len,
                                           sizeof key, compare_sequences)
                                 : NULL;
}

const struct sequence *member_sequence(const struct member *member, enum nw_sequence_kind kind,
                                       int peer)
{
    static const struct sequence unused = {.has_digest = true};
    const struct sequence *sequence = find_sequence(member, kind, peer);
    return sequence ? sequence : &unused;
}

bool member_counts_exact(const struct member *member)
{
    return knows(member->view, ASPECT_CALLS) && !member->loose_graphs &&
           !(member->flags & (NW_COMM_SEQUENCES_DROPPED | NW_COMM_HIDDEN)) &&
           !(member->process->gaps & HIDES_CALLS);
}

static int by_id(const void *a, const void *b)
{
    return ORDER((*(struct member *const *)a)->id, (*(struct member *const *)b)->id);
}

struct member *search_members(const GPtrArray *sorted, const struct member *like,
                              GCompareFunc order)
{
    struct member **found =
        sorted->len ? bsearch(&like, sorted->pdata, sorted->len, sizeof(void *), order) : NULL;
    return found ? *found : NULL;
}

struct member *process_member(const struct process *process, uint32_t id)
{
    struct member like;
    like.id = id;
    return search_members(process->members, &like, by_id);
}

struct nw_words describe_endpoint(const struct endpoint *endpoint)
{
    if (endpoint->kind == NW_ENDPOINT_WAITER && endpoint->wait.seen_in)
        return words("%s", endpoint->name);
    return nw_describe_target(endpoint->kind, endpoint->caller, endpoint->call, &endpoint->address,
                              endpoint->name);
}
