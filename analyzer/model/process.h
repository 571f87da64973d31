/* One process, as a source describes it. Times that end in _ns are on the process's own clock,
 * where 0 means "never"; job_time() makes them comparable across processes. */
#ifndef MODEL_PROCESS_H
#define MODEL_PROCESS_H

#include "model/links.h"
#include "model/snapshots.h"
#include "ncclwatch/store_keys.h"

#define UNKNOWN_RANK (-1)
#define MOST_RANKS (1 << 20)
#define NEVER INT64_MAX

/* Stands for a host's name in sentences where no source gives one. An unknown pid is 0. */
#define UNKNOWN_HOST "an unknown host"

/* Where in the input a fact is stated. */
struct citation {
    const char *file; /* interned and safe to print; NULL if there is nothing to cite */
    uint64_t line;    /* from 1; 0 for a file that has no lines */
};

/* What a source may know of a process. Where it doesn't, empty fields mean "unknown". */
enum aspect {
    ASPECT_CALLS,
    ASPECT_GPU,   /* how far the GPU got with those calls */
    ASPECT_WAITS, /* other than for calls: its endpoints and thread_waits */
    ASPECT_STACKS,
    ASPECT_ERRORS,   /* its incidents */
    ASPECT_ACTIVITY, /* whether it uses the CPU, and does work */
    ASPECT_END,      /* whether it still runs, and else how it ended */
    ASPECTS,
};

enum severity {
    NO_WAIT,
    BRIEF,   /* what any running job shows */
    LASTING, /* long enough to explain another rank's stall */
    STALLED, /* a kill or an abort cut it off after a long time, before its deadline */
    EXPIRED,
};

/* How bad a wait is. Times are the job's. */
struct stall {
    enum severity severity;
    uint64_t waited_ns;
    int64_t since;
    int64_t failed_at; /* NEVER below STALLED */
    int64_t left_at;   /* when the waiter gave up or died; NEVER while it waits */
    bool aligned;      /* else its times rest on its own host's wall clock */
};

enum wait_kind {
    WAIT_IN_CALL,    /* for a group's peers, on the host */
    WAIT_FOR_LAUNCH, /* for the group's oldest unfinished launch, on the GPU */
    WAIT_IN_TEARDOWN,
    WAIT_FOR_PEER, /* in a send or a receive on the host, which has no position */
    WAIT_IN_SYNC,  /* for all the work of a stream or a GPU */
    WAIT_AT_ENDPOINT,
};

#define MEMBER_WAITS (WAIT_FOR_PEER + 1)

/* For a wait that only a thread's stack shows, what the thread is in. */
enum stack_wait_kind {
    NOT_WAITING,
    IN_RENDEZVOUS, /* making a group, or at a store */
    IN_COLLECTIVE, /* or a send or a receive */
    IN_MPI,        /* the same in MPI, whose progress does not always show */
    IN_GPU_SYNC,   /* perhaps behind a collective, and perhaps only behind a long kernel */
    IN_UNKNOWN,    /* it only behaves as a waiter does */
};

struct wait {
    enum wait_kind kind;
    struct nw_args call;
    int device;         /* of a sync */
    uint32_t flags;     /* enum nw_wait_flag */
    uint64_t since_ns;  /* 0 if there is no wait */
    uint64_t seen_ns;   /* the last sign of a wait that polls */
    uint64_t broken_ns; /* an error or an abort ended it */
    uint64_t waited_ns; /* without progress, as of counted_ns */
    uint64_t counted_ns;
    uint64_t expired_ns;
    struct citation cited;
    enum stack_wait_kind seen_in;
    const char *function; /* the framework's call that the stack shows, if any */
    /* model_link() fills in the rest. */
    const struct process *process;
    const struct member *member;
    const struct endpoint *endpoint;
    struct stall stall;
};

