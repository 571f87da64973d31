/* The reasons `skipped-call`, `extra-call` and `out-of-data`. */
#include "graph/parting.h"
#include "graph/servers.h"
#include "model/own_code.h"
#include "report/why.h"

static const char *name_step(const struct step *step)
{
    return name_call_from(&step->args, step->innermost);
}

/* "all_reduce at train.py:88" */
static struct nw_words place_step(const struct step *step)
{
    return step->site ? words("%s at %s", name_step(step),
                              name_line(step->site->file, step->site->line).text)
                      : words("%s", name_step(step));
}

/* Two calls that go through one helper differ only in its callers: " by way of train.py:71". */
static struct nw_words tell_apart(const struct step *step, const struct step *other)
{
    const struct frame *own = step->site;
    const struct frame *theirs = other->site;
    for (; own && theirs && own->file == theirs->file && own->line == theirs->line;
         own = own->caller)
        theirs = theirs->caller;
    own = own && theirs && own != step->site ? own_frame_among(own) : NULL;
    return own ? words(" by way of %s", name_line(own->file, own->line).text) : words("%s", "");
}

static struct nw_words name_ways(const GArray *ways)
{
    struct nw_words first = name_statement(&g_array_index(ways, struct scope, 0));
    if (ways->len == 1)
        return first;
    return words("%s or %s", first.text,
                 name_statement(&g_array_index(ways, struct scope, 1)).text);
}

static bool is_an_except(const GArray *ways)
{
    const struct statement *way = g_array_index(ways, struct scope, 0).block;
    return way->keyword == KEYWORD_EXCEPT ||
           (way->keyword >= KEYWORD_CONTINUE && parent_of(way)->keyword == KEYWORD_EXCEPT);
}

static void advise_on_ways(struct finding *finding, const GArray *ways, const char *missed)
{
    say(finding->fix, "Change %s, which can make one rank miss %s. %s", name_ways(ways).text,
        missed,
        is_an_except(ways)
            ? "Let the error end the job, or all_reduce a flag so that every rank skips that step."
            : "If it depends on the rank or its data, all_reduce a flag first, so that every rank "
              "goes the same way.");
}

void say_where_they_parted(struct finding *finding)
{
    const struct parting *parting = finding->parting;
    const struct step *odd = &parting->odd_step;
    const struct step *usual = &parting->usual_step;
    uint64_t later = parting->shown_at - parting->position;
    struct nw_words way = tell_apart(odd, usual);
    /* A mismatch has already given the two calls at which the job stopped. */
    if (!odd->args.call || !usual->args.call ||
        !(later || way.text[0] || finding->cause != CAUSE_CALL_MISMATCH))
        return;
    if (later)
        say_first(finding, "The calls in between were paired wrongly, so their results are wrong");
    say_first(
        finding, "The ranks parted at call #%" PRIu64 "%s: %s called %s%s, while %s called %s%s",
        parting->position, later ? words(", %" PRIu64 " before the job stopped", later).text : "",
        name_members(parting->odd).text, place_step(odd).text, way.text,
        name_members(parting->usual).text, place_step(usual).text, tell_apart(usual, odd).text);
}

/* What the finding said of the old culprits' state stays true, but no longer rules a mismatch out.
 */
void blame_odd_ranks(struct finding *finding)
{
    const struct parting *parting = finding->parting;
    guint blamed = finding->culprits->len;
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    EACH (struct member, member, parting->odd)
        g_ptr_array_add(processes, member->process);
    blame_only(finding, processes);
    if (finding->culprits->len != blamed)
        doubt(finding, LIKELY);
    if (!finding->culprits->len) {
        if (parting->kind == PARTED_ADDING)
            finding->cause = CAUSE_CALL_MISMATCH;
        if (finding->cause != CAUSE_DEADLOCK)
            g_array_set_size(finding->chain, 0);
        blame_members(finding, parting->odd);
        sort_culprits(finding);
    }
    g_ptr_array_set_size(finding->ruled_out, 0);
}

static struct nw_words and_more(uint64_t count)
{
    return count > 1 ? words(" and the next %" PRIu64, count - 1) : words("%s", "");
}

/* DDP reduces gradients from C++, so the innermost Python frame is the one that began the pass. */
static bool reduces_gradients(const struct step *step)
{
    const struct frame *frame = step->innermost;
    return nw_call_action(step->args.call) == NW_ALL_REDUCE && frame &&
           is_in_package(frame->file, "torch") && g_str_has_suffix(frame->function, "backward");
}

