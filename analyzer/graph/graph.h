/* One graph of a job's waits and failures. An edge means "waits for" or "follows from". Ranks wait
 * in pending operations, and those wait for the ranks that are behind. Most of those ranks wait
 * somewhere else in turn; the ones that wait for nothing are the roots. */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "model/errors.h"
#include "model/failures.h"
#include "model/history.h"
#include "model/waits.h"

#define MOST_FINDINGS 16

/* Members of one group that need their peers to reach one position of a call sequence. With
 * NW_SEQUENCE_NONE, they are making the group. */
struct pending_op {
    struct group *group;
    enum nw_sequence_kind kind;
    int peer;
    uint64_t first; /* the oldest unfinished position, whose call is `args` */
    uint64_t need;
    struct nw_args args;
    GPtrArray *waiters;
    struct stall stall; /* the worst of the waiters' */
    bool reached_by_a_stream;
    bool counts_uncertain; /* some rank's progress is not exactly known */
    /* For a send, a receive or a key on the host, which has no position: the first waiter's wait.
     * A negative `peer` then stands for any rank. */
    const struct wait *direct;
    const char *lock; /* the file's path, if it waits for a lock */
    bool may_idle;    /* idle workers sit in it */
};

/* Members that had made the same calls up to the position where a mismatch shows. */
struct side {
    uint64_t issued, digest;
    const struct sequence *sequence;
    GPtrArray *members;
    struct nw_args call, next; /* at that position and the next, if known */
    const struct frame *site;  /* of `call`; may be NULL */
};

struct mismatch {
    GPtrArray *sides; /* the largest first */
    struct divergence where;
    bool completed;
};

enum node_kind {
    /* A rank that others wait for. */
    NODE_HOST,     /* it has not made the call */
    NODE_GPU,      /* its stream has not reached the call */
    NODE_GONE,     /* it ended or fell silent */
    NODE_LATE,     /* it made the call only after the waiters had given up */
    NODE_UNSEEN,   /* nothing is known of it from the time of the wait */
    NODE_UNTRACED, /* all those that have no trace */
    NODE_PENDING_OP,
    NODE_LINKS, /* on which the data stopped, or is slow, in calls that all have reached */
    /* Waits that don't say whom they wait for. Their edges are guessed, by elimination. */
    NODE_PEER_WAIT, /* in gloo, or on a store */
    NODE_GPU_WORK,  /* outside NCCL, such as a framework's own all-reduce */
    NODE_TEARDOWN,
    NODE_ENGINE_WAIT, /* on vLLM's queue, of a process that is no rank */
    NODE_OTHER_WAIT,
    /* Failures. */
    NODE_ENDPOINT,
    NODE_CUT, /* of a connection to the job's store or peers */
    NODE_ERROR,
    NODE_FAILURE, /* the first that the job reported in words */
    NODE_MISMATCH,
    NODE_KINDS,
};

#define RANK_NODE_KINDS (NODE_UNSEEN + 1)

/* What lies at the end of a node's edges. */
enum {
    LEADS_TO_FAULT = 1 << 0, /* a failure, or a root with no excuse */
    LEADS_TO_WORK = 1 << 1,  /* a root that is working */
    LEADS_TO_IDLE = 1 << 2,  /* a root that waits for input */
    LEADS_TO_CYCLE = 1 << 3,
    LEADS_TO_UNSEEN = 1 << 4,
};

struct node {
    enum node_kind kind;
    guint index;
    /* Each kind has what applies to it of these. */
    struct rank *rank;
    struct pending_op *pending;
    struct mismatch *mismatch;
    struct stoppage *stoppage;
    const struct group *group;
    const struct process *process;
    const struct endpoint *endpoint;
    const struct failure *failure;
    const struct wait *wait;
    GPtrArray *waiters; /* ranks, in a wait with guessed edges */
    struct stall stall; /* of a failure, only `since` */

