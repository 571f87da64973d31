/* What the shim keeps for each thread that calls NCCL. */
#ifndef NW_CALLER_H
#define NW_CALLER_H

#include "hooks/nccl_library.h"
#include "nccl/batch.h"

struct nw_caller {
    struct nw_thread *entry; /* `spare`, when the table is full */
    struct nw_thread spare;
    uint8_t index;
    struct nw_batch batches[NW_MAX_LIBRARIES]; /* each copy of NCCL has its own groups */
    struct nw_batch graph_batch;
};

/* A logged call that has yet to return. */
struct nw_open_op {
    struct nw_op *place;
    uint64_t sequence;
    uint64_t entered_ns;
};

bool nw_callers_start(void);

/* This thread's; NULL when out of memory. */
struct nw_caller *nw_caller_get(void);
void nw_caller_forget(void);

void nw_caller_enter(struct nw_caller *caller, enum nw_section_kind log, struct nw_op *op,
                     struct nw_open_op *open);
void nw_caller_leave(struct nw_caller *caller, const struct nw_open_op *open, int result,
                     unsigned group_depth, uint64_t now);

#endif
