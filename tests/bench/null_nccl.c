/* An NCCL that does nothing, so that all that a call costs is the shim's. */
#include <stdlib.h>

#include "null_nccl.h"

int ncclGetVersion(int *version)
{
    *version = 22809;
    return 0;
}

int ncclCommInitRank(nw_nccl_comm *comm, int size, nw_nccl_id id, int rank)
{
    (void)size, (void)id, (void)rank;
    *comm = malloc(1);
    return 0;
}

int ncclCommDestroy(nw_nccl_comm comm)
{
    free(comm);
    return 0;
}

int ncclAllReduce(const void *send, void *receive, size_t count, int type, int op,
                  nw_nccl_comm comm, nw_stream stream)
{
    (void)send, (void)receive, (void)count, (void)type, (void)op, (void)stream;
    return !comm;
}

__typeof__(ncclAllReduce) pncclAllReduce __attribute__((alias("ncclAllReduce")));
