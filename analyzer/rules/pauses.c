#include "rules/pauses.h"

#include "graph/startup.h"
#include "model/failures.h"
#include "model/source.h"
#include "report/phrases.h"

static bool was_only_looked_at(const struct process *process)
{
    const struct source *source = process ? process->known_from[ASPECT_WAITS] : NULL;
    return source && (source->trust == TRUST_LIVE || source->trust == TRUST_STACKS);
}

static bool gave_up_waiting(const struct process *process)
{
    const struct source *calls = process->known_from[ASPECT_CALLS];
    EACH_ENTRY (const struct failure, failure, process->failures)
        if (is_a_wait(failure->kind))
            return true;
    return calls && calls->trust >= TRUST_LOG;
}

/* A file, a lock or a child may only be slow. */
static bool will_not_come(const struct why *why)
{
    static const char *const may_pass[] = {"io", "lock", "child-process", NULL};
    return why->kind && !g_strv_contains(may_pass, why->kind);
}

static uint64_t asleep_ns(const struct process *process)
{
    const char *text = process_fact(process, ASLEEP_NS);
    return text ? g_ascii_strtoull(text, NULL, 10) : 0;
}

/* Waiters in MPI may be getting through calls unseen, so only the absent ranks' sleep counts. */
static void doubt_unless_all_sleep(struct finding *finding)
{
    uint64_t shortest = UINT64_MAX;
    EACH_ENTRY (const struct culprit, culprit, finding->culprits)
        shortest = MIN(shortest, culprit->process ? asleep_ns(culprit->process) : 0);
    if (shortest >= LONGEST_STEP) {
        say(finding->evidence, "%s %s not woken for %s", name_culprits(finding->culprits).text,
            plural(finding->culprits->len, "has", "have"), nw_duration(shortest).text);
        return;
    }
    doubt(finding, POSSIBLE);
    say(finding->fix, "A pause in a healthy job looks the same. To tell, inspect it again in a "
                      "minute, or run it with `ncclwatch run -- COMMAND`.");
}

void doubt_short_absence(struct finding *finding, const struct job *job)
{
    if ((finding->cause != CAUSE_RANK_ABSENT && finding->cause != CAUSE_MISSING_AT_INIT) ||
        !finding->culprits->len || will_not_come(&finding->why))
        return;
    const struct process *sleeper = g_array_index(finding->culprits, struct culprit, 0).process;
    if (!was_only_looked_at(sleeper))
        return;
    EACH (struct rank, rank, job->ranks) {
        const struct endpoint *waiter = open_peer_wait(rank->process);
        if (waiter && waiter->wait.seen_in == IN_MPI && !gave_up_waiting(rank->process)) {
            doubt_unless_all_sleep(finding);
            return;
        }
        if (gave_up_waiting(rank->process) || (waiter && waiter->wait.waited_ns >= LONGEST_STEP))
            return;
        if (waiter && asleep_ns(rank->process) > asleep_ns(sleeper))
            sleeper = rank->process;
    }
    if (asleep_ns(sleeper) >= LONGEST_STEP) {
        say(finding->evidence, "%s has not woken for %s", name_process(sleeper).text,
            nw_duration(asleep_ns(sleeper)).text);
        return;
    }
    doubt(finding, POSSIBLE);
    say(finding->fix, "A pause in a healthy job looks the same. To tell, watch it for longer: "
                      "`ncclwatch inspect --interval 60`");
}
