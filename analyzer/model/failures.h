/* The failures that a process, its launcher or its host reported in words. A job that breaks
 * reports many, and graph/first_failure.c tells the first from those that followed. */
#ifndef MODEL_FAILURES_H
#define MODEL_FAILURES_H

#include "model/process.h"

/* A fact of processes whose log leaves out lines that look alike, so silence shows nothing. */
#define LINES_WERE_FOLDED "lines-folded"

/* A fact of a process whose backend dumps when its own call fails, and asks no other rank to. */
#define DUMPS_ALONE "dumps-alone"

/* A fact of a Ray worker that runs on another node than the job's driver. */
#define AWAY_FROM_DRIVER "away-from-driver"

/* A fact of a process whose timeout came while its log showed a dataset being prepared. */
#define DATA_WAS_BEING_PREPARED "data-being-prepared"

/* A fact of an inspected rank: how long the thread that holds up its work has not run. */
#define ASLEEP_NS "asleep-ns"

/* A healthy job's ranks wait for their GPUs and for each other, but hardly for this long. */
#define LONGEST_STEP (60 * NW_SECOND)

/* Results of CUDA's that say more of the host than of the program. */
#define CUDA_NO_KERNEL_IMAGE 209
#define CUDA_NO_PEER_ACCESS 217
#define CUDA_NOT_READY 802

enum failure_kind {
    NO_FAILURE,

    /* The job is set up wrongly. */
    FAILURE_BIND,
    FAILURE_LOOKUP,
    FAILURE_SEGMENT,
    FAILURE_LIMIT,
    FAILURE_LOCKED_MEMORY,
    FAILURE_NO_INTERFACE,
    FAILURE_OLD_NCCL,
    FAILURE_OLD_DRIVER,
    FAILURE_VERSIONS_DIFFER,
    FAILURE_SHARED_GPU,
    FAILURE_NO_SUCH_GPU,
    FAILURE_RANKS_DISAGREE,
    FAILURE_NVSWITCH,
    FAILURE_NO_PEER_ACCESS,
    FAILURE_HOST_ALLOCATION,
    FAILURE_NO_RESOURCES,
    FAILURE_EXTENSION_LOCK,

    /* Something went wrong in one process, or on one host. */
    FAILURE_CALLS_DIFFER,
    FAILURE_HOST_MEMORY,
    FAILURE_GPU_MEMORY,
    FAILURE_GPU,
    FAILURE_XID,
    FAILURE_HOST_LOST,
    FAILURE_HANGUP,
    FAILURE_WORKER_KILLED,
    FAILURE_MESSAGE_SIZE,
    FAILURE_MODELS_DIFFER,
    FAILURE_NCCL,
    FAILURE_EXCEPTION,
    FAILURE_SIGNAL,
    FAILURE_EXIT, /* with a status other than 0, or in a way that nobody named */

    /* Another process's failure can cause these. */
    FAILURE_CONNECT,
    FAILURE_STORE_UNAVAILABLE,
    FAILURE_FABRIC,
    FAILURE_PEERS_ABSENT,
    FAILURE_RENDEZVOUS_TIMEOUT,
    FAILURE_NO_UNIQUE_ID,
    FAILURE_INIT_UNFINISHED,
    FAILURE_FIRST_CALL, /* the log ends at the job's first collective */
    FAILURE_LAST_STEP,  /* or at some other step, which its summary names */
    FAILURE_TIMEOUT,
    FAILURE_WATCHDOG_STUCK,
    FAILURE_LOST_STORE,
    FAILURE_LOST_PEER,
    FAILURE_PASSED_ON, /* it only repeats that some other process failed */

    FAILURE_CANCELLED, /* by the user or the scheduler */
    FAILURE_KINDS,
};

struct failure {
    enum failure_kind kind;
    uint64_t time_ns;
    bool is_fatal;      /* else the process may have caught it and gone on */
    bool was_caught;    /* and logged by its handler, which may still have ended the process */
    bool is_attributed; /* to this process by elimination: the report did not name it */
    const char *text;   /* as it was reported */
    struct citation cited;

    /* Where the source has more exact words than those of the kind. Else these are NULL. */
    const char *summary, *evidence, *advice;

    /* Each of the rest is 0 or NULL where it is unknown or does not apply. */
    enum nw_calling_library library;
    int code;           /* an errno, a CUDA or NCCL result, an Xid, a signal or an exit status */
    const char *name;   /* of a host, a segment, an interface or a device */
    const char *device; /* the RDMA card that it went through */
    const char *detail; /* an earlier message that explains this one */
    struct citation detail_cited;
    unsigned port;
    uint64_t bytes, waited_ns;
    const char *type;            /* of the exception that carried it */
    const char *function, *file; /* where that was raised, in the job's own code */
    unsigned line;
    const char *ranks;          /* the other ranks that it names, as in "1, 3" */
    unsigned arrived, expected; /* at a rendezvous */
    const char *subgroup;  /* PyTorch's name for the group that timed out, unless the default */
    int group_rank;        /* of the process, in the group that failed */
    bool in_communication; /* the exception came from a call that waits for other ranks */
    bool in_cupy_store;
    bool ends_the_log;    /* no error was reported: it is a step that was last seen going on */
    bool was_interrupted; /* nor here: a signal's traceback shows the step */
    bool blames_machine;  /* an Xid that no program causes */
};

static inline bool is_setup_failure(enum failure_kind kind)
{
    return kind > NO_FAILURE && kind < FAILURE_CALLS_DIFFER;
}

static inline bool may_follow_another(enum failure_kind kind)
{
    return kind >= FAILURE_CONNECT;
}

static inline bool is_a_wait(enum failure_kind kind)
{
    return kind >= FAILURE_PEERS_ABSENT && kind <= FAILURE_WATCHDOG_STUCK;
}

#endif
