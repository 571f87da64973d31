#include "graph/parting.h"

#include "model/own_code.h"
#include "model/prefetch.h"

/* The ranks fall into two sides, and the first member of each speaks for it. */
struct sides_compared {
    const struct graph *graph;
    GPtrArray *members[2];
    struct trail trails[2];
    uint64_t stop;   /* the first position at which the calls differ, or one side has none */
    bool is_crossed; /* the second side waits for the first, in a collective of another group */
};

static uint64_t issued_by(const struct member *member)
{
    return member_sequence(member, NW_SEQUENCE_COLLECTIVE, 0)->issued;
}

static bool take_sides_of_mismatch(struct sides_compared *sides, const struct group *group)
{
    EACH (struct node, node, sides->graph->of_kind[NODE_MISMATCH]) {
        const GPtrArray *all = node->mismatch->sides;
        if (node->group != group ||
            ((struct side *)all->pdata[0])->sequence->kind != NW_SEQUENCE_COLLECTIVE)
            continue;
        for (guint i = 0; i < 2; i++)
            g_ptr_array_extend(sides->members[i], ((struct side *)all->pdata[i])->members, NULL,
                               NULL);
        sides->stop = node->mismatch->where.differs;
        return true;
    }
    return false;
}

/* The ranks that are furthest behind come second. */
static void take_sides_by_count(struct sides_compared *sides, const struct group *group)
{
    uint64_t fewest = UINT64_MAX;
    EACH_PREFETCHED (struct member, member, group->members, prefetch_counts)
        fewest = MIN(fewest, issued_by(member));
    EACH_PREFETCHED (struct member, member, group->members, prefetch_counts)
        g_ptr_array_add(sides->members[issued_by(member) == fewest], member);
    sides->stop = fewest + 1;
}

static const struct process *process_of(const struct sides_compared *sides, int side)
{
    return sides->trails[side].member->process;
}

const struct frame *own_place(const struct graph *graph, const struct process *process)
{
    const struct thread *thread = leading_thread(snapshot_at(process, graph->as_of));
    return thread ? own_python_frame(thread->stack) : NULL;
}

static const struct frame *place_now(const struct sides_compared *sides, int side)
{
    return own_place(sides->graph, process_of(sides, side));
}

static bool has_left_its_script(const struct graph *graph, const struct process *process)
{
    const struct thread *thread = leading_thread(snapshot_at(process, graph->as_of));
    return exited_cleanly(process) ||
           (thread && !thread->exception && has_script_ended(thread->stack));
}

static bool has_finished(const struct sides_compared *sides, int side)
{
    const struct member *member = sides->trails[side].member;
    return has_left_its_script(sides->graph, member->process) || member->teardown_ns;
}

static const struct frame *outermost(const struct frame *frame)
{
    while (frame && frame->caller)
        frame = frame->caller;
    return frame;
}

static bool is_on_helper_thread(const struct frame *site)
{
    const struct frame *first = outermost(site);
    return first && g_strcmp0(first->function, "_bootstrap") == 0 &&
           g_str_has_suffix(first->file, "/threading.py");
}

static GArray *scopes_at(const struct sides_compared *sides, int side, uint64_t position)
{
    const struct step *step = trail_step(&sides->trails[side], position);
    return step ? scopes_of(process_of(sides, side), step->site) : NULL;
}

/* The innermost branch that holds one place and not the other. `other` may be NULL. */
static const struct scope *branch_apart(const GArray *scopes, const GArray *other, bool counts_try)
{
    EACH_ENTRY (const struct scope, scope, scopes) {
        const struct statement *block = scope->block;
        if (other && has_scope(other, scope))
            break;
        if (block->keyword == KEYWORD_IF || block->keyword == KEYWORD_EXCEPT ||
            (counts_try && block->catches))
            return scope;
    }
    return NULL;
}

/* Whether only this side's call is under a condition. It can then not be the other side's call,
 * made from another line. */
static bool is_the_conditional_one(const struct sides_compared *sides, int side, uint64_t position)
{
    g_autoptr(GArray) own = scopes_at(sides, side, position);
    g_autoptr(GArray) other = scopes_at(sides, !side, position);
    const struct step *others_step = trail_step(&sides->trails[!side], position);
    if (own && !others_step->site) { /* it comes from a backward pass; take the call before it */
        g_autoptr(GArray) waiting = scopes_of(process_of(sides, !side), place_now(sides, !side));
        return waiting && branch_apart(own, waiting, false);
    }
    const struct scope *branch = own && other ? branch_apart(own, other, false) : NULL;
    /* A branch that ends in a jump takes the place of what follows it. */
    return branch && !way_out(branch->block) && !branch_apart(other, own, true);
}

