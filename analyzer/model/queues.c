#include "model/queues.h"

#include "model/hosts.h"
#include "model/prefetch.h"

void queue_free(void *queue)
{
    g_ptr_array_unref(((struct queue *)queue)->readers);
    g_free(queue);
}

static void join_queue(struct model *model, GHashTable *by_name, struct process *process,
                       const char *name, bool writes)
{
    struct nw_words key = words("%s %s", process->boot_id, name);
    struct queue *queue = g_hash_table_lookup(by_name, key.text);
    if (!queue) {
        queue = NEW(struct queue, name, .readers = g_ptr_array_new());
        g_ptr_array_add(model->queues, queue);
        g_hash_table_insert(by_name, g_strdup(key.text), queue);
    }
    if (g_ptr_array_find(process->queues, queue, NULL))
        return;
    g_ptr_array_add(process->queues, queue);
    if (writes)
        queue->writer = process;
    else
        g_ptr_array_add(queue->readers, process);
}

static bool names_a_queue(const char *key)
{
    return has_prefix(key, NW_QUEUE_FACT);
}

void link_queues(struct model *model)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_ptr_array_set_size(model->queues, 0);
    if (!any_fact_key(names_a_queue))
        return;
    EACH_PREFETCHED (struct process, process, model->processes, prefetch_facts) {
        for (guint i = 0; i + 1 < process->facts->len; i += 2) {
            const char *key = process->facts->pdata[i];
            if (names_a_queue(key) && process->queues->len < NW_MOST_QUEUES)
                join_queue(model, by_name, process, key + strlen(NW_QUEUE_FACT),
                           strcmp(process->facts->pdata[i + 1], "writes") == 0);
        }
    }
    /* Ranks that meet only at a queue show no other sign of being ranks. */
    EACH (struct queue, queue, model->queues) {
        EACH (struct process, reader, queue->readers) {
            if (!queue->writer || !are_fellow_ranks(queue->writer, reader))
                continue;
            queue->writer->is_rank = reader->is_rank = true;
            link_processes(queue->writer, reader);
        }
    }
}

bool is_queue_wait(const struct endpoint *endpoint)
{
    return endpoint->kind == NW_ENDPOINT_WAITER && nw_is_queue_call(endpoint->call);
}

const struct wait *queue_wait_of(const struct process *process)
{
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
        if (is_queue_wait(endpoint) && endpoint->wait.since_ns && !exited_cleanly(process))
            return &endpoint->wait;
    return NULL;
}

static bool waits_to_read(const struct process *process)
{
    const struct wait *wait = queue_wait_of(process);
    return wait && wait->call.call != NW_ID_enqueue && process->end.kind != END_STOPPED;
}

static bool is_fellow_rank(const struct process *other, const struct process *process)
{
    return other->job == process->job && other->ranks->len;
}

const struct process *engine_of(const struct process *process)
{
    EACH (struct queue, queue, process->queues)
        if (queue->writer && queue->writer != process && !is_fellow_rank(queue->writer, process))
            return queue->writer;
    return NULL;
}

static void add_once(GPtrArray *processes, struct process *process)
{
    if (!g_ptr_array_find(processes, process, NULL))
        g_ptr_array_add(processes, process);
}

/* The frames don't say which queue a reader is at. Of several writers, one that itself waits to
 * read has written all that it had. */
static void add_writers(GPtrArray *awaited, const struct process *process, const struct wait *wait)
{
    bool is_rank = process->ranks->len;
    if (wait->flags & NW_WAIT_NO_DEADLINE ||
        (is_rank && wait->call.call == NW_ID_dequeue && engine_of(process)))
        return; /* a worker between steps */
    EACH (struct queue, queue, process->queues)
        if (queue->writer && queue->writer != process &&
            (is_rank ? is_fellow_rank(queue->writer, process) : queue->writer->ranks->len > 0))
            add_once(awaited, queue->writer);
    if (is_rank && awaited->len == 1)
        return;
    for (guint i = awaited->len; i-- > 0;)
        if (waits_to_read(awaited->pdata[i]) &&
            queue_wait_of(awaited->pdata[i])->call.call == NW_ID_dequeue)
            g_ptr_array_remove_index(awaited, i);
}

