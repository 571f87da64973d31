#include "sources/live/process.h"

#include <sys/wait.h>

#include "model/failures.h"
#include "model/hosts.h"
#include "sources/live/gpus.h"
#include "sources/live/sockets.h"

#define LONGEST_INTERVAL (86400 * NW_SECOND)
#define EARLIEST_TIME (4 * LONGEST_INTERVAL) /* so that no time before it is 0 */
#define MOST_FACTS 128
#define BUSY_PERCENT 10

static uint64_t interval_of(const json_object *document)
{
    return CLAMP(number_field(document, "interval_ns"), 1, LONGEST_INTERVAL);
}

uint64_t inspection_began(const json_object *document)
{
    return MAX(number_field(document, "time_ns"), EARLIEST_TIME) - interval_of(document);
}

static uint64_t watched_ns(const struct process *process)
{
    return process->heartbeat_ns - process->opened_ns;
}

static struct process *start_process(struct attempt *attempt, const json_object *document,
                                     const json_object *record, uint32_t pid, int rank)
{
    struct process *process = attempt_process(attempt, text_field(document, "host"), pid, rank);
    if (text_field(document, "boot_id"))
        process->boot_id = text_field(document, "boot_id");
    process->pid_namespace = number_field(document, "pid_namespace");
    process->net_namespace = number_field(record, "net_namespace");
    process->opened_ns = inspection_began(document);
    process->heartbeat_ns = process->opened_ns + interval_of(document);
    if (text_field(record, "label"))
        add_fact(process, "run", text_field(record, "label"));
    claim(process, ASPECT_END);
    return process;
}

/* Nothing says when it went, but the rules need it to be before its peers' waits. */
static void end_before_the_inspection(struct process *process)
{
    process->heartbeat_ns = process->opened_ns -= 2 * NW_SECOND;
}

void add_vanished_process(struct attempt *attempt, const json_object *document,
                          const json_object *neighbour, int rank)
{
    struct process *process = start_process(attempt, document, neighbour, 0, rank);
    process->end.kind = END_KILLED;
    end_before_the_inspection(process);
}

static void read_end(struct process *process, const json_object *record)
{
    const char *text = text_field(record, "state");
    char state = (char)(text ? text[0] : 'X');
    int status = (int)(number_field(record, "wait_status") & 0xffff);
    process->live = state != 'Z' && state != 'X';
    if (state == 'T' || state == 't') {
        process->end = (struct process_end){END_STOPPED, .certain = true, .debugged = state == 't'};
    } else if (state == 'Z' && WIFSIGNALED(status)) {
        process->end = (struct process_end){END_KILLED, WTERMSIG(status), .certain = true};
    } else if (state == 'Z') {
        process->end = (struct process_end){END_EXITED, .certain = true};
        process->ending = NW_ENDING_EXIT;
        process->exit_status = WEXITSTATUS(status);
    } else {
        process->end.kind = state == 'X' ? END_KILLED : END_RUNNING;
    }
    if (state == 'Z' && !field(record, "activity"))
        end_before_the_inspection(process);
    process->ended_ns = process->ending ? process->heartbeat_ns : 0;
}

static void read_facts(struct process *process, const json_object *document,
                       const json_object *record)
{
    json_object *facts = field(record, "facts");
    if (text_field(record, "refused"))
        add_fact(process, "refused", text_field(record, "refused"));
    if (text_field(document, "ras_trouble") && number_field(record, "uses_gpu"))
        add_fact(process, "ras_trouble", text_field(document, "ras_trouble"));
    if (!json_object_is_type(facts, json_type_object))
        return;
    json_object_object_foreach(facts, key, value)
    {
        /* A rank's number may be inherited, and the record says what it really is. */
        bool is_setting = g_str_has_prefix(key, "env.") &&
                          (process->stated_rank >= 0 || !g_str_has_suffix(key, "RANK"));
        bool is_known =
            is_setting || strcmp(key, "platforms") == 0 || strcmp(key, "addresses") == 0;
        if (is_known && json_object_is_type(value, json_type_string) &&
            process->facts->len < 2 * MOST_FACTS)
            add_fact(process, key, text_field(facts, key));
    }
}

static void read_activity(struct process *process, const json_object *record)
{
    size_t count = count_of(field(record, "activity"));
    uint64_t done = 0;
    EACH_RECORD (item, record, "activity") {
        const char *child = text_field(item, "child");
        uint64_t task = number_field(item, "task");
        APPEND(process->activity, struct activity,
               process->opened_ns + watched_ns(process) / count * ++done,
               MIN(number_field(item, "interval_ns"), LONGEST_INTERVAL),
               number_field(item, "own_bytes"), number_field(item, "helper_bytes"),
               number_field(item, "child_bytes"), number_field(item, "child_cpu_ns"),
               number_field(item, "memory_growth"),
               (unsigned)MIN(number_field(item, "new_stack_share"), 100),
               .child = child ? child : "",
               .task = task < NW_TASK_LIMIT ? (enum nw_task_kind)task : NW_TASK_NONE);
    }
    if (count) {
        claim(process, ASPECT_ACTIVITY);
        process->sampled_ns = process->heartbeat_ns;
    }
}

