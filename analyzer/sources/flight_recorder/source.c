/* Makes the dumps of one run into processes, and their process groups into members. */
#include "model/failures.h"
#include "sources/flight_recorder/sequences.h"

/* What a process's log of calls is made from. */
struct location {
    GPtrArray *dumps, *parties; /* both owned */
};

struct process_group {
    const struct dump_group *example;
    char *key;
    GPtrArray *parties;
    GHashTable *dumps; /* those of the parties */
};

struct run {
    struct attempt *attempt;
    GHashTable *processes; /* by rank */
    GHashTable *by_key;
    GPtrArray *groups;
    int highest_rank;
};

static void location_free(void *data)
{
    struct location *location = data;
    FREE_LISTS(location->dumps, location->parties);
    g_free(location);
}

static int by_launch(const void *a, const void *b)
{
    return ORDER(((const struct call *)a)->launch, ((const struct call *)b)->launch);
}

static void visit_dump_logs(const GPtrArray *processes, bool with_calls, log_visitor *visit,
                            void *data)
{
    g_autoptr(GArray) none = new_array(struct call);
    EACH (struct process, process, processes) {
        const struct location *location = process->location;
        if (!with_calls || !location)
            continue;
        g_autoptr(GArray) calls = new_array(struct call);
        EACH (struct party, party, location->parties)
            list_calls(party, calls);
        g_array_sort(calls, by_launch);
        uint64_t number = 0;
        EACH_ENTRY (struct call, call, calls)
            call->number = ++number;
        visit(process, &(struct call_log){calls, none, none, none, none, none, none}, data);
    }
}

const struct source flight_recorder_source = {"flight-recorder", "Flight Recorder's dumps",
                                              TRUST_FLIGHT_RECORDER, visit_dump_logs,
                                              .free_location = location_free};

static void add_dump(struct run *run, struct dump *dump)
{
    struct process *process = g_hash_table_lookup(run->processes, GINT_TO_POINTER(dump->rank));
    if (!process) {
        process = attempt_process(run->attempt, NULL, 0, dump->rank);
        process->location = NEW(struct location, g_ptr_array_new_with_free_func(dump_free),
                                g_ptr_array_new_with_free_func(g_free));
        g_hash_table_insert(run->processes, GINT_TO_POINTER(dump->rank), process);
    }
    g_ptr_array_add(((struct location *)process->location)->dumps, dump);
    run->highest_rank = MAX(run->highest_rank, dump->rank);
    if (dump->first_ns && (!process->opened_ns || dump->first_ns < process->opened_ns))
        process->opened_ns = dump->first_ns;
    process->heartbeat_ns = MAX(process->heartbeat_ns, dump->last_ns);
    process->collective_deadline_ns = dump->timeout_ns;
    process->has_called_nccl |= dump->groups->len > 0;
    if (dump->groups->len)
        claim(process, ASPECT_CALLS);
    if (dump->is_of_nccl2)
        add_fact(process, DUMPS_ALONE, "yes");
    if (dump->shows_starts)
        claim(process, ASPECT_GPU);
}

static uint32_t oldest_unfinished_launch(const struct dump *dump)
{
    uint32_t oldest = UINT32_MAX;
    EACH (struct dump_group, group, dump->groups) {
        for (guint i = group->entries->len; i-- > 0;) {
            const struct entry *entry = &g_array_index(group->entries, struct entry, i);
            /* Sends and receives have streams of their own, and finish in any order. */
            if (entry->progress == FINISHED && !group->has_p2p)
                break;
            oldest = entry->progress == FINISHED ? oldest : MIN(oldest, entry->launch);
        }
    }
    return oldest;
}

static void add_party(struct run *run, struct process_group *shared, const struct dump *dump,
                      const struct dump_group *group, uint32_t running_launch)
{
    struct process *process = g_hash_table_lookup(run->processes, GINT_TO_POINTER(dump->rank));
    const struct dump_group *example = shared->example;
    struct member *member = add_named_member(process, shared->key, UNKNOWN_RANK, -1);
    bool is_described = example->description[0] && strcmp(example->description, "undefined") != 0;
    member->name = intern_text(is_described ? example->description
                                            : words("process group %s", example->name).text);
    member->cited.file = dump->path;
    struct party *party = NEW(struct party, member, dump, group, .running_launch = running_launch);
    g_ptr_array_add(((struct location *)process->location)->parties, party);
    g_ptr_array_add(shared->parties, party);
    g_hash_table_add(shared->dumps, (void *)dump);
}

