#include "sources/live/jobs.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "sources/stacks/waits.h"

#define STARTED_TOGETHER 60 /* seconds */

static const char *setting(const struct candidate_process *process, const char *name)
{
    return text_field(field(process->record, "facts"), words("env.%s", name).text);
}

/* PyTorch's nccl2 backend doesn't name its threads, so only their frames show a process group. */
static bool has_nccl2_watchdog(const struct candidate_process *process)
{
    EACH_RECORD (thread, process->record, "threads")
        for (const struct frame *at = stack_from_record(thread)->native; at; at = at->caller)
            if (at->function && strstr(at->function, "nccl2") &&
                strstr(at->function, "timeoutWatchdog"))
                return true;
    return false;
}

/* A backend may start its threads before the other ranks have come. */
static bool is_starting(const struct candidate_process *process)
{
    EACH_RECORD (thread, process->record, "threads")
        if (g_strcmp0(find_stack_wait(stack_from_record(thread)).function, "init_process_group") ==
            0)
            return true;
    return !process->communicates;
}

/* Whatever its variables say, it is in a group or is making one. */
static bool takes_part(const struct candidate_process *process)
{
    EACH_RECORD (thread, process->record, "threads") {
        struct stack_wait wait = find_stack_wait(stack_from_record(thread));
        if (wait.kind == IN_RENDEZVOUS || wait.kind == IN_COLLECTIVE || wait.kind == IN_MPI)
            return true;
    }
    /* A forked child, such as a data loader's worker, has its parent's Python objects. */
    int rank = rank_field(process->record, "torch_rank");
    return process->communicates ||
           (rank >= 0 &&
            !(process->ancestor && rank_field(process->ancestor->record, "torch_rank") == rank));
}

/* The user's word is all there is for a process that may not be read. */
static bool is_named_and_hidden(const struct candidate_process *process)
{
    return process->was_named && g_strcmp0(text_field(process->record, "refused"), "owner") == 0;
}

static int stated_rank(const struct candidate_process *process)
{
    return field(process->record, "facts") ? rank_field(process->record, "rank")
                                           : process->initial_rank;
}

/* Wrappers and helpers have a rank's variables too. Of a line of processes with one number, the
 * rank is the first that has loaded a framework, or else the last. */
static void choose_ranks(const GPtrArray *candidates)
{
    g_autoptr(GHashTable) wrappers = g_hash_table_new(NULL, NULL);
    bool any_takes_part = false;
    EACH (struct candidate_process, process, candidates) {
        process->communicates |= has_nccl2_watchdog(process);
        process->is_rank = !process->is_launcher && !process->is_dead && takes_part(process);
        any_takes_part |= process->is_rank;
    }
    EACH (struct candidate_process, process, candidates)
        process->is_rank |=
            !any_takes_part && !process->is_launcher && is_named_and_hidden(process);
    EACH (struct candidate_process, process, candidates) {
        for (struct candidate_process *up = process->ancestor; up; up = up->ancestor)
            if (process->is_rank || (!up->has_framework && process->has_framework) ||
                (stated_rank(process) >= 0 && stated_rank(process) != stated_rank(up)) ||
                (!up->is_python && !up->has_framework && process->is_python))
                g_hash_table_add(wrappers, up);
    }
    EACH (struct candidate_process, process, candidates) {
        int rank = stated_rank(process);
        bool is_inherited = process->ancestor && stated_rank(process->ancestor) == rank;
        bool is_first = !is_inherited || (g_hash_table_contains(wrappers, process->ancestor) &&
                                          !process->ancestor->has_framework);
        process->is_rank |= rank >= 0 && is_first && !process->is_launcher &&
                            !g_hash_table_contains(wrappers, process);
        process->rank = rank_field(process->record, "torch_rank");
        process->size = rank_field(process->record, "torch_size");
        if (process->rank < 0 && is_first)
            process->rank = rank;
        if (process->size <= 0 && (is_first || process->rank == rank))
            process->size = rank_field(process->record, "size");
    }
}

static struct candidate_process *leader(struct candidate_process *process)
{
    while (process->linked)
        process = process->linked;
    return process;
}

static void join(struct candidate_process *a, struct candidate_process *b)
{
    if (leader(a) != leader(b))
        leader(b)->linked = leader(a);
}

static void join_by_key(GHashTable *by_key, const char *key, struct candidate_process *process)
{
    index_add(by_key, key, process);
    join(index_get(by_key, key)->pdata[0], process);
}