static void describe_skip(struct finding *finding, const struct parting *parting)
{
    const struct step *step = &parting->usual_step;
    bool has_ways = parting->ways && parting->ways->len;
    give_reason(finding, "skipped-call", step->site, "skipped %s%s%s", name_step(step),
                in_place(step->site).text, and_more(parting->count).text);
    summarize(finding, "%s %s%s", name_members(parting->odd).text, finding->why.text,
              has_ways && parting->ways->len == 1
                  ? words(", probably through %s", name_ways(parting->ways).text).text
              : reduces_gradients(step) ? ", which sums gradients in the backward pass"
                                        : "");
    if (has_ways)
        advise_on_ways(finding, parting->ways, words("the %s", place_step(step).text).text);
    if (reduces_gradients(step))
        say(finding->fix,
            "DDP makes that call only once every parameter has a gradient. If one rank's forward "
            "pass can leave a layer out, pass `find_unused_parameters=True` to DDP.");
    if (!has_ways)
        say(finding->fix,
            "Make every rank reach the %s. Look before it for an `if`, a `continue` or an `except` "
            "that depends on the rank or its data. To skip a bad batch, all_reduce a flag first, "
            "so "
            "that every rank skips it.",
            place_step(step).text);
}

/* Its forward pass broadcasts the model's buffers, and once the order of its gradients. */
static bool is_in_ddps_forward(const struct step *step)
{
    for (const struct frame *frame = step->innermost; frame && frame != step->site;
         frame = frame->caller)
        if (g_str_has_suffix(frame->file, "/torch/nn/parallel/distributed.py") &&
            strcmp(frame->function, "forward") == 0)
            return true;
    return false;
}

static void advise_on_addition(struct finding *finding, const struct parting *parting)
{
    const struct step *step = &parting->odd_step;
    const struct scope *branch = parting->branch.block ? &parting->branch : NULL;
    bool is_in_callee = branch && branch->frame != step->site;
    if (parting->is_on_helper)
        say(finding->fix,
            "Make the %s on the main thread, on every rank. A thread's calls fall among the main "
            "thread's in another order on each rank, unless it has its own `new_group`.",
            place_step(step).text);
    else if (is_in_ddps_forward(step))
        say(finding->fix,
            "DDP's forward pass is itself a collective. To run the model on one rank alone, call "
            "`model.module(...)` at %s in place of `model(...)`.",
            name_line(step->site->file, step->site->line).text);
    else if (is_in_callee && strcmp(name_step(step), "barrier") == 0)
        say(finding->fix, "Take the %s out of %s, and call it on every rank, after %s.",
            place_step(step).text, step->site->function, name_statement(branch).text);
    else if (!branch && parting->ways && parting->ways->len)
        say(finding->fix,
            "Change %s, which can take the others past the %s. Every rank must make that call.",
            name_ways(parting->ways).text, place_step(step).text);
    else
        say(finding->fix,
            "Move the %s out of %s, so that every rank calls it. Only the printing or saving "
            "belongs there.",
            is_in_callee
                ? words("call at %s", name_line(branch->frame->file, branch->frame->line).text).text
                : place_step(step).text,
            branch ? name_statement(branch).text : "its condition, such as `if rank == 0`");
}

static void describe_addition(struct finding *finding, const struct parting *parting)
{
    const struct step *step = &parting->odd_step;
    const struct scope *branch = parting->branch.block ? &parting->branch : NULL;
    give_reason(finding, "extra-call", step->site, "an extra %s%s%s", name_step(step),
                in_place(step->site).text, and_more(parting->count).text);
    summarize(finding, "%s made %s, %s", name_members(parting->odd).text, finding->why.text,
              parting->is_on_helper ? "from a helper thread"
              : branch              ? words("under %s", name_statement(branch).text).text
                                    : "which the others never made");
    advise_on_addition(finding, parting);
}

/* The job's source files are all that can tell some partings apart. */
static void advise_on_source(struct finding *finding, const struct parting *parting)
{
    const struct frame *site = parting->usual_step.site;
    const struct process *process = ((struct member *)parting->usual->pdata[0])->process;
    if (site && is_traced(process) && !has_source(process, site))
        say(finding->fix,
            "To have the line at fault named, run this report where the job's %s is, unchanged.",
            base_name(site->file));
}

