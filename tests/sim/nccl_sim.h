/* A simulated NCCL: real processes that talk over loopback, and wait where the real ones wait. */
#ifndef SIM_NCCL_H
#define SIM_NCCL_H

#include <pthread.h>
#include <stdatomic.h>

#include "gpu_api.h"

#pragma GCC visibility push(hidden)

#define MAX_RANKS 16
#define MAX_SCALARS 16

enum channel {
    BOOTSTRAP,
    HANDSHAKE,
    COLLECTIVES,
    POINT_TO_POINT,
    SIGNALS,
    CHANNELS,
};

struct ncclComm {
    const void *library; /* to notice another copy's communicator */
    int rank;
    int size;
    int device;
    bool is_original; /* not made from another */
    bool blocking;
    atomic_int state;
    atomic_bool aborted;
    atomic_int kernels; /* launched and unfinished */
    bool ring_connected;
    bool peer_connected[MAX_RANKS][2];
    int sockets[MAX_RANKS][CHANNELS];
    float scalars[MAX_SCALARS];
    int scalar_count;
    nw_nccl_id grow_id;
};

struct operation {
    enum nw_action action;
    nw_nccl_comm comm;
    nw_stream stream;
    const void *send;
    void *recv;
    size_t bytes;
    int reduction;
    int peer;
};

/* Work that waits for peers on the host. */
struct job {
    int (*run)(struct job *job);
    nw_nccl_comm comm; /* the one whose state shows its progress */
    nw_nccl_comm child;
    nw_nccl_comm *made;
    nw_nccl_id id;
    int color;
    int key;
    bool excluded[MAX_RANKS];
    struct operation *operations;
    size_t operation_count;
    int result;
};

struct transfer {
    int socket;
    bool outgoing;
    void *data;
    size_t size;
    const void *expected; /* if set, other incoming bytes make it hang */
    size_t done;
};

int sim_error(int result, const char *format, ...) __attribute__((format(printf, 2, 3)));
int sim_check_ready(nw_nccl_comm comm);

/* Runs transfers side by side, in order on each socket and direction. */
int sim_transfer(nw_nccl_comm comm, struct transfer *transfers, size_t count);
int sim_all_gather(nw_nccl_comm comm, const bool *excluded, void *all, size_t each);
void sim_wait_for_abort(nw_nccl_comm comm);

void sim_open_root(nw_nccl_id *id);
int sim_rendezvous(nw_nccl_comm comm, const nw_nccl_id *id);

int sim_connect(struct job *job);
int sim_launch(struct job *job);

/* Each joins the thread's group, or is a group of one. */
int sim_submit_job(struct job job);
int sim_submit_operation(struct operation operation);

#pragma GCC visibility pop

#endif