/* NULL unless a snapshot has them from after the wait began. */
static const char *flags_during(const struct queue *queue, const struct wait *wait)
{
    for (int kind = 0; kind < SNAPSHOT_KINDS; kind++) {
        const struct snapshot *snapshot = queue->writer->snapshots[kind];
        if (snapshot && snapshot->queues && snapshot->taken_ns >= wait->since_ns)
            EACH_ENTRY (const struct queue_flags, each, snapshot->queues)
                if (g_strcmp0(each->name, queue->name) == 0)
                    return each->flags;
    }
    return NULL;
}

static int number_of(const struct process *process)
{
    return process->ranks->len ? ((const struct rank *)process->ranks->pdata[0])->number
                               : UNKNOWN_RANK;
}

static int by_number(const void *a, const void *b)
{
    return ORDER(number_of(*(struct process *const *)a), number_of(*(struct process *const *)b));
}

/* Whether each slot is written, and unread by this reader. The writer then has no room. */
static bool has_read_nothing(const char *flags, size_t reader_count, size_t reader)
{
    for (const char *slot = flags; *slot; slot += 1 + reader_count)
        if (slot[0] != '1' || slot[1 + reader] != '0')
            return false;
    return true;
}

/* vLLM gives the readers their flags in the order of their ranks. */
static void add_readers_by_flags(GPtrArray *awaited, const struct queue *queue, const char *flags)
{
    g_autoptr(GPtrArray) readers = g_ptr_array_copy(queue->readers, NULL, NULL);
    g_ptr_array_sort(readers, by_number);
    if (!flags || !flags[0] || !readers->len || strlen(flags) % (1 + readers->len) ||
        (readers->len > 1 && number_of(readers->pdata[0]) < 0))
        return;
    for (guint i = 0; i < readers->len; i++)
        if (has_read_nothing(flags, readers->len, i))
            add_once(awaited, readers->pdata[i]);
}

/* Flags that point to a reader which waits for a message, and has no other queue, were matched
 * with the wrong process. */
static bool contradicts_flags(const struct process *reader)
{
    guint read = 0;
    EACH (struct queue, queue, reader->queues)
        read += queue->writer != reader;
    return read == 1 && waits_to_read(reader) && reader->live;
}

static void add_readers(GPtrArray *awaited, const struct process *process, const struct wait *wait)
{
    EACH (struct queue, queue, process->queues)
        if (queue->writer == process)
            add_readers_by_flags(awaited, queue, flags_during(queue, wait));
    bool flags_fit = awaited->len;
    EACH (struct process, reader, awaited)
        flags_fit &= !contradicts_flags(reader);
    if (flags_fit)
        return;
    g_ptr_array_set_size(awaited, 0);
    EACH (struct queue, queue, process->queues)
        if (queue->writer == process)
            EACH (struct process, reader, queue->readers)
                if (!waits_to_read(reader))
                    add_once(awaited, reader);
}

GPtrArray *awaited_at_queue(const struct process *process)
{
    GPtrArray *awaited = g_ptr_array_new();
    const struct wait *wait = queue_wait_of(process);
    if (wait)
        (wait->call.call == NW_ID_enqueue ? add_readers : add_writers)(awaited, process, wait);
    return awaited;
}

/* An idle worker waits for its engine for hours, and that is no stall. */
bool counts_as_queue_wait(const struct process *process)
{
    const struct wait *wait = queue_wait_of(process);
    if (!wait || wait->flags & NW_WAIT_NO_DEADLINE)
        return false;
    return !process->ranks->len || wait->call.call != NW_ID_dequeue || !engine_of(process);
}
