/* Where ranks went different ways, for those that have no calls to compare: their stacks and the
 * job's source are all there is. */
#ifndef GRAPH_STACK_PARTING_H
#define GRAPH_STACK_PARTING_H

#include "graph/parting.h"

/* Sends and receives have no history to compare. But a rank may be in a collective after the very
 * loop in which a peer still waits for it. NULL if it is not. */
struct parting *find_left_pipeline(const struct graph *graph, struct member *awaited,
                                   struct member *waiter, struct nw_args call);

/* For ranks of which only stacks are known. The loop that `other` is in and that `process` has come
 * through, to a call that no rank can miss. Its block is NULL if there is none. */
struct scope find_loop_left(const struct graph *graph, const struct process *process,
                            const struct process *other);

/* The `except` or `finally` that `process` is in and `other` is not. Its block may be NULL. */
struct scope find_handler_apart(const struct graph *graph, const struct process *process,
                                const struct process *other);

#endif
