/* Every traced rank has arrived, so the suspects are the ranks that have no trace. */
#include "diagnose/rules.h"

static void blame_missing(struct finding *finding, const struct meeting *meeting,
                          const struct world *world)
{
    bool numbered = comm_has_job_ranks(meeting->comm, world);
    bool one_peer = meeting->kind >= NW_LANE_SEND;
    for (int rank = 0; rank < meeting->comm->size; rank++)
        if ((!one_peer || rank == meeting->peer) && !comm_member(meeting->comm, rank))
            blame_untraced(finding, numbered ? rank : UNKNOWN_RANK, rank);
}

static struct finding *untraced(struct report *report, const struct wait_graph *graph,
                                const struct roots *roots)
{
    const struct meeting *meeting = roots->meeting;
    const struct world *world = graph->world;
    bool creating = meeting->kind == NW_LANE_NONE;
    /* A subgroup's missing member is then one of the ranks that a finding already covers. */
    if (report->findings->len && (int)world->ranks->len >= world->ranks_expected)
        return NULL;

    struct finding *finding = add_finding(report, creating ? CAUSE_MISSING_AT_INIT : CAUSE_UNKNOWN,
                                          creating ? LIKELY : POSSIBLE, meeting->comm);
    blame_missing(finding, meeting, world);
    struct nw_words who = name_culprits(finding->culprits);
    say_who_waits(finding, meeting);
    if (creating) {
        summarize(finding, "%s never joined the communicator", who.text);
        say(finding->evidence, "No trace shows %s calling init", who.text);
        say(finding->fix,
            "Check that the launcher started %d ranks, and read the log of %s: it "
            "failed or got stuck before NCCL's init.",
            meeting->comm->size, who.text);
    } else {
        summarize(finding, "every traced rank has arrived; the suspect is %s, untraced", who.text);
    }
    say(finding->fix, "If it ran on another host or without LD_PRELOAD, get its trace and report "
                      "on all of them together.");
    if (finding->culprits->len > meeting->waiters->len)
        doubt(finding, POSSIBLE); /* more likely, these are one host's traces of many */
    return finding;
}

void rule_untraced(struct report *report, struct wait_graph *graph)
{
    for_each_roots(report, graph, NODE_UNTRACED, untraced);
}
