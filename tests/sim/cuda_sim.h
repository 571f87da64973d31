/* A simulated CUDA driver: a stream is a thread that works through a queue. */
#ifndef SIM_CUDA_H
#define SIM_CUDA_H

#include <pthread.h>

#include "gpu_api.h"

#define SIM_DEVICES 4
#define LAUNCH_QUEUE 1024

enum {
    CU_INVALID_VALUE = 1,
    CU_INVALID_HANDLE = 400,
    CU_CAPTURE_UNSUPPORTED = 900,
    CU_CAPTURE_INVALIDATED = 901,
};

struct work {
    void (*run)(void *data, uint64_t number);
    void *data;
    uint64_t number;
};

struct CUctx_st {
    int device;
    int references;
    unsigned resets;
    int fault; /* what every call returns from then on */
    nw_stream default_stream;
    nw_stream streams;
};

struct CUstream_st {
    nw_context context;
    nw_stream next;
    struct work queue[LAUNCH_QUEUE];
    uint64_t added;
    uint64_t done;
    nw_graph capture;
    bool destroyed;
};

struct CUgraph_st {
    struct work *nodes;
    size_t count;
    unsigned breaks_at_start;
};

/* One lock and one condition for everything: this is no model of the driver's speed. */
extern pthread_mutex_t sim_lock;
extern pthread_cond_t sim_changed;

nw_context sim_current_context(void);

/* Resolves the default streams' handles. NULL without a current context. */
nw_stream sim_stream(nw_stream handle);
int sim_enqueue(nw_stream handle, struct work work);
void sim_graph_add(nw_graph graph, struct work work);

/* What the real driver does when a thread that isn't in relaxed mode queries during a capture. */
bool sim_breaks_a_capture(void);

/* For misuse that may crash the real driver. */
_Noreturn void sim_crash(const char *why);

#endif