static struct step step_or_none(const struct sides_compared *sides, int side, uint64_t position)
{
    const struct step *step = trail_step(&sides->trails[side], position);
    return step ? *step : (struct step){0};
}

/* Of several conditions around an extra call, the one that names a rank is the likeliest. */
static void prefer_test_of_rank(struct parting *parting)
{
    if (parting->branch.block && parting->branch.block->tests_rank)
        return;
    EACH_ENTRY (const struct scope, way, parting->ways) {
        struct scope found = *way;
        if (!depends_on_rank(found.block))
            continue;
        parting->branch = found.block->keyword == KEYWORD_IF ? found : (struct scope){0};
        g_array_set_size(parting->ways, 0);
        g_array_append_val(parting->ways, found);
        return;
    }
}

/* Compares the usual step's place with where the odd side turned up. */
static void read_source(struct parting *parting, const struct sides_compared *sides, int odd)
{
    const struct frame *here =
        parting->odd_step.args.call ? parting->odd_step.site : place_now(sides, odd);
    g_autoptr(GArray) own = scopes_of(process_of(sides, odd), here);
    g_autoptr(GArray) usual = scopes_at(sides, !odd, parting->position);
    const struct scope *branch = own ? branch_apart(own, usual, false) : NULL;
    if (branch)
        parting->branch = *branch;
    if (parting->kind == PARTED_ADDING && usual)
        parting->ways = ways_past(process_of(sides, odd), parting->odd_step.site, usual);
    else if (own && parting->kind != PARTED_ADDING)
        parting->ways = ways_past(process_of(sides, !odd), parting->usual_step.site, own);
    if (parting->kind == PARTED_ADDING && parting->ways)
        prefer_test_of_rank(parting);
}

static struct parting *parting_new(const struct sides_compared *sides, enum parting_kind kind,
                                   int odd, uint64_t position)
{
    struct parting *parting =
        NEW(struct parting, kind, sides->trails[0].member->group, position, 1, sides->stop,
            g_ptr_array_ref(sides->members[odd]), g_ptr_array_ref(sides->members[!odd]),
            .odd_step = step_or_none(sides, odd, position),
            .usual_step = step_or_none(sides, !odd, position),
            .odd_before = step_or_none(sides, odd, position - 1),
            .usual_before = step_or_none(sides, !odd, position - 1));
    if (kind != PARTED_LEAVING_LOOP)
        read_source(parting, sides, odd);
    return parting;
}

/* One side has calls that the other lacks. The smaller side is the odd one. Between equals, a call
 * that both used to make was skipped, and any other was added. */
static struct parting *blame_surplus(const struct sides_compared *sides, int surplus,
                                     uint64_t position, uint64_t count)
{
    int order = ORDER(sides->members[surplus]->len, sides->members[!surplus]->len);
    const struct step *step = trail_step(&sides->trails[surplus], position);
    bool was_made_before = has_made_before(&sides->trails[!surplus], step, position);
    bool was_skipped = order ? order > 0 : was_made_before;
    struct parting *parting = was_skipped ? parting_new(sides, PARTED_SKIPPING, !surplus, position)
                                          : parting_new(sides, PARTED_ADDING, surplus, position);
    parting->count = count;
    parting->was_made_before = was_made_before;
    return parting;
}

/* Whether this side made its usual next call, and the other one that usually comes later. */
static bool other_has_jumped_ahead(const struct sides_compared *sides, int side, uint64_t position)
{
    const struct trail *other = &sides->trails[!side];
    return is_usual_successor(&sides->trails[side], position) &&
           !is_usual_successor(other, position) &&
           has_made_before(&sides->trails[side], trail_step(other, position), position);
}

/* Where the calls after the odd one agree as they stand, it may just have replaced the others'
 * call. Dumps show that, since PyTorch goes on enqueuing behind a call that hangs. */
