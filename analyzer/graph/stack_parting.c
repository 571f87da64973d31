#include "graph/stack_parting.h"

/* Whether a thread with these scopes has come through the loop, which is one of `around`. */
static bool is_past(const struct process *process, const struct frame *place, const GArray *scopes,
                    const struct scope *loop, const GArray *around)
{
    EACH_ENTRY (const struct scope, outer, around)
        if (outer > loop && !has_scope(scopes, outer) && outer->block->keyword == KEYWORD_IF)
            return false;
    for (const struct frame *frame = place; frame; frame = frame->caller)
        if (frame->caller == loop->frame->caller && frame->file == loop->frame->file &&
            frame->function == loop->frame->function)
            return frame->line > loop->block[loop->block->body_length].line &&
                   !has_scope(scopes, loop);
    /* The loop's function has returned, and one of its callers has gone on. */
    for (const struct frame *caller = loop->frame->caller;
         caller && !is_at_a_choice(process, caller); caller = caller->caller)
        for (const struct frame *frame = place; frame; frame = frame->caller)
            if (frame->caller == caller->caller && frame->function == caller->function)
                return frame->line > caller->line;
    return false;
}

struct parting *find_left_pipeline(const struct graph *graph, struct member *awaited,
                                   struct member *waiter, struct nw_args call)
{
    const struct frame *here = own_place(graph, awaited->process);
    const struct frame *there = own_place(graph, waiter->process);
    g_autoptr(GArray) now = scopes_of(awaited->process, here);
    g_autoptr(GArray) theirs = scopes_of(waiter->process, there);
    const struct scope *left = NULL;
    if (!now || !theirs)
        return NULL;
    EACH_ENTRY (const struct scope, scope, theirs)
        if (is_loop(scope->block) && is_past(waiter->process, here, now, scope, theirs))
            left = scope;
    if (!left || is_clean_up(here, now))
        return NULL;
    struct parting *parting =
        NEW(struct parting, PARTED_LEAVING_LOOP, waiter->group, .odd = list_of(awaited),
            .usual = list_of(waiter), .usual_step = {call, there});
    /* The call that is missing is not the waiter's, and may be anywhere in the loop. */
    find_ways_out(parting, theirs, left, NULL);
    add_way_in_loop(parting, KEYWORD_CONTINUE);
    add_way_in_loop(parting, KEYWORD_EXCEPT);
    add_way_in_loop(parting, KEYWORD_IF);
    return parting;
}

struct scope find_loop_left(const struct graph *graph, const struct process *process,
                            const struct process *other)
{
    const struct frame *here = own_place(graph, process);
    g_autoptr(GArray) now = scopes_of(process, here);
    g_autoptr(GArray) theirs = scopes_of(other, own_place(graph, other));
    g_autoptr(GArray) ways = now && theirs ? ways_past(process, here, theirs) : NULL;
    struct scope left = {0};
    if (!ways || ways->len)
        return left;
    EACH_ENTRY (const struct scope, scope, theirs)
        if (is_loop(scope->block) && is_past(other, here, now, scope, theirs))
            left = *scope;
    return left;
}

struct scope find_handler_apart(const struct graph *graph, const struct process *process,
                                const struct process *other)
{
    g_autoptr(GArray) now = scopes_of(process, own_place(graph, process));
    g_autoptr(GArray) theirs = scopes_of(other, own_place(graph, other));
    if (now && theirs)
        EACH_ENTRY (const struct scope, scope, now)
            if ((scope->block->keyword == KEYWORD_EXCEPT ||
                 scope->block->keyword == KEYWORD_FINALLY) &&
                !has_scope(theirs, scope))
                return *scope;
    return (struct scope){0};
}
