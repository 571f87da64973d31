/* deadlock: a cycle of waits with no root. */
#include "diagnose/rules.h"

/* Unexplained nodes that lead to a cycle: what is left after peeling off all dead ends. */
static GHashTable *find_knot(const struct wait_graph *graph)
{
    GHashTable *exits = g_hash_table_new(NULL, NULL);
    GQueue dead_ends = G_QUEUE_INIT;
    EACH (struct node, node, graph->reached) {
        if (node->explained)
            continue;
        g_hash_table_insert(exits, node, GUINT_TO_POINTER(node->awaits->len));
        if (!node->awaits->len)
            g_queue_push_tail(&dead_ends, node);
    }
    for (struct node *node; (node = g_queue_pop_head(&dead_ends));) {
        g_hash_table_remove(exits, node);
        EACH (struct node, waiting, node->awaited_by) {
            guint left = GPOINTER_TO_UINT(g_hash_table_lookup(exits, waiting));
            if (left)
                g_hash_table_insert(exits, waiting, GUINT_TO_POINTER(left - 1));
            if (left == 1)
                g_queue_push_tail(&dead_ends, waiting);
        }
    }
    return exits;
}

static struct node *walk_into_cycle(struct node *node, GHashTable *knot)
{
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    while (g_hash_table_add(visited, node)) {
        EACH (struct node, next, node->awaits) {
            if (g_hash_table_contains(knot, next)) {
                node = next;
                break;
            }
        }
    }
    return node;
}

/* Fills `cycle` so that each node awaits the next, and the last the first. */
static void shortest_cycle(struct node *start, GPtrArray *cycle)
{
    g_autoptr(GHashTable) came_from = g_hash_table_new(NULL, NULL);
    GQueue queue = G_QUEUE_INIT;
    for (struct node *node = start; node; node = g_queue_pop_head(&queue)) {
        EACH (struct node, next, node->awaits) {
            if (g_hash_table_contains(came_from, next))
                continue;
            g_hash_table_insert(came_from, next, node);
            g_queue_push_tail(&queue, next);
        }
    }
    for (struct node *node = g_hash_table_lookup(came_from, start); node;
         node = node == start ? NULL : g_hash_table_lookup(came_from, node))
        g_ptr_array_insert(cycle, 0, node);
}

/* The ranks that went their own way are the fewer. Without a minority, all sides are listed. */
static void blame_minority(struct finding *finding, const GPtrArray *meetings)
{
    guint most = 0;
    guint fewest = G_MAXUINT;
    EACH (struct meeting, meeting, meetings) {
        most = MAX(most, meeting->waiters->len);
        fewest = MIN(fewest, meeting->waiters->len);
    }
    g_autoptr(GHashTable) blamed = g_hash_table_new(NULL, NULL);
    EACH (struct meeting, meeting, meetings)
        EACH (struct member, waiter, meeting->waiters)
            if (meeting->waiters->len == fewest && g_hash_table_add(blamed, waiter->rank))
                blame(finding, waiter->rank);
    summarize(finding,
              fewest < most ? "%s made calls in another order than the rest"
                            : "%s wait for each other",
              name_culprits(finding->culprits).text);
}

static void report_cycle(struct report *report, struct node *start)
{
    g_autoptr(GPtrArray) cycle = g_ptr_array_new();
    g_autoptr(GPtrArray) meetings = g_ptr_array_new();
    shortest_cycle(start, cycle);
    EACH (struct node, node, cycle)
        if (node->kind == NODE_MEETING)
            g_ptr_array_add(meetings, node->meeting);
    if (!meetings->len)
        return;

    /* That a rank has two calls open doesn't prove that one holds up the other. */
    const struct meeting *first = meetings->pdata[0];
    struct finding *finding = add_finding(report, CAUSE_DEADLOCK, LIKELY, first->comm);
    blame_minority(finding, meetings);
    for (guint i = 0; i < cycle->len; i++) {
        const struct node *node = cycle->pdata[i];
        const struct node *awaited = cycle->pdata[(i + 1) % cycle->len];
        if (node->kind != NODE_MEETING)
            continue;
        say_who_waits(finding, node->meeting);
        char **last = (char **)&finding->evidence->pdata[finding->evidence->len - 1];
        g_autofree char *sentence = *last;
        *last = g_strdup_printf("%s, for %s", sentence, name_rank(awaited->rank).text);
    }
    say(finding->fix, first->kind >= NW_LANE_SEND
                          ? "Put each exchange's sends and receives in one group (PyTorch: "
                            "batch_isend_irecv), or have one side receive first."
                          : "Make all ranks use their communicators in the same order.");
}

void rule_deadlock(struct report *report, struct wait_graph *graph)
{
    g_autoptr(GHashTable) knot = find_knot(graph);
    EACH (struct node, node, graph->reached) {
        if (node->explained || !g_hash_table_contains(knot, node) ||
            report->findings->len >= MOST_FINDINGS)
            continue;
        struct node *on_cycle = walk_into_cycle(node, knot);
        report_cycle(report, on_cycle);
        explain(on_cycle, NULL);
    }
}
