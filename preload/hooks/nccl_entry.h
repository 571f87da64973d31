/* The shim's NCCL entry points, all made from the table in ncclwatch/calls.h. */
#ifndef NW_NCCL_ENTRY_H
#define NW_NCCL_ENTRY_H

/* The call's id, or 0 if the name is not wrapped. */
unsigned nw_nccl_call_named(const char *name);

/* An entry point that forwards to the NCCL in `scope`; `real` itself if there is none to give. */
void *nw_nccl_entry_for(void *scope, unsigned call, void *real);

#endif
