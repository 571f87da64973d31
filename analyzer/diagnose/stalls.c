#include "diagnose/stalls.h"

#include <string.h>

#define STANDING_AFTER (NW_SECOND / 2)
#define STALLED_AFTER (10 * NW_SECOND)

bool exited_cleanly(const struct process *process)
{
    return process->info.ending == NW_ENDING_EXIT && process->info.exit_status == 0 &&
           !process->live;
}

bool worked_after(const struct process *process, uint64_t ns)
{
    EACH (struct member, member, process->members) {
        const struct nw_comm *entry = &member->entry;
        if (member->comm && entry->launched_ns > ns &&
            (entry->progress_ns > entry->launched_ns || entry->flags & NW_COMM_UNTRACKED ||
             (entry->progress_ns > ns && entry->created_ns > ns)))
            return true;
    }
    return false;
}

int64_t clock_slack(const struct process *a, const struct process *b)
{
    return strcmp(a->info.boot_id, b->info.boot_id) == 0 ? 0 : (int64_t)NW_SECOND;
}

struct stall judge_wait(const struct member *member, enum nw_wait_kind kind)
{
    const struct nw_wait *wait = &member->entry.waits[kind];
    const struct process *process = member->process;
    struct stall stall = {.failed_at = NEVER, .left_at = NEVER};
    /* A job may abort a communicator and carry on with another. */
    if (!wait->since_ns || (wait->broken_ns && worked_after(process, wait->broken_ns)))
        return stall;

    bool timed = wait->timed_since_ns == wait->since_ns;
    stall.since = world_time(process, wait->since_ns);
    stall.waited_ns = timed ? wait->waited_ns : 0;
    if (wait->broken_ns)
        stall.left_at = world_time(process, wait->broken_ns);
    else if (!process->live)
        stall.left_at = process_last_seen(process);

    /* A queued launch's clock stands while another launch runs, so go by its age. */
    bool is_old = timed && wait->counted_ns >= wait->since_ns + STANDING_AFTER;
    stall.gravity = is_old ? STANDING : BRIEF;
    if (timed && wait->expired_ns) {
        stall.gravity = EXPIRED;
        stall.failed_at = world_time(process, wait->expired_ns);
    } else if (stall.left_at != NEVER && stall.waited_ns >= STALLED_AFTER &&
               !exited_cleanly(process)) {
        stall.gravity = STALLED;
        stall.failed_at = world_time(process, wait->counted_ns);
    }
    return stall;
}

struct timeline world_timeline(const struct world *world)
{
    struct timeline timeline = {NEVER, NEVER, 0};
    EACH (struct process, process, world->processes) {
        EACH (struct member, member, process->members) {
            for (enum nw_wait_kind kind = 0; kind < NW_WAIT_COUNT; kind++) {
                struct stall stall = judge_wait(member, kind);
                if (stall.gravity < STALLED)
                    continue;
                timeline.first_stall = MIN(timeline.first_stall, stall.failed_at);
                timeline.first_departure = MIN(timeline.first_departure, stall.left_at);
                timeline.longest_ns = MAX(timeline.longest_ns, stall.waited_ns);
            }
        }
    }
    return timeline;
}