static bool is_local_name(const char *host)
{
    return g_str_has_prefix(host, "127.") || g_str_has_prefix(host, "localhost") ||
           strcmp(host, "::1") == 0 || strcmp(host, "0.0.0.0") == 0;
}

/* What the job is known by on all its hosts; empty if there is nothing. */
static struct nw_words job_name(const struct candidate_process *process)
{
    const char *host = setting(process, "MASTER_ADDR");
    const char *port = setting(process, "MASTER_PORT");
    const char *step = text_field(process->record, "slurm_step");
    if (host && port)
        return words("%.100s:%.8s", host, port);
    return step && !setting(process, "RANK") && process->size > 1 ? words("Slurm step %s", step)
                                                                  : words("%s", "");
}

static bool has_local_name(const struct candidate_process *process)
{
    return !job_name(process).text[0] || is_local_name(job_name(process).text);
}

static struct nw_words name_end(const json_object *socket, const char *side)
{
    return words("%s %" PRIu64, text_field(socket, side),
                 number_field(socket, words("%s_port", side).text));
}

/* Also notes in `connected` the ranks that have a connection to another process of the job. */
static void join_by_connections(const GPtrArray *ranks, GHashTable *connected)
{
    g_autoptr(GHashTable) by_connection = new_index();
    EACH (struct candidate_process, process, ranks) {
        EACH_RECORD (socket, process->record, "sockets") {
            if (number_field(socket, "state") != TCP_ESTABLISHED)
                continue;
            struct nw_words near = name_end(socket, "local");
            struct nw_words far = name_end(socket, "remote");
            bool near_first = strcmp(near.text, far.text) < 0;
            uint64_t scope =
                is_local_name(far.text) ? number_field(process->record, "net_namespace") : 0;
            g_autofree char *key =
                g_strdup_printf("%" PRIu64 " %s %s", scope, near_first ? near.text : far.text,
                                near_first ? far.text : near.text);
            join_by_key(by_connection, key, process);
            const GPtrArray *ends = index_get(by_connection, key);
            if (ends->pdata[0] != process) {
                g_hash_table_add(connected, ends->pdata[0]);
                g_hash_table_add(connected, process);
            }
        }
    }
}

static GPtrArray *members_of(const GPtrArray *candidates, struct candidate_process *process)
{
    GPtrArray *members = g_ptr_array_new();
    EACH (struct candidate_process, other, candidates)
        if (other->is_rank && leader(other) == leader(process))
            g_ptr_array_add(members, other);
    return members;
}

static int size_of(const GPtrArray *members)
{
    int size = 0;
    EACH (struct candidate_process, member, members)
        size = MAX(size, member->size);
    return size;
}

static bool has_number(const GPtrArray *members, int rank)
{
    EACH (struct candidate_process, member, members)
        if (rank >= 0 && member->rank == rank)
            return true;
    return false;
}

/* A rank that has not come as far as the others, or dials the wrong place, has no connection and
 * perhaps no variables. It belongs with its siblings if their job has room for it. */
static bool fits_in(const struct candidate_process *stray, const GPtrArray *members)
{
    int size = size_of(members);
    if ((size && (int)members->len >= size) || has_number(members, stray->rank) ||
        (stray->size > 0 && size && stray->size != size))
        return false;
    if (stray->is_rank)
        return true;
    /* The job's other ranks may be on other hosts, and this a bystander. */
    const struct candidate_process *first = members->pdata[0];
    const char *local_size = setting(first, "LOCAL_WORLD_SIZE");
    bool has_room_here =
        local_size ? members->len < g_ascii_strtoull(local_size, NULL, 10) : has_local_name(first);
    uint64_t apart = MAX(stray->stat.start_ticks, first->stat.start_ticks) -
                     MIN(stray->stat.start_ticks, first->stat.start_ticks);
    if (!has_room_here || stray->is_launcher ||
        apart > STARTED_TOGETHER * (uint64_t)sysconf(_SC_CLK_TCK))
        return false;
    bool all_are_starting = true;
    EACH (struct candidate_process, member, members)
        all_are_starting &= is_starting(member);
    bool looks_alike = strcmp(stray->stat.name, first->stat.name) == 0;
    if (stray->is_dead)
        return (looks_alike || stray->was_named) && (size || all_are_starting);
    /* Once a group is made, each of its ranks has its threads. */
    return all_are_starting && (stray->has_framework || (stray->was_named && looks_alike));
}