static bool falls_back_in_step(const struct sides_compared *sides)
{
    const struct step *first = trail_step(&sides->trails[0], sides->stop + 1);
    const struct step *second = trail_step(&sides->trails[1], sides->stop + 1);
    return !is_traced(sides->trails[0].member->view) && first && second &&
           first->site == second->site && nw_call_hash(&first->args) == nw_call_hash(&second->args);
}

static struct shift sound_shift(const struct sides_compared *sides, int surplus)
{
    const struct trail *shorter = &sides->trails[!surplus];
    /* A side that has stopped calling can only be the one that lacks calls. */
    if (!trail_step(&sides->trails[surplus], sides->stop))
        return (struct shift){0};
    struct shift shift = find_shift(&sides->trails[surplus], shorter, sides->stop);
    bool is_doubtful = shift.position &&
                       (shift.also_agrees_unshifted || falls_back_in_step(sides)) &&
                       !is_the_conditional_one(sides, surplus, shift.position);
    return is_doubtful ? (struct shift){0} : shift;
}

static struct parting *explain_by_shift(const struct sides_compared *sides)
{
    struct shift shifts[2] = {sound_shift(sides, 0), sound_shift(sides, 1)};
    int surplus =
        !shifts[0].position || (shifts[1].position && shifts[1].position < shifts[0].position);
    uint64_t position = shifts[surplus].position;
    if (!position)
        return NULL;
    /* In a loop, skipping some of a step's calls looks like adding the rest of them. */
    if (shifts[0].position == shifts[1].position) {
        if (other_has_jumped_ahead(sides, 0, position) !=
            other_has_jumped_ahead(sides, 1, position))
            surplus = other_has_jumped_ahead(sides, 1, position);
        else if (shifts[0].count != shifts[1].count)
            surplus = shifts[1].count < shifts[0].count;
        else
            return NULL;
    }
    return blame_surplus(sides, surplus, position, shifts[surplus].count);
}

/* `scopes` are those of a place in the loop. */
static struct scope find_early_end(const GArray *scopes, const struct scope *loop)
{
    const struct statement *block = loop->block;
    const struct statement *end = find_jump(block, KEYWORD_BREAK);
    end = end ? end : find_jump(block, KEYWORD_RETURN);
    if (end || (block->keyword == KEYWORD_WHILE && !block->follows_data))
        return (struct scope){loop->frame, end ? end : block};
    EACH_ENTRY (const struct scope, scope, scopes)
        if (scope > loop && swallowing_except(scope->block))
            return (struct scope){scope->frame, swallowing_except(scope->block)};
    return (struct scope){0};
}

void add_way_in_loop(struct parting *parting, enum keyword keyword)
{
    const struct statement *way = find_jump(parting->loop.block, keyword);
    if (way && !parting->ways->len)
        APPEND(parting->ways, struct scope, parting->loop.frame, way);
}

void find_ways_out(struct parting *parting, const GArray *scopes, const struct scope *loop,
                   const struct frame *site)
{
    g_autoptr(GArray) kept = g_array_append_vals(new_array(struct scope), loop, 1);
    GArray *ways = ways_past(((struct member *)parting->usual->pdata[0])->process, site, kept);
    parting->loop = parting->data_loop = *loop;
    EACH_ENTRY (const struct scope, inner, scopes)
        if (loop->block->counts_epochs && inner < loop && is_loop(inner->block))
            parting->data_loop = *inner;
    parting->is_sampled = follows_a_sampler(((struct member *)parting->usual->pdata[0])->process,
                                            parting->data_loop.frame);
    parting->has_equal_rounds = true;
    EACH_ENTRY (const struct scope, inner, scopes)
        if (inner <= loop && is_loop(inner->block))
            parting->has_equal_rounds &= inner->block->has_equal_rounds;
    parting->early_end = find_early_end(scopes, loop);
    parting->ways = ways ? ways : new_array(struct scope);
}

/* Whether any of the trail's calls may have come from the loop, after this statement in it. */
static bool has_call_after(const struct trail *trail, const struct scope *loop,
                           const struct statement *statement)
{
    unsigned last_line = loop->block[loop->block->body_length].line;
    bool ends_the_loop = statement == loop->block + loop->block->body_length;
    EACH_ENTRY (const struct step, step, trail->steps) {
        if (!step->site && !ends_the_loop)
            return true;
        for (const struct frame *frame = step->site; frame; frame = frame->caller)
            if (frame->file == loop->frame->file && frame->line > statement->line &&
                frame->line <= last_line)
                return true;
    }
    return false;
}

