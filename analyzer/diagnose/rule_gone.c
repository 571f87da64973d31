/* rank-exited, and ranks that fell silent. */
#include "diagnose/rules.h"

void describe_departure(struct finding *finding, const struct process *process, int64_t failed_at)
{
    struct nw_words who = name_culprits(finding->culprits);
    struct nw_words earlier = nw_duration((uint64_t)MAX(failed_at - process_last_seen(process), 0));
    doubt(finding, process->clock_aligned ? LIKELY : POSSIBLE);
    if (process->info.ending == NW_ENDING_EXIT) {
        finding->cause = CAUSE_RANK_EXITED;
        summarize(finding, "%s exited with status %d while the others needed it", who.text,
                  process->info.exit_status);
        say(finding->fix,
            process->info.exit_status
                ? "Read the end of its log: its error is the cause, and its peers' follow."
                : "Look for a loop that ends sooner on this rank, as with uneven data.");
        return;
    }
    finding->cause = CAUSE_UNKNOWN;
    summarize(finding, "%s fell silent: killed, frozen, or its trace is an old copy", who.text);
    say(finding->evidence, "Its trace stops %s before its peers failed, with no exit",
        earlier.text);
    say(finding->fix,
        "On %s, check the process with `ps -o stat,wchan -p %u`, and look for a memory "
        "kill or a GPU fault with `dmesg -T | tail`",
        process->info.host, process->info.pid);
}

static struct finding *gone(struct report *report, const struct wait_graph *graph,
                            const struct roots *roots)
{
    const struct rank *first = roots->ranks->pdata[0];
    const struct member *member = rank_member(first, roots->meeting->comm);
    bool did_its_part = member && roots->meeting->need &&
                        answering_lane(roots->meeting, member)->completed >= roots->meeting->need;
    struct finding *finding = did_its_part ? NULL : blame_extra_call(report, roots);
    if (finding)
        return finding;
    finding = blame_roots(report, graph, roots, CAUSE_UNKNOWN);
    describe_departure(finding, first->process, judged_at(graph, roots->meeting));
    if (did_its_part && exited_cleanly(first->process)) {
        say(finding->evidence, "It finished its own part of that call, and left without "
                               "destroying the communicator, perhaps with data still unsent");
        doubt(finding, POSSIBLE); /* a transport that lost the data looks the same */
        g_ptr_array_set_size(finding->fix, 0);
        say(finding->fix, "Call ncclCommDestroy (PyTorch: destroy_process_group) before exiting.");
        say(finding->fix, "If it still hangs then, the data was lost on the way: check the links.");
    }
    return finding;
}

void rule_rank_gone(struct report *report, struct wait_graph *graph)
{
    for_each_roots(report, graph, NODE_GONE, gone);
}
