#include "report/why.h"

#include "graph/stack_parting.h"
#include "model/own_code.h"

struct nw_words name_line(const char *file, unsigned line)
{
    return words("%s:%u", base_name(file), line);
}

struct nw_words name_statement(const struct scope *scope)
{
    return words("the `%s` at %s", scope->block->word,
                 name_line(scope->frame->file, scope->block->line).text);
}

struct nw_words in_place(const struct frame *place)
{
    return place ? words(" in %s", name_frame(place).text) : words("%s", "");
}

void give_reason(struct finding *finding, const char *kind, const struct frame *place,
                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    finding->why = (struct why){kind, intern_text(text), place ? place->function : NULL,
                                place ? place->file : NULL, place ? place->line : 0};
    g_ptr_array_set_size(finding->fix, 0);
}

void say_first(struct finding *finding, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_insert(finding->evidence, 0, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void blame_only(struct finding *finding, const GPtrArray *processes)
{
    g_autoptr(GHashTable) wanted = g_hash_table_new(NULL, NULL);
    EACH (struct process, process, processes)
        g_hash_table_add(wanted, process);
    guint kept = 0;
    EACH_ENTRY (const struct culprit, culprit, finding->culprits)
        if (g_hash_table_contains(wanted, culprit->process))
            g_array_index(finding->culprits, struct culprit, kept++) = *culprit;
    g_array_set_size(finding->culprits, kept);
}

static bool is_about_calls(const struct finding *finding)
{
    return finding->cause == CAUSE_RANK_ABSENT || finding->cause == CAUSE_RANK_EXITED ||
           finding->cause == CAUSE_CALL_MISMATCH;
}

static bool is_with_one_peer(const struct chain_step *step)
{
    return nw_has_peer(nw_call_action(step->call.call));
}

static struct parting *find_parting_in_cycle(const struct finding *finding,
                                             const struct graph *graph)
{
    const GArray *cycle = finding->chain;
    struct parting *parting = NULL;
    for (guint i = 0; !parting && i < cycle->len; i++) {
        const struct chain_step *step = &g_array_index(cycle, struct chain_step, i);
        const struct chain_step *next =
            &g_array_index(cycle, struct chain_step, (i + 1) % cycle->len);
        if (!step->group || !step->waiter || !step->awaited || is_with_one_peer(next))
            continue;
        struct member *awaited = rank_member(step->awaited, step->group);
        struct member *waiter = rank_member(step->waiter, step->group);
        if (awaited && waiter && is_with_one_peer(step))
            parting = find_left_pipeline(graph, awaited, waiter, step->call);
        else if (awaited && cycle->len == 2 && next->group && next->group->kind < GROUP_STORE)
            parting = find_crossed_parting(graph, awaited);
    }
    return parting;
}

void find_why(struct finding *finding, const struct graph *graph)
{
    bool is_absent = finding->cause == CAUSE_RANK_ABSENT || finding->cause == CAUSE_MISSING_AT_INIT;
    if (finding->group && is_about_calls(finding))
        finding->parting = find_parting(graph, finding->group);
    else if (finding->cause == CAUSE_DEADLOCK)
        finding->parting = find_parting_in_cycle(finding, graph);
    if (finding->why.kind || !finding->culprits->len)
        return;
    if (finding->cause == CAUSE_GPU_BLOCKED) {
        finding->why = (struct why){"kernel", .text = "earlier work on its GPU never finished"};
        return;
    }
    if (!is_absent && !is_about_calls(finding) && finding->cause != CAUSE_DEADLOCK &&
        finding->cause != CAUSE_TEARDOWN_HANG)
        return;
    if (explain_exception(finding, graph) || (is_absent && explain_known_wait(finding, graph)) ||
        explain_lack_of_memory(finding))
        return;
    if (!explain_early_finalize(finding, graph) && finding->parting)
        explain_parting(finding);
}