/* A name, port, store, peer or segment that the process reached for, with all its attempts. */
struct endpoint {
    struct process *process;
    enum nw_endpoint_kind kind;
    enum nw_calling_library caller;
    const char *library; /* the caller's file name */
    uint16_t call;       /* the last one that failed, else the first */
    uint32_t flags;      /* enum nw_endpoint_flag */
    int error;           /* of the last failure: errno, or a negative EAI_ code */
    const char *name;    /* that was looked up; of a segment; or of the owner of a taken port */
    struct nw_address address;
    struct nw_address other; /* this end of a connection, or a listener's last client */
    uint32_t attempts, successes, accepted;
    uint32_t cuts; /* connections that the other end closed or reset */
    int cut_error; /* 0 for a plain close */
    uint64_t first_ns, failed_ns, succeeded_ns, cut_ns, closed_ns;
    uint64_t accepted_ns;
    uint64_t bytes_received; /* by a listener, since it accepted its last client */
    uint64_t spent_ns;       /* in the waits that ended well */
    uint64_t size;           /* of a segment; the next line describes its mount at the time */
    uint64_t device, total_bytes, free_bytes, older_bytes;
    uint32_t owner_pid, owner_uid; /* of a taken port */
    uint64_t unsent, unread;       /* bytes that stayed in a connection's queues */
    uint32_t retransmits;
    struct wait wait;
    struct citation cited;
    /* For a connect or a failed lookup, the listener that it was probably meant for, which it may
     * never have reached. For a segment that was not found, its creator. */
    struct endpoint *counterpart;
    bool rendezvous; /* by the source's word, or because a job process bound its port */
};

/* A rank's calls of one kind on one group, which line up with its peers' by position. Each count
 * is at most the one before it, except that a stream can reach a call that is stuck on the host. */
struct sequence {
    enum nw_sequence_kind kind;
    int peer;
    uint64_t issued, enqueued, started, completed;
    uint64_t digest; /* equal for equal calls in equal order */
    bool has_digest;
    bool approximate; /* the log no longer shows where its unfinished calls begin */
    bool unnumbered;  /* its positions count from the oldest unfinished call, or from anywhere */
    const struct frame *front_site, *last_site; /* where the job's own code made these; or NULL */
    struct nw_args front;                       /* its oldest unfinished call */
    uint64_t front_ns;                          /* when that was made, if known */
};

/* Not a GArray, which would take twice the memory of a member's usual one to three. */
struct sequences {
    struct sequence *data;
    guint len;
    guint room; /* of `data`, once that is on the heap; else 0 */
};

enum group_kind {
    GROUP_NCCL,
    GROUP_GLOO,
    GROUP_MPI,
    GROUP_STORE, /* only the graph makes these three */
    GROUP_LOCK,
    GROUP_QUEUE,
};

/* The last key that a process set, of those that differ only in their last number. */
struct set_key {
    const char *last;
    uint32_t count;
    uint16_t port; /* the store's */
};

/* One rank's side of a group. What loops over all members read comes first; see prefetch.h. */
struct member {
    struct process *process;
    const struct process *view; /* the source's view of the process, which has the log of calls */
    struct rank *rank;
    struct group *group;          /* NULL for the entry that tracks graphs with no NCCL call */
    uint64_t key;                 /* the same on all ranks of the group */
    int group_rank, size, device; /* -1 while unknown */
    enum group_kind kind;
    enum nw_comm_state state;
    uint32_t flags;         /* enum nw_comm_flag */
    uint32_t id, parent_id; /* within the process */
    uint64_t ready_ns, progress_ns;
    struct wait *own_waits[MEMBER_WAITS]; /* most are NULL; see member_wait() */
    struct sequences sequences;           /* sorted by kind and peer */
    uint64_t alias_key;                   /* after a grow, the key that the new ranks know */
    unsigned loose_graphs; /* graphs that captured its calls and were never seen to run */
    uint16_t created_by;
    struct sequence first_sequence; /* where `sequences` points while it has only one */

    const char *name;
    uint64_t key_salt; /* with a parent, the key is nw_mix(the parent's key, this) */
    int split_key;
    unsigned library;        /* N of the facts nccl.N.* */
    unsigned header_version; /* of the nccl.h that the caller was built with, if that showed */
    uint32_t id_offset;      /* the view's log knows this member as `id - id_offset` */
    uint64_t created_ns, launched_ns, teardown_ns;
    uint64_t polled_ns; /* the counts of started and completed calls are as of this time */
    uint64_t frozen_ns; /* an abort or an error stopped the counts */
    uint64_t first_launch_ns;
    uint64_t launches_started, launches_completed;
    uint64_t *checkpoints;  /* the collectives' digest at each position 2^i so far; may be NULL */
    GArray *link_ends;      /* may be NULL */
    struct citation cited;  /* for its counts */
    bool size_is_a_minimum; /* the source saw only some of the group */
    bool hides_failures;    /* a call that failed counts as completed */
    bool seen_once; /* its waits rest on one look, which may have caught the job in motion */
};

