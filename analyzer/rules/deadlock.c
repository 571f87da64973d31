/* deadlock: a cycle of waits with no root. */
#include "graph/cycles.h"
#include "graph/parting.h"
#include "model/attempt.h"
#include "report/why.h"
#include "rules/rules.h"

#define MOST_SUSPECTS 24
/* The share of a rank's log that must repeat, about two steps' worth, before the log shows a usual
 * order of calls. */
#define STEADY_SHARE 0.35

/* If all the others agree on the order, the one that doesn't is on every cycle. */
static void find_suspects(const GPtrArray *cycle, const GPtrArray *cycle_group, GPtrArray *suspects)
{
    guint tried = 0;
    EACH (struct node, node, cycle) {
        if (!node->rank || g_ptr_array_find(suspects, node->rank, NULL) || tried++ >= MOST_SUSPECTS)
            continue;
        g_autoptr(GHashTable) rest = nodes_leading_to_cycles(cycle_group, node->rank);
        if (!g_hash_table_size(rest))
            g_ptr_array_add(suspects, node->rank);
    }
}

/* The one suspect whose latest calls break with its own earlier steps, while the others' don't. */
static struct rank *find_deviant(const GPtrArray *suspects)
{
    struct rank *deviant = NULL;
    double lowest = 1;
    double next = 1;
    EACH (struct rank, rank, suspects) {
        EACH (struct member, member, rank->members)
            if (member_wait(member, WAIT_FOR_PEER)->since_ns) /* the log lacks calls of that kind */
                return NULL;
        double share = share_of_calls_that_repeat(rank->process);
        if (share < 0)
            return NULL;
        next = MIN(next, MAX(share, lowest));
        if (share < lowest) {
            lowest = share;
            deviant = rank;
        }
    }
    return next >= STEADY_SHARE && lowest < next * 0.8 ? deviant : NULL;
}

static void blame_suspects(struct finding *finding, const GPtrArray *cycle,
                           const GPtrArray *cycle_group)
{
    g_autoptr(GPtrArray) suspects = g_ptr_array_new();
    find_suspects(cycle, cycle_group, suspects);
    struct rank *deviant = suspects->len == 1 ? suspects->pdata[0] : find_deviant(suspects);
    if (deviant) {
        blame(finding, deviant);
        summarize(finding, "%s made calls in another order than the rest", name_rank(deviant).text);
        say(finding->evidence,
            suspects->len == 1 ? "Every cycle passes through %s"
                               : "Of these, only %s broke with the order of its own earlier steps",
            name_rank(deviant).text);
        return;
    }
    bool is_everyones_doing = !suspects->len;
    EACH (struct node, node, cycle)
        if (is_everyones_doing && node->rank)
            g_ptr_array_add(suspects, node->rank);
    blame_ranks(finding, suspects);
    summarize(finding, "%s wait for each other", name_culprits(finding->culprits).text);
}

/* The call in which a rank of the cycle waits. */
static const struct chain_step *step_of(const struct finding *finding, const struct rank *rank)
{
    EACH_ENTRY (const struct chain_step, step, finding->chain)
        if (step->waiter == rank)
            return step;
    return NULL;
}

/* Only the holder can let go. Where it waits for a lock too, the order of the locks is at fault. */
static void blame_lock_holder(struct finding *finding, const struct graph *graph,
                              const struct pending_op *pending)
{
    const struct rank *holder = find_member(pending->group, pending->peer)->rank;
    const struct chain_step *step = step_of(finding, holder);
    const struct frame *place = own_place(graph, holder->process);
    blame(finding, holder);
    if (!step || step->group->kind == GROUP_LOCK) {
        blame_members(finding, pending->waiters);
        summarize(finding, "%s holds a lock while it waits for %s, which needs that lock",
                  name_rank(holder).text, name_members(pending->waiters).text);
        say(finding->fix, "Make every rank take the locks in the same order.");
        return;
    }
    const char *call = step->name ? step->name : "a call";
    give_reason(finding, "lock", place, "holds the lock on %s while it waits in %s%s",
                pending->lock, call, in_place(place).text);
    summarize(finding, "%s %s, and %s %s that lock", name_rank(holder).text, finding->why.text,
              name_members(pending->waiters).text, plural(pending->waiters->len, "needs", "need"));
    say(finding->fix,
        "Release the lock before the %s%s, as by moving that call out of the `with` block.", call,
        place ? words(" at %s", name_line(place->file, place->line).text).text : "");
}

static bool may_go_either_way(unsigned call)
{
    return call == NW_ID_MPI_Sendrecv || call == NW_ID_MPI_Wait || call == NW_ID_MPI_Waitall ||
           call == NW_ID_MPI_Waitany;
}

static guint count_steps(const struct finding *finding, enum nw_action action)
{
    guint count = 0;
    EACH_ENTRY (const struct chain_step, step, finding->chain)
        count += nw_call_action(step->call.call) == action && !may_go_either_way(step->call.call);
    return count;
}

