/* The little of NCCL's ABI that ncclwatch needs, so that it builds without NCCL or CUDA.
 * tests/abi holds these declarations against the real headers. */
#ifndef NCCLWATCH_NCCL_ABI_H
#define NCCLWATCH_NCCL_ABI_H

#include <stddef.h>

typedef struct ncclComm *nw_nccl_comm;
typedef struct CUstream_st *nw_stream;

typedef struct {
    char bytes[128];
} nw_nccl_id;

/* The start of ncclConfig_t. NCCL only appends fields; `size` says which ones the caller has. */
typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
    int unused_ints[3];
    const char *net_name;
    int more_unused_ints[2];
    const char *comm_name;
} nw_nccl_config;

typedef struct {
    int count;
    int peer;
    int signal_index;
    int context;
} nw_nccl_signal_wait;

#define NW_NCCL_CONFIG_MAGIC 0xcafebeefU

enum {
    NW_NCCL_SUCCESS = 0,
    NW_NCCL_CUDA_ERROR = 1,
    NW_NCCL_SYSTEM_ERROR = 2,
    NW_NCCL_INTERNAL_ERROR = 3,
    NW_NCCL_INVALID_ARGUMENT = 4,
    NW_NCCL_INVALID_USAGE = 5,
    NW_NCCL_REMOTE_ERROR = 6,
    NW_NCCL_IN_PROGRESS = 7,
    NW_NCCL_TIMEOUT = 8,
};

enum {
    NW_NCCL_NO_COLOR = -1,
    NW_NCCL_SHRINK_ABORT = 1,
    /* Sum, product, max, min and average come first; the rest are handles made at run time. */
    NW_NCCL_CUSTOM_REDUCTION = 5,
};

/* X(value, name, bytes, NCCL's enumerator) */
#define NW_NCCL_DATATYPES(X)            \
    X(0, "int8", 1, ncclInt8)           \
    X(1, "uint8", 1, ncclUint8)         \
    X(2, "int32", 4, ncclInt32)         \
    X(3, "uint32", 4, ncclUint32)       \
    X(4, "int64", 8, ncclInt64)         \
    X(5, "uint64", 8, ncclUint64)       \
    X(6, "float16", 2, ncclFloat16)     \
    X(7, "float32", 4, ncclFloat32)     \
    X(8, "float64", 8, ncclFloat64)     \
    X(9, "bfloat16", 2, ncclBfloat16)   \
    X(10, "fp8e4m3", 1, ncclFloat8e4m3) \
    X(11, "fp8e5m2", 1, ncclFloat8e5m2)

static inline int nw_nccl_failed(int result)
{
    return result != NW_NCCL_SUCCESS && result != NW_NCCL_IN_PROGRESS;
}

#endif