static bool is_named(const json_object *thread, const char *prefix)
{
    return text_field(thread, "name") && g_str_has_prefix(text_field(thread, "name"), prefix);
}

/* gloo's workers wake for each piece of a message. Its event loop wakes on a timer too. */
static bool gloo_moved_data(const json_object *record)
{
    EACH_RECORD (thread, record, "threads") {
        bool is_worker = is_named(thread, "pt_gloo_");
        if ((is_worker && number_field(thread, "wakeups")) ||
            ((is_worker || is_named(thread, "gloo_tcp_")) && number_field(thread, "written")))
            return true;
    }
    return false;
}

static bool is_main(const json_object *thread)
{
    return number_field(thread, "flags") & NW_THREAD_MAIN;
}

static bool is_busy(const json_object *thread, uint64_t interval_ns)
{
    return number_field(thread, "cpu_ns") > interval_ns / 100 * BUSY_PERCENT;
}

/* Open MPI's sockets count in what a thread has read and written. UCX's do not, and nor does RDMA.
 */
static bool mpi_moved_data(const json_object *thread, const json_object *record)
{
    return number_field(record, "mpi_moved_data") || number_field(thread, "read") ||
           number_field(thread, "written");
}

/* Whether it was in this one call for the whole interval, and not in many like it. */
static bool stayed_in(struct stack_wait wait, const json_object *thread, const json_object *record)
{
    bool has_python = count_of(field(thread, "python"));
    if (wait.polls && number_field(thread, "steady_frames") >= MAX(wait.depth, 1))
        return true;
    if (wait.kind == IN_COLLECTIVE && wait.library == NW_FROM_GLOO)
        return !number_field(thread, "wakeups") && !gloo_moved_data(record);
    if (wait.kind == IN_MPI)
        return !mpi_moved_data(thread, record) &&
               (has_python ? number_field(thread, "still")
                           : !number_field(thread, "mpi_site_changed"));
    return has_python ? number_field(thread, "still")
                      : !number_field(thread, "wakeups") && !number_field(thread, "communicated");
}

/* With no stacks, a waiter looks like any thread that sleeps on a lock or spins. */
static struct stack_wait guess_wait(const struct process *process, const json_object *thread,
                                    const json_object *record)
{
    bool sleeps = number_field(thread, "block") == NW_BLOCK_LOCK;
    bool spins = number_field(record, "uses_gpu") && is_busy(thread, watched_ns(process));
    bool may_wait = is_main(thread) && number_field(record, "in_group") &&
                    !number_field(thread, "wakeups") && (sleeps || spins);
    return may_wait ? guessed_wait() : (struct stack_wait){NOT_WAITING};
}

static struct stack_wait wait_of(const struct process *process, const json_object *thread,
                                 const json_object *record)
{
    const struct stack *stack = stack_from_record(thread);
    if (text_field(record, "refused"))
        return is_main(thread) && gloo_moved_data(record) ? passing_wait()
                                                          : guess_wait(process, thread, record);
    struct stack_wait wait = find_stack_wait(stack);
    /* Libraries have threads of their own that wait on stores and GPUs all the time. */
    bool is_the_jobs = stack->python || is_main(thread) || is_named(thread, "pt_autograd");
    if (!is_the_jobs)
        return (struct stack_wait){NOT_WAITING};
    if (wait.kind)
        wait.passes = !stayed_in(wait, thread, record);
    return !wait.kind && number_field(thread, "communicated") ? passing_wait() : wait;
}

/* Of the thread that holds up the rank's work. A thread that only waits for others, or that was
 * taken for the working one, may sleep for good in a healthy job. */
static void note_time_asleep(struct process *process, const json_object *record)
{
    const struct thread *leader = leading_thread(process->snapshots[STALL_SNAPSHOT]);
    EACH_RECORD (thread, record, "threads")
        if (leader && number_field(thread, "tid") == leader->tid &&
            (process->endpoints->len ||
             (is_main(thread) && !only_waits_for_threads(leader->stack))))
            add_fact(process, ASLEEP_NS, words("%" PRIu64, number_field(thread, "asleep_ns")).text);
}

