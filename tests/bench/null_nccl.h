#ifndef BENCH_NULL_NCCL_H
#define BENCH_NULL_NCCL_H

#include "ncclwatch/calls.h"

int ncclGetVersion(int *version);
int ncclCommInitRank(nw_nccl_comm *comm, int size, nw_nccl_id id, int rank);
int ncclCommDestroy(nw_nccl_comm comm);
int ncclAllReduce(const void *send, void *receive, size_t count, int type, int op,
                  nw_nccl_comm comm, nw_stream stream);

/* The same, past the shim. */
extern __typeof__(ncclAllReduce) pncclAllReduce;

#endif