/* Calls from different functions are not one call with other arguments. */
static void describe_different_places(struct finding *finding, const struct parting *parting)
{
    const struct step *odd = &parting->odd_step;
    const struct step *usual = &parting->usual_step;
    if (!odd->site || !usual->site || odd->site->function == usual->site->function ||
        !is_traced(((struct member *)parting->odd->pdata[0])->view) ||
        is_server(((struct member *)parting->odd->pdata[0])->process->job))
        return;
    summarize(finding, "%s called %s, while %s called %s", name_members(parting->odd).text,
              place_step(odd).text, name_members(parting->usual).text, place_step(usual).text);
    g_ptr_array_set_size(finding->fix, 0);
    say(finding->fix, "Make every rank make the same calls in the same order. Look between those "
                      "lines for an `if`, a `continue` or an `except` that only some ranks take, "
                      "and for a loop that ends sooner on some.");
}

/* Neither side has a call too many, so there is no reason to give. */
static void describe_branch(struct finding *finding, const struct parting *parting)
{
    if (finding->cause != CAUSE_CALL_MISMATCH || !parting->odd_step.args.call)
        return;
    if (!parting->branch.block) {
        describe_different_places(finding, parting);
        return;
    }
    g_ptr_array_insert(
        finding->fix, 0,
        g_strdup_printf("Change %s, which %s took and %s did not. Every branch must make the same "
                        "calls, with the same sizes and types.",
                        name_statement(&parting->branch).text, name_members(parting->odd).text,
                        name_members(parting->usual).text));
}

static void advise_on_uneven_data(struct finding *finding, const struct parting *parting,
                                  const char *opening)
{
    say(finding->fix, "%s every rank the same number of batches: %s.", opening,
        parting->group->kind == GROUP_MPI ? "agree on that number first, with an allreduce"
        : parting->position
            ? "use a `DistributedSampler`, or with DDP put the loop under `with model.join():`"
            : "broadcast that number from the stage that reads the data");
}

/* A rank that skips a whole step makes the same calls as one that has less data, so only the source
 * can tell which it did. A pipeline's loop has an `if` for each stage, which shows nothing. */
static bool has_taken(const struct parting *parting, const struct scope *way)
{
    const struct statement *block = way->block;
    /* A `continue` after the call that is missing skips only part of a step. */
    bool comes_later = block->keyword == KEYWORD_CONTINUE && block->line > way->frame->line;
    return parting->position && !comes_later &&
           (parting->has_equal_rounds || parting->is_sampled || depends_on_rank(block));
}

static void summarize_way_out(struct finding *finding, const struct parting *parting,
                              const struct scope *way, const char *loop)
{
    const struct step *step = &parting->usual_step;
    bool skips = parting->ways->len;
    struct nw_words who = name_members(parting->odd);
    const char *what = skips && is_an_except(parting->ways) ? "caught an error and skipped a step"
                       : skips                              ? "skipped a step"
                       : way->block->keyword == KEYWORD_EXCEPT ? "caught an error and stopped"
                                                               : "stopped early";
    if (!has_taken(parting, way)) {
        summarize(finding,
                  "%s left the loop at %s before the others: it %s through %s, or had less data",
                  who.text, loop, what, name_statement(way).text);
        return;
    }
    give_reason(finding, "skipped-call", step->site, "skipped %s%s", name_step(step),
                in_place(step->site).text);
    summarize(finding, "%s %s: it probably %s through %s", who.text, finding->why.text, what,
              name_statement(way).text);
    say_first(finding, "%s left the loop at %s before the others", who.text, loop);
}

/* False where it may have had less data or have taken a way out. The advice then names both. */
static bool describe_left_loop(struct finding *finding, const struct parting *parting)
{
    const struct scope *named = parting->early_end.block ? &parting->loop : &parting->data_loop;
    struct frame header = *named->frame;
    header.line = named->block->line;
    struct nw_words who = name_members(parting->odd);
    struct nw_words loop = name_line(header.file, header.line);
    if (!parting->ways->len && !parting->early_end.block) {
        give_reason(finding, "out-of-data", &header, "ran out of data%s", in_place(&header).text);
        summarize(finding, "%s %s, before the others did", who.text, finding->why.text);
        say(finding->evidence,
            "The loop at %s has no `break`, `continue` or `except` that could skip the %s",
            loop.text, place_step(&parting->usual_step).text);
        advise_on_uneven_data(finding, parting, "Give");
        return true;
    }
    g_ptr_array_set_size(finding->fix, 0);
    summarize_way_out(finding, parting,
                      parting->ways->len ? &g_array_index(parting->ways, struct scope, 0)
                                         : &parting->early_end,
                      loop.text);
    bool is_pipeline = !parting->position;
    if (is_pipeline) /* whose loop has an `if` for each stage, so the data is more likely */
        advise_on_uneven_data(finding, parting, "Give");
    if (parting->ways->len)
        advise_on_ways(finding, parting->ways,
                       is_pipeline ? "a send or a receive"
                                   : words("the %s", place_step(&parting->usual_step).text).text);
    if (parting->early_end.block)
        say(finding->fix, "Change %s, which can end the loop early on one rank. %s",
            name_statement(&parting->early_end).text,
            parting->early_end.block->keyword == KEYWORD_EXCEPT
                ? "Let the error end the job."
                : "Before it, all_reduce a flag, so that all ranks stop together.");
    if (!is_pipeline && !parting->has_equal_rounds && !parting->is_sampled)
        advise_on_uneven_data(finding, parting, "If it had less data, give");
    return finding->why.kind != NULL;
}