bool is_clean_up(const struct frame *site, const GArray *scopes)
{
    for (const struct frame *frame = site; frame; frame = frame->caller)
        if (g_strcmp0(frame->function, "__exit__") == 0)
            return true;
    EACH_ENTRY (const struct scope, scope, scopes)
        if (scope->block->keyword == KEYWORD_FINALLY)
            return true;
    return false;
}

/* Whether the other side may have jumped past this side's call, which it has never made. */
static bool may_have_been_passed(const struct sides_compared *sides, int side, const GArray *theirs)
{
    const struct step *own = trail_step(&sides->trails[side], sides->stop);
    if (own && has_made_before(&sides->trails[!side], own, sides->stop))
        return false;
    g_autoptr(GArray) ways =
        ways_past(process_of(sides, side), own ? own->site : place_now(sides, side), theirs);
    if (ways)
        EACH_ENTRY (const struct scope, way, ways)
            if (way->block->keyword == KEYWORD_RETURN || depends_on_rank(way->block))
                return true;
    return false;
}

/* The other side is still in a loop that this side was in, and this side is past it. */
static struct parting *explain_by_loop(const struct sides_compared *sides, int side)
{
    const struct step *own = trail_step(&sides->trails[side], sides->stop);
    const struct step *others = trail_step(&sides->trails[!side], sides->stop);
    const struct step *before = trail_step(&sides->trails[side], sides->stop - 1);
    const struct frame *here = own ? own->site : place_now(sides, side);
    bool has_exited = (!own || (own->args.call == NW_ID_MPI_Finalize && !here)) &&
                      has_left_its_script(sides->graph, process_of(sides, side));
    if (!others || !before || !has_made_before(&sides->trails[side], others, sides->stop))
        return NULL;
    const struct frame *there = others->site;
    g_autoptr(GArray) theirs = scopes_of(process_of(sides, !side), there);
    if (!theirs) { /* a call from a deep stack has no whole site */
        there = place_now(sides, !side);
        theirs = scopes_of(process_of(sides, !side), there);
    }
    g_autoptr(GArray) earlier = scopes_at(sides, side, sides->stop - 1);
    g_autoptr(GArray) now =
        has_exited ? new_array(struct scope) : scopes_of(process_of(sides, side), here);
    /* A call from another thread says nothing of where the loop's thread is. */
    if (!theirs || !now || (own && here && is_on_helper_thread(here) != is_on_helper_thread(there)))
        return NULL;
    /* Only a snapshot can show that no exception took it there. */
    if (own && !has_exited && is_clean_up(own->innermost, now) && !place_now(sides, side))
        return NULL;
    const struct scope *left = NULL;
    bool shares_a_loop = false;
    EACH_ENTRY (const struct scope, scope, theirs) {
        if (is_loop(scope->block) && has_scope(now, scope))
            shares_a_loop = true;
        else if (is_loop(scope->block) && (!earlier || has_scope(earlier, scope)))
            left = scope;
    }
    /* In an outer loop, the others may have gone round and entered the inner one anew, unless that
     * would have taken them through this side's call. */
    if (!left ||
        (shares_a_loop && (!(own || sides->is_crossed) || branch_apart(now, theirs, false) ||
                           may_have_been_passed(sides, side, theirs))))
        return NULL;
    struct parting *parting = parting_new(sides, PARTED_LEAVING_LOOP, side, sides->stop);
    find_ways_out(parting, theirs, left, there);
    if (find_jump(left->block, KEYWORD_CONTINUE) &&
        has_call_after(&sides->trails[!side], left, find_jump(left->block, KEYWORD_CONTINUE)))
        add_way_in_loop(parting, KEYWORD_CONTINUE);
    return parting;
}

/* Whether only this side's call can be missed, through a `return` or a `continue` before it. */
static bool follows_a_jump(const struct sides_compared *sides, int side)
{
    const struct frame *site = trail_step(&sides->trails[side], sides->stop)->site;
    const struct frame *others_site = trail_step(&sides->trails[!side], sides->stop)->site;
    g_autoptr(GArray) own = scopes_at(sides, side, sides->stop);
    g_autoptr(GArray) other = scopes_at(sides, !side, sides->stop);
    if (!own || !other)
        return false;
    g_autoptr(GArray) ways = ways_past(process_of(sides, side), site, other);
    g_autoptr(GArray) others_ways = ways_past(process_of(sides, !side), others_site, own);
    const struct statement *way = ways->len ? g_array_index(ways, struct scope, 0).block : NULL;
    return way && (way->keyword == KEYWORD_RETURN || way->keyword == KEYWORD_CONTINUE) &&
           (!others_ways->len || depends_on_rank(way));
}