/* An error from NCCL or CUDA, a deadline that passed, or a recovery from one. */
struct incident {
    enum nw_incident_kind kind;
    uint64_t time_ns, waited_ns;
    struct nw_args call;
    const struct member *member; /* may be NULL */
    uint16_t result;
    const char *text;
    struct citation cited;
};

/* What a process did in an interval with no NCCL call. Its own threads are the main one and those
 * that call NCCL. */
struct activity {
    uint64_t time_ns, interval_ns;
    uint64_t own_bytes, helper_bytes, child_bytes, child_cpu_ns, memory_growth;
    unsigned new_stack_share, gpu_share; /* percent */
    const char *child;
    enum nw_task_kind task;
};

/* An out-of-memory error that PyTorch raised, and that the job may have caught. */
struct failed_allocation {
    uint64_t time_ns;
    bool is_on_gpu;
    const char *text;
    const struct frame *site; /* in the job's own code; may be NULL */
};

enum end_kind {
    END_UNKNOWN,
    END_RUNNING,
    END_EXITED,
    END_KILLED,
    END_STOPPED,
    END_SILENT, /* killed or stopped, or the trace is an old copy */
};

struct process_end {
    enum end_kind kind;
    int signal;
    bool certain; /* somebody saw the signal or the state */
    bool by_parent;
    bool memory_kill;
    bool memory_was_full; /* that is all that shows the memory kill */
    bool debugged;
    struct citation cited;
};

struct process {
    const struct source *source;
    void *location;                           /* where the source finds it again */
    const struct source *known_from[ASPECTS]; /* NULL where the aspect is unknown */
    const char *host, *boot_id;               /* interned, as all the model's strings are */
    uint32_t pid, parent_pid;
    uint64_t pid_namespace, net_namespace, start_ticks;
    struct attempt *attempt; /* NULL where the input is traces alone */
    int stated_rank;         /* job-wide, where a source says it outright; else UNKNOWN_RANK */
    bool is_rank;            /* a source says so, though it may know neither number nor group */
    GPtrArray *views;        /* less trusted views that were merged into this one; may be NULL */
    uint32_t flags;          /* enum nw_process_flag */
    uint32_t gaps;           /* enum nw_gap */
    GPtrArray *facts;        /* key, value, key, value... */
    bool cut;
    uint64_t copy_interval_ns; /* 0 unless this is a copy, which the process may have outlived */

    int64_t wall_offset_ns;
    uint64_t opened_ns, heartbeat_ns, ended_ns;
    int64_t heartbeat_age_ns; /* when it was read; means something only on its own machine */
    uint64_t started_up_ns;   /* its first group was ready */
    uint64_t traffic_ns;      /* gloo last moved data */
    uint64_t sampled_ns;      /* its activity was last looked at */
    uint64_t busy_ns;         /* a thread that calls NCCL last used the CPU */
    uint64_t init_deadline_ns, collective_deadline_ns;
    bool has_called_nccl;
    bool has_call_sites;      /* in a trace */
    struct nw_args open_call; /* an NCCL call that has not returned */

    enum nw_ending ending;
    int exit_status;
    struct nw_death death; /* as its parent saw it */
    uint64_t memory_kills, memory_kill_ns, memory_limit, memory_use, memory_rise; /* its cgroup's */
    uint64_t refused_gpu_ns, refused_gpu_bytes; /* an allocation that failed for good */

    GPtrArray *members; /* owned, and sorted by id */
    GArray *endpoints, *incidents, *activity;
    GArray *failures; /* see failures.h; the earliest first */
    GArray *keys;
    GArray *sockets;            /* NCCL's */
    GArray *failed_allocations; /* the last few */
    GArray *thread_waits;       /* those that belong to no member and no endpoint */
    struct snapshot *snapshots[SNAPSHOT_KINDS];