static bool is_in_finalize(const struct process *process)
{
    if (process)
        EACH (struct wait, wait, process->waits)
            if (wait->call.call == NW_ID_MPI_Finalize)
                return true;
    return false;
}

/* mpi4py calls it at exit, also after an uncaught error, of which Python has by then kept no sign.
 */
bool explain_early_finalize(struct finding *finding, const struct graph *graph)
{
    g_autoptr(GPtrArray) finished = g_ptr_array_new();
    if (finding->cause != CAUSE_DEADLOCK && finding->cause != CAUSE_CALL_MISMATCH)
        return false;
    EACH_ENTRY (const struct culprit, culprit, finding->culprits)
        if (is_in_finalize(culprit->process))
            g_ptr_array_add(finished, (void *)culprit->process);
    if (!finished->len)
        return false;
    const struct thread *thread = leading_thread(snapshot_at(finished->pdata[0], graph->as_of));
    const struct parting *parting = finding->parting;
    bool is_at_exit = thread && has_script_ended(thread->stack);
    if (!is_at_exit && parting && parting->kind)
        return false;
    blame_only(finding, finished);
    summarize(finding, "%s went on to MPI_Finalize while the others needed %s",
              name_processes(finished).text, plural(finished->len, "it", "them"));
    g_ptr_array_set_size(finding->fix, 0);
    if (is_at_exit)
        say(finding->fix, "Look for a traceback at the end of its log. To have an error end every "
                          "rank, start the script as `python -m mpi4py SCRIPT`.");
    if (parting && parting->early_end.block)
        say(finding->fix, "If there is none, change %s, which can end the loop early on one rank.",
            name_statement(&parting->early_end).text);
    else
        say(finding->fix, "Look for a loop that ends sooner on this rank, or an early return.");
    return true;
}

/* Just the ranks of a smaller group made the call, so it may have been meant for that group. */
static void advise_on_subgroup(struct finding *finding, const struct parting *parting)
{
    bool is_extra = parting->kind == PARTED_ADDING;
    const GPtrArray *callers = is_extra ? parting->odd : parting->usual;
    const struct step *step = is_extra ? &parting->odd_step : &parting->usual_step;
    const struct member *first = callers->pdata[0];
    if (callers->len < 2 || first->kind == GROUP_MPI || !step->site || parting->is_on_helper ||
        parting->was_made_before)
        return;
    EACH (struct member, own, first->process->members) {
        bool fits = own->group && own->size == (int)callers->len;
        for (guint i = 0; fits && i < callers->len; i++)
            fits = rank_member(((struct member *)callers->pdata[i])->rank, own->group) != NULL;
        if (!fits)
            continue;
        say(finding->fix, "If the %s is meant only for %s, pass it their group as `group=`.",
            place_step(step).text, name_members(callers).text);
        return;
    }
}

bool explain_parting(struct finding *finding)
{
    const struct parting *parting = finding->parting;
    const struct member *odd = parting->odd->pdata[0];
    const struct member *usual = parting->usual->pdata[0];
    /* A rank that failed has a reason of its own, which its log gives. */
    bool has_failed = finding->cause == CAUSE_RANK_EXITED && !exited_cleanly(odd->process) &&
                      !exited_cleanly(usual->process);
    /* A server's code is the same on each rank, so only an exception makes a worker skip calls. */
    bool has_left_a_step = finding->cause == CAUSE_CALL_MISMATCH &&
                           parting->kind == PARTED_SKIPPING && is_server(odd->process->job);
    if (has_failed || has_left_a_step)
        return false;
    if (!parting->kind) {
        describe_branch(finding, parting);
        if (finding->cause != CAUSE_RANK_ABSENT)
            advise_on_source(finding, parting);
        return false;
    }
    blame_odd_ranks(finding);
    say_where_they_parted(finding);
    if (parting->kind == PARTED_LEAVING_LOOP)
        return describe_left_loop(finding, parting);
    (parting->kind == PARTED_SKIPPING ? describe_skip : describe_addition)(finding, parting);
    advise_on_subgroup(finding, parting);
    return true;
}