/* Only this side's call came from a helper thread, whose calls fall anywhere among the rest. */
static bool is_a_helpers_call(const struct sides_compared *sides, int side)
{
    const struct step *own = trail_step(&sides->trails[side], sides->stop);
    const struct step *other = trail_step(&sides->trails[!side], sides->stop);
    return is_on_helper_thread(own->site) && other->site && !is_on_helper_thread(other->site);
}

static struct parting *explain_different_calls(const struct sides_compared *sides)
{
    uint64_t stop = sides->stop;
    if (trail_step(&sides->trails[0], stop)->site == trail_step(&sides->trails[1], stop)->site)
        return NULL;
    for (int side = 0; side < 2; side++) {
        if (!is_a_helpers_call(sides, side))
            continue;
        struct parting *parting = parting_new(sides, PARTED_ADDING, side, stop);
        parting->is_on_helper = true;
        return parting;
    }
    for (int side = 0; side < 2; side++)
        if (is_the_conditional_one(sides, side, stop))
            return blame_surplus(sides, side, stop, 1);
    for (int side = 0; side < 2; side++)
        if (other_has_jumped_ahead(sides, side, stop))
            return blame_surplus(sides, side, stop, 1);
    for (int side = 0; side < 2; side++)
        if (follows_a_jump(sides, side))
            return blame_surplus(sides, side, stop, 1);
    return NULL;
}

/* The second side has finished without the first one's call, which is under a condition. */
static struct parting *explain_unanswered_call(const struct sides_compared *sides)
{
    g_autoptr(GArray) own = scopes_at(sides, 0, sides->stop);
    g_autoptr(GArray) before = scopes_at(sides, 0, sides->stop - 1);
    bool is_conditional = own && branch_apart(own, before, false);
    return is_conditional && has_finished(sides, 1) ? blame_surplus(sides, 0, sides->stop, 1)
                                                    : NULL;
}

static bool has_call_like(const struct trail *trail, const struct step *like)
{
    EACH_ENTRY (const struct step, step, trail->steps)
        if (nw_call_hash(&step->args) == nw_call_hash(&like->args))
            return true;
    return false;
}

static guint count_calls_from(const struct process *process, const struct frame *site)
{
    guint count = 0;
    EACH_ENTRY (const struct call, call, process_log(process)->calls)
        count += call->site == site;
    return count;
}

/* The first side's call is under a condition, and the second waits in a call that nobody can miss.
 * So the second has gone past the first one's call, or will make it out of order. */
static struct parting *explain_crossed_call(const struct sides_compared *sides)
{
    const struct step *step = trail_step(&sides->trails[0], sides->stop);
    const struct frame *there = place_now(sides, 1);
    g_autoptr(GArray) own = scopes_at(sides, 0, sides->stop);
    g_autoptr(GArray) now = scopes_of(process_of(sides, 1), there);
    if (!own || !now || !branch_apart(own, now, false))
        return NULL;
    g_autoptr(GArray) ways = ways_past(process_of(sides, 1), there, own);
    if (ways->len)
        return NULL;
    int order = ORDER(sides->members[0]->len, sides->members[1]->len);
    if (has_made_before(&sides->trails[1], step, sides->stop))
        return order >= 0 ? parting_new(sides, PARTED_SKIPPING, 1, sides->stop) : NULL;
    /* Only the second side's earlier steps show that it has no such call of its own to come. */
    bool is_extra = order <= 0 && !has_call_like(&sides->trails[1], step) &&
                    count_calls_from(process_of(sides, 1), there) > 1;
    return is_extra ? parting_new(sides, PARTED_ADDING, 0, sides->stop) : NULL;
}

