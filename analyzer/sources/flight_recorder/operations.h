/* PyTorch's names for operations and data types, in the terms of struct nw_args. */
#ifndef SOURCES_FLIGHT_RECORDER_OPERATIONS_H
#define SOURCES_FLIGHT_RECORDER_OPERATIONS_H

#include "common/common.h"

/* The tensors whose size must be the same on every rank. */
enum sized_by {
    BY_NEITHER,
    BY_INPUT,
    BY_OUTPUT,
};

struct operation {
    uint16_t call;
    enum sized_by sized_by;
    int peer;
    bool is_gloo;
    bool is_nccl2;
    bool takes_a_list; /* with a tensor for each rank, and those may differ in size */
    bool ends_batch;   /* it has the state of the calls before it, which have none of their own */
};

/* From a name such as "nccl:all_reduce" or "nccl:send 0->1". */
struct operation operation_named(const char *name);
uint8_t datatype_named(const char *name);

#endif