static void read_threads(struct process *process, const json_object *record)
{
    struct snapshot *snapshot =
        NEW(struct snapshot, process->heartbeat_ns, .threads = new_array(struct thread),
            .flags = number_field(record, "unknown_python") ? NW_SNAPSHOT_UNKNOWN_PYTHON : 0,
            .neighbours = new_array(struct neighbour));
    g_autoptr(GArray) waits = new_array(struct stack_wait);
    bool communicated = gloo_moved_data(record);
    process->snapshots[STALL_SNAPSHOT] = snapshot;
    EACH_RECORD (thread, record, "threads") {
        struct stack_wait wait = wait_of(process, thread, record);
        APPEND(snapshot->threads, struct thread, stack_from_record(thread),
               (uint32_t)number_field(thread, "tid"),
               .holder = (uint32_t)number_field(thread, "holder"));
        g_array_append_val(waits, wait);
        /* A library's own thread may keep MPI busy in a job that hangs, so that does not count. */
        communicated |= number_field(thread, "communicated") ||
                        (wait.kind == IN_MPI && mpi_moved_data(thread, record));
        if (is_main(thread) && is_busy(thread, watched_ns(process)))
            process->busy_ns = process->heartbeat_ns;
    }
    claim(process, ASPECT_STACKS);
    claim(process, ASPECT_WAITS);
    process->traffic_ns = communicated ? process->heartbeat_ns : 0;
    if (process->is_rank && process->end.kind == END_RUNNING)
        add_stack_wait(process, waits, watched_ns(process));
    note_time_asleep(process, record);
}

static struct nw_address socket_address(const json_object *socket, const char *side)
{
    struct nw_address address;
    if (!text_field(socket, side) || !parse_ip(text_field(socket, side), &address))
        return (struct nw_address){0};
    address.port = (uint16_t)number_field(socket, words("%s_port", side).text);
    return address;
}

static struct endpoint *add_socket(struct process *process, enum nw_endpoint_kind kind,
                                   struct nw_address address)
{
    APPEND(process->endpoints, struct endpoint, process, kind, .library = "", .name = "",
           .call = kind == NW_ENDPOINT_LISTEN ? NW_ID_bind : NW_ID_connect, .address = address,
           .attempts = 1, .first_ns = process->opened_ns);
    struct endpoint *endpoint =
        &g_array_index(process->endpoints, struct endpoint, process->endpoints->len - 1);
    const char *port = process_setting(process, "MASTER_PORT");
    if (g_strcmp0(port, words("%u", address.port).text) == 0 || process_uses(process, "launcher")) {
        endpoint->caller = NW_FROM_TORCH;
        endpoint->flags = NW_ENDPOINT_RENDEZVOUS;
    }
    return endpoint;
}

static void read_sockets(struct process *process, const json_object *record)
{
    struct endpoint *first =
        process->endpoints->len ? (struct endpoint *)process->endpoints->data : NULL;
    struct wait waiting = first ? first->wait : (struct wait){0};
    enum nw_calling_library waiter = first ? first->caller : NW_FROM_OTHER;
    EACH_RECORD (socket, record, "sockets") {
        uint64_t state = number_field(socket, "state");
        if (state != TCP_LISTEN && state != TCP_ESTABLISHED && state != TCP_SYN_SENT)
            continue;
        struct nw_address local = socket_address(socket, "local");
        struct endpoint *endpoint =
            state == TCP_LISTEN
                ? add_socket(process, NW_ENDPOINT_LISTEN, local)
                : add_socket(process, NW_ENDPOINT_CONNECT, socket_address(socket, "remote"));
        endpoint->other = local;
        endpoint->flags |= state == TCP_LISTEN ? NW_ENDPOINT_LISTENING : 0;
        endpoint->unread = number_field(socket, "unread");
        endpoint->unsent = number_field(socket, "unsent");
        endpoint->retransmits = (uint32_t)number_field(socket, "retransmits");
        if (state != TCP_SYN_SENT) {
            endpoint->successes = 1;
            endpoint->succeeded_ns = process->opened_ns;
        } else if (endpoint->retransmits && waiting.since_ns && waiting.seen_in == IN_RENDEZVOUS) {
            /* It is making a group, and this address has left its dialling unanswered. */
            endpoint->caller = endpoint->caller ? endpoint->caller : waiter;
            endpoint->flags |= NW_ENDPOINT_PENDING | NW_ENDPOINT_RENDEZVOUS;
            endpoint->wait = waiting;
            endpoint->wait.expired_ns = waiting.counted_ns;
        }
    }
}

void add_inspected_process(struct attempt *attempt, const json_object *document,
                           const json_object *record)
{
    bool is_rank = number_field(record, "is_rank");
    struct process *process =
        start_process(attempt, document, record, (uint32_t)number_field(record, "pid"),
                      is_rank ? rank_field(record, "rank") : UNKNOWN_RANK);
    process->is_rank = is_rank;
    process->starts_ranks = !is_rank;
    process->parent_pid = (uint32_t)number_field(record, "parent_pid");
    process->start_ticks = number_field(record, "start_ticks");
    read_facts(process, document, record);
    if (number_field(record, "uses_gpu"))
        add_gpu_facts(process, document);
    read_end(process, record);
    read_activity(process, record);
    if (number_field(record, "in_group")) /* at some time before the inspection */
        process->started_up_ns = 1;
    if (process->live && count_of(field(record, "threads")))
        read_threads(process, record);
    read_sockets(process, record);
}