/* A rank that is stuck in the middle of a step has a reason of its own, whatever came earlier. */
static bool has_run_to_its_end(const struct sides_compared *sides)
{
    if (trail_step(&sides->trails[1], sides->stop) || has_finished(sides, 1))
        return true;
    g_autoptr(GArray) now = scopes_of(process_of(sides, 1), place_now(sides, 1));
    if (!now)
        return false;
    EACH_ENTRY (const struct scope, scope, now)
        if (is_loop(scope->block)) {
            g_autoptr(GArray) before = scopes_at(sides, 1, sides->stop - 1);
            if (!before || has_scope(before, scope))
                return false;
        }
    return true;
}

static struct parting *explain(const struct sides_compared *sides)
{
    if (sides->is_crossed) {
        struct parting *parting = explain_by_loop(sides, 1);
        return parting ? parting : explain_crossed_call(sides);
    }
    bool both_called = trail_step(&sides->trails[1], sides->stop) != NULL;
    struct parting *parting = has_run_to_its_end(sides) ? explain_by_shift(sides) : NULL;
    for (int side = 1; !parting && side >= 0; side--)
        parting = explain_by_loop(sides, side);
    if (!parting)
        parting = both_called ? explain_different_calls(sides) : explain_unanswered_call(sides);
    return parting ? parting : parting_new(sides, PARTED_UNEXPLAINED, 1, sides->stop);
}

static bool may_have_sites(const GPtrArray *members)
{
    const struct member *first = members->len ? members->pdata[0] : NULL;
    return first &&
           (!is_traced(first->view) || first->view->has_call_sites || first->kind == GROUP_MPI);
}

/* MPI's calls have no sites. But they block, so a rank's stack shows where it made its last. */
static void place_last_step(const struct graph *graph, struct trail *trail)
{
    const struct member *member = trail->member;
    if (member->kind != GROUP_MPI || !trail->steps->len ||
        !member_wait(member, WAIT_IN_CALL)->since_ns)
        return;
    struct step *last = &g_array_index(trail->steps, struct step, trail->steps->len - 1);
    last->site = own_place(graph, member->process);
    last->is_placed_by_stack = true;
}

/* A rank may get past MPI's call without its peers. One that has not can speak for its side. */
static const struct member *speaker_of(const GPtrArray *members, uint64_t stop)
{
    EACH (struct member, member, members)
        if (member->kind != GROUP_MPI || issued_by(member) <= stop)
            return member;
    return members->pdata[0];
}

/* Without them, a skipped call can't be told from one with other arguments. */
static bool has_sites(const struct trail *trail)
{
    EACH_ENTRY (const struct step, step, trail->steps)
        if (step->site)
            return true;
    return trail->member->view->has_call_sites;
}

static struct parting *compare_sides(struct sides_compared *sides)
{
    struct parting *parting = NULL;
    if (may_have_sites(sides->members[0]) && may_have_sites(sides->members[1])) {
        read_trails(speaker_of(sides->members[0], sides->stop),
                    speaker_of(sides->members[1], sides->stop), sides->trails);
        for (int side = 0; side < 2; side++)
            place_last_step(sides->graph, &sides->trails[side]);
        const struct step *first = trail_step(&sides->trails[0], sides->stop);
        if (first && first->args.call && has_sites(&sides->trails[0]))
            parting = explain(sides);
        free_trails(sides->trails);
    }
    return parting;
}

struct parting *find_parting(const struct graph *graph, const struct group *group)
{
    struct sides_compared sides = {graph, .members = {g_ptr_array_new(), g_ptr_array_new()}};
    if (!take_sides_of_mismatch(&sides, group))
        take_sides_by_count(&sides, group);
    struct parting *parting = compare_sides(&sides);
    FREE_LISTS(sides.members[0], sides.members[1]);
    return parting;
}

struct parting *find_crossed_parting(const struct graph *graph, const struct member *awaited)
{
    struct sides_compared sides = {graph, .members = {g_ptr_array_new(), g_ptr_array_new()},
                                   .is_crossed = true};
    const struct frame *place = own_place(graph, awaited->process);
    take_sides_by_count(&sides, awaited->group);
    EACH (struct member, member, sides.members[1])
        place = own_place(graph, member->process) == place ? place : NULL;
    struct parting *parting = place ? compare_sides(&sides) : NULL;
    FREE_LISTS(sides.members[0], sides.members[1]);
    return parting;
}

void parting_free(struct parting *parting)
{
    if (!parting)
        return;
    if (parting->ways)
        g_array_unref(parting->ways);
    FREE_LISTS(parting->odd, parting->usual);
    g_free(parting);
}
