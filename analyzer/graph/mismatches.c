/* Finds where ranks made different calls at the same position, whether or not those hung. Members
 * with the same count and digest have the same history, so one history speaks for all of them. */
#include "graph/build.h"

#include "model/prefetch.h"

static guint hash_side(const void *side)
{
    return (guint)nw_mix(((const struct side *)side)->issued, ((const struct side *)side)->digest);
}

static gboolean same_side(const void *a, const void *b)
{
    const struct side *first = a;
    const struct side *second = b;
    return first->issued == second->issued && first->digest == second->digest;
}

static void side_free(void *side)
{
    g_ptr_array_unref(((struct side *)side)->members);
    g_free(side);
}

struct sides {
    GPtrArray *list;
    GHashTable *index;
};

static struct sides sides_new(void)
{
    return (struct sides){g_ptr_array_new_with_free_func(side_free),
                          g_hash_table_new(hash_side, same_side)};
}

static void sides_free(struct sides sides)
{
    g_hash_table_unref(sides.index);
    g_ptr_array_unref(sides.list);
}

static struct side *side_like(struct sides sides, struct side wanted)
{
    struct side *side = sides.list->len && same_side(sides.list->pdata[0], &wanted)
                            ? sides.list->pdata[0]
                            : g_hash_table_lookup(sides.index, &wanted);
    if (!side) {
        side = copy_of(&wanted, sizeof wanted);
        side->members = g_ptr_array_new();
        g_hash_table_add(sides.index, side);
        g_ptr_array_add(sides.list, side);
    }
    return side;
}

static void add_to_side(struct sides sides, struct member *member, const struct sequence *sequence)
{
    struct side wanted = {
        .issued = sequence->issued, .digest = sequence->digest, .sequence = sequence};
    if (sequence->has_digest && sequence->issued)
        g_ptr_array_add(side_like(sides, wanted)->members, member);
}

static struct history *history_of(const struct side *side)
{
    return history_read(side->members->pdata[0], side->sequence);
}

static struct divergence first_divergence(const GPtrArray *sides)
{
    const struct side *longest = sides->pdata[0];
    EACH (struct side, side, sides)
        if (side->issued > longest->issued)
            longest = side;
    struct history *reference = history_of(longest);
    struct divergence first = {0};
    EACH (struct side, side, sides) {
        if (side == longest)
            continue;
        struct history *history = history_of(side);
        struct divergence found = history_compare(reference, history);
        history_free(history);
        if (found.differs && (!first.differs || found.differs < first.differs))
            first = found;
    }
    history_free(reference);
    return first;
}

static int largest_first(const void *a, const void *b)
{
    return ORDER((*(struct side *const *)b)->members->len,
                 (*(struct side *const *)a)->members->len);
}

/* Regroups the members by what they had done at one position. */
static struct sides sides_at(const GPtrArray *by_history, uint64_t position)
{
    struct sides sides = sides_new();
    EACH (struct side, side, by_history) {
        struct history *history = history_of(side);
        struct side wanted = {.issued = position, .sequence = side->sequence};
        history_call(history, position, &wanted.call);
        history_call(history, position + 1, &wanted.next);
        wanted.site = history_site(history, position);
        if (history_digest(history, position, &wanted.digest))
            g_ptr_array_extend(side_like(sides, wanted)->members, side->members, NULL, NULL);
        history_free(history);
    }
    g_ptr_array_sort(sides.list, largest_first);
    return sides;
}

static bool completed_everywhere(const GPtrArray *sides, uint64_t position)
{
    EACH (struct side, side, sides)
        EACH (struct member, member, side->members)
            if (member_sequence(member, side->sequence->kind, side->sequence->peer)->completed <
                position + member->hides_failures)
                return false;
    return true;
}

/* While the mismatched call is unfinished, nothing else about its group means anything. After one
 * that completed, NCCL's state may still be broken, and stall a later call that all have made. */
static void add_mismatch(struct graph *graph, const struct group *group, struct mismatch mismatch)
{
    struct node *cause = add_node(graph, MAKE(struct node, NODE_MISMATCH, .group = group,
                                              .mismatch = copy_of(&mismatch, sizeof mismatch),
                                              .leads_to = LEADS_TO_FAULT));
    EACH (struct node, node, graph->reached) {
        if (node->kind != NODE_PENDING_OP || node->group != group ||
            (mismatch.completed && node->awaits->len))
            continue;
        add_consequence(cause, node);
        EACH (struct node, awaited, node->awaits)
            add_consequence(cause, awaited);
    }
}

static bool compare(struct graph *graph, const struct group *group, struct sides by_history)
{
    struct divergence where = {0};
    bool found = false;
    if (by_history.list->len > 1 && graph->of_kind[NODE_MISMATCH]->len < MOST_FINDINGS)
        where = first_divergence(by_history.list);
    if (where.differs) {
        struct sides sides = sides_at(by_history.list, where.differs);
        found = sides.list->len > 1;
        if (found)
            add_mismatch(graph, group,
                         (struct mismatch){g_ptr_array_ref(sides.list), where,
                                           completed_everywhere(sides.list, where.differs)});
        sides_free(sides);
    }
    sides_free(by_history);
    return found;
}

