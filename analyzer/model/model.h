/* What the sources say, joined across processes into groups, ranks and jobs. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "model/source.h"

/* One GPU of one process, or a process that has come to the rendezvous and has no GPU yet. */
struct rank {
    struct process *process;
    int device;
    int number; /* job-wide */
    guint index;
    GPtrArray *members;
};

/* A communicator of NCCL or MPI, or a group of gloo. */
struct group {
    uint64_t key;
    int size;           /* the largest that a member claims; 0 if none knows */
    GPtrArray *members; /* sorted by rank */
    int ranks_traced;
    enum group_kind kind;
    bool has_waits; /* a member has an open one */
};

struct job {
    char id[17];
    const char *label; /* NCCLWATCH_RUN, else the name of the test that it ran in */
    bool is_test;
    GPtrArray *processes;
    GPtrArray *ranks; /* owned */
    GPtrArray *services;
    GPtrArray *groups;
    GPtrArray *waits;              /* its processes' open ones */
    unsigned wait_kinds;           /* a bit for each kind that is among those */
    const struct attempt *attempt; /* NULL where the input is traces alone */
    GHashTable *ranks_by_number;
    int ranks_expected;
    bool live;
    int64_t began;
    int64_t last_seen;
    int64_t last_work; /* by wall clocks, when any process last got something done; else 0 */
    int only_untraced; /* the rank, where just one has no trace */
};

struct model {
    GPtrArray *processes; /* owned, as are the next four */
    GPtrArray *attempts;
    GPtrArray *queues;
    GPtrArray *groups;
    GPtrArray *jobs;
    GHashTable *by_identity;
};

struct model *model_new(void);

/* Takes a traced process. Of several copies of one, the latest is kept. */
void model_add(struct model *model, struct process *process);

/* Whether any source has recognised an input. */
bool model_has_input(const struct model *model);

/* Once all processes are in: merges the sources, joins communicators and forms the jobs. */
void model_link(struct model *model);
void model_free(struct model *model);

/* The sources that describe the job, the most trusted first. The caller frees the list. */
GPtrArray *job_sources(const struct job *job);

/* Whether all that is known of the job comes from traces; and whether any of it does. */
bool has_only_traces(const struct job *job);
bool has_traces(const struct job *job);

/* Whether traces or a live look describe it. Nothing else can show that a job is healthy. */
bool was_watched(const struct job *job);

static inline bool has_waits(const struct job *job, enum wait_kind kind)
{
    return job->wait_kinds >> kind & 1;
}

/* "the traces", or "the inputs" where there are other sources. */
const char *name_inputs(const struct job *job);

/* Turns a time on the process's own clock into the job's time, which is comparable across
 * processes. */
int64_t job_time(const struct process *process, uint64_t ns);
int64_t process_last_seen(const struct process *process);

/* The process's last snapshot before this time, else its first after. NULL if none shows where it
 * was then. */
const struct snapshot *snapshot_at(const struct process *process, int64_t time);

/* Whether the trace is a copy that was taken before this time, and so can't show what the process
 * did then. */
bool is_old_copy(const struct process *process, int64_t time);

struct member *find_member(const struct group *group, int rank);
struct rank *job_rank(const struct job *job, int number);
struct member *rank_member(const struct rank *rank, const struct group *group);

/* Whether a rank of this communicator, traced or not, has the same number in the job. */
bool group_has_job_ranks(const struct group *group, const struct job *job);

struct untraced {
    int group_rank;
    int number; /* job-wide, where the traced members' numbers imply it */
};

GArray *untraced_members(const struct group *group, const struct job *job);

/* The job's processes that have one of these ranks, in order of rank. NULL stands for all. */
GPtrArray *processes_with_ranks(const struct job *job, const GArray *numbers);

/* The steps of model_link(). */
void read_launcher_rank(struct process *process);
void link_processes(struct process *a, struct process *b);
/* One process stands for all that are linked so far. */
struct process *linked_leader(struct process *process);
void join_groups(struct model *model);
void link_rendezvous(struct model *model);
void link_queues(struct model *model);
bool are_fellow_ranks(const struct process *a, const struct process *b);
void assign_ranks(struct job *job);
void align_clocks(struct job *job);
void find_services(struct job *job);
void find_ends(struct job *job);
void judge_waits(struct process *process);
void discount_waits_at_exit(struct job *job);

#endif