    /* model_link() fills in the rest. */
    GPtrArray *waits; /* every open one */
    GPtrArray *ranks;
    GPtrArray *queues; /* that it reads or writes */
    const char *run;   /* NCCLWATCH_RUN */
    int launcher_rank, launcher_size;
    struct process *parent;
    bool starts_ranks;
    bool live;
    struct process_end end;
    int64_t shift; /* turns its times into the job's */
    bool clock_aligned;
    struct process *linked; /* union-find, while jobs are being formed */
    struct job *job;
};

/* A copy of `like`, which needs a source, with empty lists. */
struct process *process_new(const struct process *like);
void process_free(void *process);
void add_fact(struct process *process, const char *key, const char *value);

/* Saves memory once a source has filled a process in: its empty arrays are exchanged for ones that
 * all processes share, and that nobody may add to. */
void share_empty_arrays(struct process *process);
bool shared_arrays_are_empty(void);

/* A copy of `like` that is in no process's list, and has no sequences. */
struct member *member_new(const struct member *like);
void member_free(void *member);

/* Members must be added in the order of their ids. Each has an empty collective sequence. */
struct member *add_member(struct process *process, uint32_t id);

/* Both move the member's sequences. After adding, the caller restores their order with
 * sort_sequences(). */
void add_sequence(struct member *member, struct sequence sequence);
void reserve_sequences(struct member *member, guint count);
void sort_sequences(struct member *member);

/* Never NULL: where the member has no such wait, all fields are zero. */
static inline const struct wait *member_wait(const struct member *member, enum wait_kind kind)
{
    static const struct wait none;
    return member->own_waits[kind] ? member->own_waits[kind] : &none;
}

/* The same for a source to fill in. It is made if there is none. */
struct wait *claim_wait(struct member *member, enum wait_kind kind);

static inline bool knows(const struct process *process, enum aspect aspect)
{
    return process->known_from[aspect] != NULL;
}

/* Whether the shim recorded it. */
bool is_traced(const struct process *process);
bool has_host(const struct process *process);

/* For a command that the user is to run: the number, or "PID". */
struct nw_words name_pid(const struct process *process);

/* " (job.log:12)", to end a sentence with; empty if there is nothing to cite. */
struct nw_words cite(struct citation citation);
void add_cited_fact(struct process *process, const char *key, const char *value,
                    struct citation citation);
struct nw_words cite_fact(const struct process *process, const char *key);

const char *process_fact(const struct process *process, const char *key);

/* False if no process has a fact with such a key, which saves a search through them all. */
bool any_fact_key(bool (*is_wanted)(const char *key));

/* A variable's value as the job saw it: from the environment, else from NCCL's files. */
const char *process_setting(const struct process *process, const char *name);
bool process_uses(const struct process *process, const char *platform);
struct member *process_member(const struct process *process, uint32_t id);

/* A helper process has made no rendezvous and no NCCL call. A service process is one of those that
 * serves a job through ZeroMQ, as vLLM's engine does. */
bool is_helper(const struct process *process);
bool has_nccl_group(const struct process *process);
bool is_service(const struct process *process);
bool has_ended(const struct process *process);
bool is_unresponsive(const struct process *process); /* it was asked, and did not answer */
bool exited_cleanly(const struct process *process);
uint64_t last_communication(const struct process *process);

/* Its deadline for collectives, or the default one where that is off. */
uint64_t usual_deadline(const struct process *process);

/* Never NULL: a sequence that was not used has no calls. */
const struct sequence *member_sequence(const struct member *member, enum nw_sequence_kind kind,
                                       int peer);
struct sequence *find_sequence(const struct member *member, enum nw_sequence_kind kind, int peer);

/* False where the source may have missed some of this member's calls. */
bool member_counts_exact(const struct member *member);

/* Finds the member that equals `like`, in an array that is sorted by `order`. */
struct member *search_members(const GPtrArray *sorted, const struct member *like,
                              GCompareFunc order);

/* "connect to 10.0.0.5:29500" */
struct nw_words describe_endpoint(const struct endpoint *endpoint);

#endif
