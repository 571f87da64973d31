/* One file that PyTorch's Flight Recorder wrote: a rank's last calls, and its process groups. */
#ifndef SOURCES_FLIGHT_RECORDER_DUMP_H
#define SOURCES_FLIGHT_RECORDER_DUMP_H

#include "model/attempt.h"
#include "sources/flight_recorder/values.h"

enum progress {
    SCHEDULED, /* without TORCH_NCCL_ENABLE_TIMING, a call that has started looks the same */
    STARTED,
    FINISHED,
};

struct entry {
    struct nw_args args;
    uint64_t seq; /* PyTorch's count of the group's collectives */
    uint64_t created_ns;
    const struct frame *site; /* in the job's own code; may be NULL */
    uint32_t launch;          /* counts up in the dump; the calls of a batch share one */
    uint8_t progress;
};

/* One rank's side of a process group. The strings are interned. */
struct dump_group {
    const char *name, *description;
    const char *ranks; /* job-wide, as in "[0, 1, 2]"; NULL if the dump doesn't say */
    bool is_gloo;
    bool is_default;
    bool has_p2p;
    bool seq_counts_p2p;   /* before PyTorch 2.6, so that `seq` differs between ranks */
    int64_t last_enqueued; /* from pg_status; -1 if unknown */
    GArray *entries;       /* oldest first */
};

struct dump {
    const char *path;
    int rank;
    GPtrArray *groups;
    bool is_whole;     /* it holds every call since the process began */
    bool shows_starts; /* it tells a call that has started from one that has not */
    bool is_of_nccl2;
    bool has_finished_call;
    uint64_t first_ns, last_ns;
    uint64_t taken_ns; /* 0 unless a call finished just before the dump, which then dates it */
    uint64_t timeout_ns;
};

/* Returns NULL, and sets `problem`, if these values are no dump. `size` is the file's. */
struct dump *dump_new(struct value root, size_t size, const char **problem);
void dump_free(void *dump);

static inline bool is_p2p(const struct entry *entry)
{
    return nw_has_peer(nw_call_action(entry->args.call));
}

bool has_gloo_calls(const struct dump *dump);

/* An array of int, which is empty if the text is no list of ranks. */
GArray *parse_ranks(const char *text);

/* Sorts dumps into the runs that wrote them, oldest first. Each run is a list of dumps. */
GPtrArray *sort_into_runs(const GPtrArray *dumps);

/* Describes one run to the model. The attempt's processes take the dumps. */
void describe_run(struct attempt *attempt, const GPtrArray *dumps);

extern const struct source flight_recorder_source;

#endif