static const struct sequence *comparable_front(const struct member *member)
{
    const struct sequence *sequence = member_sequence(member, NW_SEQUENCE_COLLECTIVE, 0);
    bool is_known = sequence->front.call && sequence->front.call != NW_ID_collective;
    /* gloo's calls have no digest, and one that differs from its peers' never completes. */
    bool is_stuck_in_gloo = member->kind == GROUP_GLOO && member_counts_exact(member) &&
                            (member->frozen_ns || !exited_cleanly(member->process)) &&
                            member_wait(member, WAIT_IN_CALL)->stall.severity >=
                                (member->frozen_ns || has_ended(member->process) ? BRIEF : LASTING);
    return (!is_traced(member->view) || is_stuck_in_gloo) && !sequence->approximate && is_known &&
                   sequence->completed < sequence->issued
               ? sequence
               : NULL;
}

/* In the others, each rank may pass another size. */
static bool has_one_size(const struct nw_args *call)
{
    enum nw_action action = nw_call_action(call->call);
    return call->count != NW_UNKNOWN_COUNT && action >= NW_ALL_REDUCE &&
           action <= (call->datatype == NW_DATATYPE_BYTES ? NW_SCATTER : NW_ALL_GATHER);
}

/* A rank can get past gloo's broadcast or gather while others still wait in it. */
static void add_those_past(struct sides sides, const struct group *group, uint64_t position)
{
    EACH (struct member, member, group->members) {
        const struct sequence *sequence = member_sequence(member, NW_SEQUENCE_COLLECTIVE, 0);
        if (!is_traced(member->view) || !comparable_front(member) || sequence->completed < position)
            continue;
        struct history *history = history_read(member, sequence);
        struct nw_args call;
        if (history_call(history, position, &call))
            EACH (struct side, side, sides.list)
                if (nw_call_hash(&side->call) == nw_call_hash(&call)) {
                    g_ptr_array_add(side->members, member);
                    break;
                }
        history_free(history);
    }
}

/* A source that has no history may still say in which call each rank waits. */
static bool compare_fronts(struct graph *graph, const struct group *group)
{
    uint64_t position = UINT64_MAX;
    bool sizes_known = true;
    if (group->kind != GROUP_GLOO && is_traced(((struct member *)group->members->pdata[0])->view))
        return false;
    EACH (struct member, member, group->members)
        if (comparable_front(member))
            position = MIN(position, comparable_front(member)->completed + 1);
    g_autoptr(GPtrArray) waiting = g_ptr_array_new();
    EACH (struct member, member, group->members) {
        const struct sequence *sequence = comparable_front(member);
        if (sequence && sequence->completed + 1 == position) {
            g_ptr_array_add(waiting, member);
            sizes_known &= has_one_size(&sequence->front);
        }
    }
    if (waiting->len < 2 || graph->of_kind[NODE_MISMATCH]->len >= MOST_FINDINGS)
        return false;
    struct sides sides = sides_new();
    EACH (struct member, member, waiting) {
        const struct sequence *sequence = comparable_front(member);
        const struct nw_args *call = &sequence->front;
        struct side wanted = {position,
                              sizes_known ? nw_call_hash(call) : nw_call_action(call->call),
                              sequence, .call = *call, .site = sequence->front_site};
        g_ptr_array_add(side_like(sides, wanted)->members, member);
    }
    bool found = sides.list->len > 1;
    if (found)
        add_those_past(sides, group, position);
    g_ptr_array_sort(sides.list, largest_first);
    if (found)
        add_mismatch(
            graph, group,
            MAKE(struct mismatch, g_ptr_array_ref(sides.list), .where = {position - 1, position}));
    sides_free(sides);
    return found;
}

static void compare_pairs(struct graph *graph, const struct group *group)
{
    EACH (struct member, sender, group->members) {
        EACH_ENTRY (const struct sequence, sequence, &sender->sequences) {
            struct member *receiver =
                sequence->kind == NW_SEQUENCE_SEND ? find_member(group, sequence->peer) : NULL;
            const struct sequence *answer =
                receiver ? member_sequence(receiver, NW_SEQUENCE_RECV, sender->group_rank) : NULL;
            if (!answer ||
                (answer->issued == sequence->issued && answer->digest == sequence->digest))
                continue;
            struct sides pair = sides_new();
            add_to_side(pair, sender, sequence);
            add_to_side(pair, receiver, answer);
            if (compare(graph, group, pair))
                return;
        }
    }
}

static bool compare_histories(struct graph *graph, const struct group *group)
{
    const struct sequence *first =
        member_sequence(group->members->pdata[0], NW_SEQUENCE_COLLECTIVE, 0);
    bool are_equal = true;
    EACH_PREFETCHED (struct member, member, group->members, prefetch_counts) {
        const struct sequence *own = member_sequence(member, NW_SEQUENCE_COLLECTIVE, 0);
        are_equal &= own->issued == first->issued && own->digest == first->digest;
    }
    if (are_equal)
        return false;
    struct sides by_history = sides_new();
    EACH_PREFETCHED (struct member, member, group->members, prefetch_counts)
        add_to_side(by_history, member, member_sequence(member, NW_SEQUENCE_COLLECTIVE, 0));
    return compare(graph, group, by_history);
}

void add_mismatches(struct graph *graph)
{
    EACH_PREFETCHED (struct group, group, graph->job->groups, prefetch_group) {
        if (group->ranks_traced != (int)group->members->len) /* two runs that share an id */
            continue;
        if (!compare_histories(graph, group) && !compare_fronts(graph, group))
            compare_pairs(graph, group);
    }
}