static void process_group_free(void *data)
{
    struct process_group *shared = data;
    g_free(shared->key);
    g_ptr_array_unref(shared->parties);
    g_hash_table_unref(shared->dumps);
    g_free(shared);
}

/* Groups with different ranks can have the same name. A dump may lack the default group's ranks. */
static struct process_group *shared_group(struct run *run, const struct dump_group *group)
{
    const char *ranks = group->ranks && !group->is_default ? group->ranks : "";
    char *key = g_strdup_printf("%s%s %s", group->is_gloo ? "gloo " : "", group->name, ranks);
    struct process_group *shared = g_hash_table_lookup(run->by_key, key);
    if (shared) {
        shared->example = group->ranks ? group : shared->example;
        g_free(key);
        return shared;
    }
    shared = NEW(struct process_group, group, key, g_ptr_array_new(), g_hash_table_new(NULL, NULL));
    g_hash_table_insert(run->by_key, key, shared);
    g_ptr_array_add(run->groups, shared);
    return shared;
}

/* A rank that never used a group doesn't list it, and is its member all the same. */
static void add_if_missing(struct run *run, struct process_group *shared, int rank)
{
    const struct process *process = g_hash_table_lookup(run->processes, GINT_TO_POINTER(rank));
    if (!process || !knows(process, ASPECT_CALLS))
        return;
    const struct dump *own = NULL;
    EACH (struct dump, dump, ((struct location *)process->location)->dumps) {
        if (g_hash_table_contains(shared->dumps, dump))
            return;
        own = has_gloo_calls(dump) == shared->example->is_gloo ? dump : own;
    }
    if (own)
        add_party(run, shared, own, NULL, 0);
}

/* gloo's dumps list no ranks. The default group has them all, and another group those that used
 * it. */
static GArray *ranks_of(const struct run *run, const struct process_group *shared)
{
    GArray *ranks = parse_ranks(shared->example->ranks);
    if (ranks->len && shared->example->is_default)
        run->attempt->size = (int)ranks->len;
    if (ranks->len)
        return ranks;
    if (shared->example->is_default)
        for (int rank = 0; rank <= run->highest_rank; rank++)
            g_array_append_val(ranks, rank);
    else
        EACH (struct party, party, shared->parties)
            g_array_append_val(ranks, party->dump->rank);
    return ranks;
}

static void complete_group(struct run *run, struct process_group *shared)
{
    g_autoptr(GArray) ranks = ranks_of(run, shared);
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    guint place = 0;
    EACH_ENTRY (const int, rank, ranks) {
        g_hash_table_insert(places, GINT_TO_POINTER(*rank), GUINT_TO_POINTER(++place));
        add_if_missing(run, shared, *rank);
    }
    EACH (struct party, party, shared->parties) {
        party->member->group_rank =
            GPOINTER_TO_INT(g_hash_table_lookup(places, GINT_TO_POINTER(party->dump->rank))) - 1;
        party->member->size = (int)ranks->len;
    }
    line_up(shared->parties);
}

/* A rank that wrote a dump was alive when the first call timed out. */
static void extend_lives(const struct attempt *attempt)
{
    uint64_t first_timeout = UINT64_MAX;
    EACH (struct process, process, attempt->views)
        EACH (struct member, member, process->members)
            if (member_wait(member, WAIT_FOR_LAUNCH)->expired_ns)
                first_timeout =
                    MIN(first_timeout, member_wait(member, WAIT_FOR_LAUNCH)->expired_ns);
    EACH (struct process, process, attempt->views) {
        if (first_timeout != UINT64_MAX)
            process->heartbeat_ns = MAX(process->heartbeat_ns, first_timeout);
        EACH (struct member, member, process->members)
            member->polled_ns = process->heartbeat_ns;
    }
}

void describe_run(struct attempt *attempt, const GPtrArray *dumps)
{
    g_autoptr(GHashTable) processes = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) by_key = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(process_group_free);
    struct run run = {attempt, processes, by_key, .groups = groups};
    EACH (struct dump, dump, dumps) {
        uint32_t running_launch = oldest_unfinished_launch(dump);
        add_dump(&run, dump);
        EACH (struct dump_group, group, dump->groups)
            add_party(&run, shared_group(&run, group), dump, group, running_launch);
    }
    EACH (struct process_group, shared, groups)
        complete_group(&run, shared);
    extend_lives(attempt);
}