static bool is_ancestor(const GPtrArray *ranks, const struct candidate_process *process)
{
    EACH (struct candidate_process, rank, ranks)
        for (const struct candidate_process *up = rank->ancestor; up; up = up->ancestor)
            if (up == process)
                return true;
    return false;
}

static void adopt_strays(const GPtrArray *candidates, const GPtrArray *ranks, GHashTable *connected)
{
    EACH (struct candidate_process, stray, candidates) {
        g_autoptr(GPtrArray) own = members_of(candidates, stray);
        if (own->len > 1 || g_hash_table_contains(connected, stray) ||
            (!stray->is_rank &&
             (is_ancestor(ranks, stray) || (stray->ancestor && stray->ancestor->is_rank))))
            continue;
        EACH (struct candidate_process, sibling, ranks) {
            bool are_related = sibling->stat.parent_pid == stray->stat.parent_pid ||
                               (sibling->was_named && stray->was_named);
            g_autoptr(GPtrArray) members = are_related ? members_of(candidates, sibling) : NULL;
            if (members && leader(sibling) != leader(stray) && fits_in(stray, members)) {
                join(sibling, stray);
                stray->is_rank = true;
                break;
            }
        }
    }
}

/* A zombie has no variables left. Where one rank lacks a number and one number is free, they match.
 */
static void number_the_last(const GPtrArray *members)
{
    struct candidate_process *unnumbered = NULL;
    int size = size_of(members);
    int count = 0;
    EACH (struct candidate_process, member, members) {
        count += member->rank < 0;
        unnumbered = member->rank < 0 ? member : unnumbered;
    }
    for (int number = 0; count == 1 && size == (int)members->len && number < size; number++)
        if (!has_number(members, number))
            unnumbered->rank = number;
}

static void write_job(const GPtrArray *members)
{
    const struct candidate_process *first = members->pdata[0];
    bool is_distributed = false;
    EACH (struct candidate_process, member, members) {
        is_distributed |= member->has_framework || member->communicates || member->was_named ||
                          setting(member, "MASTER_PORT");
        if ((unsigned)member->rank < (unsigned)first->rank && !member->is_dead)
            first = member;
    }
    if (!is_distributed)
        return;
    number_the_last(members);
    /* A loopback address names a job on this host only. */
    struct nw_words name = job_name(first);
    struct nw_words key = has_local_name(first) ? words("%.60s %u %" PRIu64, g_get_host_name(),
                                                        first->pid, first->stat.start_ticks)
                                                : name;
    EACH (struct candidate_process, member, members) {
        json_object_object_del(member->record, "rank");
        json_object_object_del(member->record, "size");
        set_text(member->record, "job", key.text);
        set_text(member->record, "label", name.text[0] ? name.text : NULL);
        set_number(member->record, "is_rank", true);
        set_number(member->record, "in_group", member->communicates);
        set_number(member->record, "one_host", name.text[0] && has_local_name(first));
        set_rank(member->record, "rank", member->rank);
        set_rank(member->record, "size", member->size);
        struct candidate_process *up = member->ancestor;
        if (up && !up->is_rank && (up->is_launcher || up->has_framework)) {
            set_text(up->record, "job", key.text);
            set_text(up->record, "label", name.text[0] ? name.text : NULL);
        }
    }
}

void sort_into_jobs(const GPtrArray *candidates)
{
    g_autoptr(GPtrArray) ranks = g_ptr_array_new();
    g_autoptr(GHashTable) by_name = new_index();
    g_autoptr(GHashTable) connected = g_hash_table_new(NULL, NULL);
    choose_ranks(candidates);
    EACH (struct candidate_process, process, candidates) {
        if (!process->is_rank)
            continue;
        g_ptr_array_add(ranks, process);
        uint64_t scope =
            has_local_name(process) ? number_field(process->record, "net_namespace") : 0;
        if (job_name(process).text[0])
            join_by_key(by_name, words("%" PRIu64 " %s", scope, job_name(process).text).text,
                        process);
    }
    join_by_connections(ranks, connected);
    adopt_strays(candidates, ranks, connected);
    EACH (struct candidate_process, process, candidates) {
        g_autoptr(GPtrArray) members =
            process->is_rank && !process->linked ? members_of(candidates, process) : NULL;
        if (members)
            write_job(members);
    }
}