static const char *advice_on_messages(const struct finding *finding)
{
    guint sends = count_steps(finding, NW_SEND);
    guint receives = count_steps(finding, NW_RECV);
    bool has_collective = false;
    if (receives == finding->chain->len)
        return "Every rank of the cycle receives, and none sends. Have one send first, or post the "
               "calls without blocking (`isend`, `irecv`) and then wait.";
    if (sends == finding->chain->len)
        return "Every rank of the cycle sends, and none receives. Have one receive first, or post "
               "the calls without blocking (`isend`, `irecv`) and then wait.";
    EACH_ENTRY (const struct chain_step, step, finding->chain)
        has_collective |= !nw_has_peer(nw_call_action(step->call.call));
    if (!has_collective || !receives == !sends)
        return "Check that each send meets its receive, with the same tag and in the same order "
               "on both ranks.";
    return receives ? "A rank has gone on to a collective without sending what its peer waits for. "
                      "Send that first. A loop of receives needs a last message that ends it."
                    : "A rank has gone on to a collective without receiving what its peer sends. "
                      "Receive that first.";
}

/* PyTorch spells the keys of symmetric memory itself. */
static const char *advice_on_key(const char *key)
{
    if (strstr(key, "SymmetricMemory/"))
        return "Every rank of the group must make the same call of symmetric memory's "
               "`rendezvous`. Read the log of the rank that is not in it: it may have caught an "
               "error there, and fallen back to NCCL alone.";
    return "Check that both sides spell the key alike. Set it before the call in which its "
           "setter waits, or wait for it afterwards.";
}

static const char *advice_for(const struct finding *finding, const struct pending_op *pending)
{
    bool has_message_on_host = false;
    EACH_ENTRY (const struct chain_step, step, finding->chain)
        has_message_on_host |=
            (step->group->kind == GROUP_GLOO || step->group->kind == GROUP_MPI) &&
            nw_has_peer(nw_call_action(step->call.call));
    if (pending->group->kind == GROUP_STORE)
        return advice_on_key(pending->direct->endpoint->name);
    if (pending->group->kind == GROUP_QUEUE)
        return "Make all ranks use the queue and their other calls in the same order.";
    if (pending->args.call == NW_ID_new_group)
        return NEW_GROUP_ADVICE;
    if (pending->direct || has_message_on_host)
        return advice_on_messages(finding);
    return pending->kind >= NW_SEQUENCE_SEND
               ? "Put each exchange's sends and receives in one group (PyTorch: "
                 "batch_isend_irecv), or have one side receive first."
               : "Make all ranks use their communicators in the same order, and skip no call.";
}

static void report_cycle(const struct graph *graph, GPtrArray *candidates,
                         const GPtrArray *cycle_group)
{
    g_autoptr(GPtrArray) cycle = shortest_cycle(cycle_group);
    struct finding *finding = NULL;
    const struct pending_op *first = NULL;
    for (guint i = 0; i < cycle->len; i++) {
        const struct node *node = cycle->pdata[i];
        const struct node *waiter = cycle->pdata[(i + cycle->len - 1) % cycle->len];
        const struct node *awaited = cycle->pdata[(i + 1) % cycle->len];
        if (node->kind != NODE_PENDING_OP)
            continue;
        if (!first) {
            first = node->pending;
            /* That a rank has two calls open doesn't prove that one holds up the other. */
            finding = propose(candidates, TIER_HANG, node, CAUSE_DEADLOCK, LIKELY);
            say_who_waits(finding, first);
        } else if (node->group->kind >= GROUP_STORE && first->group != node->group) {
            first = node->pending;
            say_who_waits(finding, first);
        }
        /* Ranks that the evidence leaves out could be the ones awaited. */
        if (awaited->guessed && awaited->process->attempt && !awaited->process->attempt->size)
            doubt(finding, POSSIBLE);
        APPEND(finding->chain, struct chain_step, waiter->rank, awaited->rank, node->group,
               node->pending->args, name_pending_call(node->pending));
    }
    if (!first)
        return;
    if (first->lock) {
        blame_lock_holder(finding, graph, first);
        return;
    }
    blame_suspects(finding, cycle, cycle_group);
    if (first->group->kind == GROUP_STORE) {
        g_autofree char *summary = g_strdup(finding->summary);
        summarize(finding, "%s: nobody has set the key \"%s\"", summary,
                  first->direct->endpoint->name);
    }
    say(finding->fix, "%s", advice_for(finding, first));
}

void rule_deadlock(const struct graph *graph, GPtrArray *candidates)
{
    for (guint i = 0; i < MIN(graph->cycles->len, MOST_FINDINGS); i++)
        report_cycle(graph, candidates, graph->cycles->pdata[i]);
}