    GPtrArray *awaits;
    GPtrArray *may_await;    /* of an operation that all have reached: their other operations */
    GPtrArray *awaited_by;   /* through either of those */
    GPtrArray *consequences; /* the nodes that follow from this one */
    struct node *via;        /* the wait through which a stall first leads here */
    unsigned leads_to;
    bool reached; /* from a stall */
    bool follows; /* from another node */
    bool guessed; /* it is awaited only by elimination; a failure that may not be the cause */
};

/* Roots of one kind that the same pending operation waits for. */
struct roots {
    enum node_kind kind;
    struct pending_op *pending;
    GPtrArray *nodes, *ranks;
    const struct rank *idle;     /* the sender, if all wait for input and the waiters only listen */
    const struct rank *mid_step; /* the same, except that it never used to pause at this point */
};

struct graph {
    const struct job *job;
    GPtrArray *nodes;               /* owned */
    GPtrArray *of_kind[NODE_KINDS]; /* each in the order in which they were added */
    GPtrArray *reached;             /* nearest to a stall first */
    GPtrArray *roots, *cycles;      /* a cycle group is a list of nodes that lead to each other */
    GPtrArray *stuck_ops; /* all have reached these, and at most their links explain the wait */
    GArray *errors;       /* each process's first that counts; NODE_ERROR is for the first here */
    GPtrArray *deaths;    /* the NODE_GONE that no stall leads to */
    GPtrArray *leavers;   /* members whose leaving caused that error */
    int64_t first_stall;
    int64_t hung_since; /* the first stall that is not a wait for a slow or idle rank */
    int64_t as_of;      /* when the first stalled rank left; what follows is no evidence */
    uint64_t longest_ns;
    struct group *store; /* NULL unless a rank waits for a key */
    struct group *locks; /* the same, for a lock that a rank holds */
    struct group *queues;
    GPtrArray *lock_waits;
    struct node **of_rank;
    GPtrArray **pending_ops_of_rank;
    guint linked;
};

struct graph *graph_new(const struct job *job);
void graph_free(struct graph *graph);

/* For the kinds of which there is at most one. NULL if there is none. */
static inline struct node *only_node(const struct graph *graph, enum node_kind kind)
{
    return graph->of_kind[kind]->len ? graph->of_kind[kind]->pdata[0] : NULL;
}

static inline bool is_creation(const struct pending_op *pending)
{
    return pending->kind == NW_SEQUENCE_NONE || pending->args.call == NW_ID_ncclCommSplit;
}

/* The operation awaits that rank only by way of one that has no trace. */
static inline bool is_behind_untraced_rank(const struct node *node, const struct node *op)
{
    return node->kind == NODE_GONE && op->kind == NODE_PENDING_OP && op->awaits->len &&
           ((const struct node *)op->awaits->pdata[0])->kind == NODE_UNTRACED;
}

/* It only waits for ranks that are working or idle. */
static inline bool is_benign(const struct node *node)
{
    return node->leads_to & (LEADS_TO_WORK | LEADS_TO_IDLE) && !(node->leads_to & LEADS_TO_FAULT);
}

/* These nodes, and all that wait for them or follow from them. */
GPtrArray *nodes_leading_to(const struct graph *graph, const GPtrArray *nodes);

/* The ranks that a wait with guessed edges waits for, and that are neither idle nor waiting. */
GPtrArray *suspects_of(const struct graph *graph, const struct node *node);

/* The ranks that may be parties to GPU work outside NCCL, and are not stuck in it. */
GPtrArray *peers_outside_gpu_work(const GPtrArray *stuck);

/* The call sequence in which a peer answers a pending operation. */
const struct sequence *answering_sequence(const struct pending_op *pending,
                                          const struct member *peer);

/* Of the failures that a process reported, the one that the others follow from; or NULL. */
const struct failure *leading_failure(const struct process *process);

/* When the operation's waiters are to be judged. */
int64_t judged_at(const struct graph *graph, const struct pending_op *pending);

#endif
