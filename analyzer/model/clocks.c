/* Puts a job's processes on one time line, without trusting their hosts' clocks to agree. */
#include "model/hosts.h"

#include "model/prefetch.h"

/* Keeps sums and differences of times from overflowing, whatever a file holds. */
#define TIME_LIMIT (INT64_MAX / 4)

int64_t job_time(const struct process *process, uint64_t ns)
{
    return CLAMP((int64_t)MIN(ns, TIME_LIMIT) + CLAMP(process->shift, -TIME_LIMIT, TIME_LIMIT),
                 -TIME_LIMIT, TIME_LIMIT);
}

int64_t process_last_seen(const struct process *process)
{
    return job_time(process, MAX(process->heartbeat_ns, process->ended_ns));
}

bool is_old_copy(const struct process *process, int64_t time)
{
    return process->copy_interval_ns &&
           (process->end.kind == END_RUNNING || process->end.kind == END_SILENT) &&
           process_last_seen(process) < time;
}

static bool share_a_clock(const struct process *a, const struct process *b)
{
    /* Time namespaces give one host several monotonic clocks. Their offsets from the wall clock
     * then differ. */
    uint64_t apart = (uint64_t)a->wall_offset_ns - (uint64_t)b->wall_offset_ns;
    return same_host(a, b) && apart + NW_SECOND < 2 * NW_SECOND;
}

/* A blocking init returns on all its ranks at about the same moment. */
static bool marks_a_moment(const struct member *member)
{
    return is_traced(member->view) && member->ready_ns && !(member->flags & NW_COMM_NONBLOCKING);
}

static bool align_with(struct member *member, const struct member *reference)
{
    struct process *process = member->process;
    if (share_a_clock(process, reference->process))
        process->shift = reference->process->shift;
    else if (marks_a_moment(member) && marks_a_moment(reference))
        process->shift = job_time(reference->process, reference->ready_ns) -
                         (int64_t)MIN(member->ready_ns, TIME_LIMIT);
    else
        return false;
    process->clock_aligned = true;
    return true;
}

void align_clocks(struct job *job)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    GQueue aligned = G_QUEUE_INIT;
    struct process *process = job->processes->pdata[0];
    if (job->groups->len) {
        const struct group *first = job->groups->pdata[0];
        process = ((struct member *)first->members->pdata[0])->process;
    }
    const struct process *origin = process;
    process->clock_aligned = true;
    guint left = job->processes->len - 1;
    for (; process && left; process = g_queue_pop_head(&aligned)) {
        EACH (struct member, reference, process->members) {
            if (!left || !reference->group || !g_hash_table_add(used, reference->group))
                continue;
            EACH_PREFETCHED (struct member, member, reference->group->members, prefetch_peers) {
                if (!member->process->clock_aligned && align_with(member, reference)) {
                    g_queue_push_tail(&aligned, member->process);
                    left--;
                }
            }
        }
    }
    g_queue_clear(&aligned);
    if (!left)
        return;
    EACH (struct process, other, job->processes) {
        if (!other->clock_aligned && share_a_clock(other, origin)) {
            other->shift = origin->shift;
            other->clock_aligned = true;
        }
    }
}
