/* Keeps the evidence when NCCL fails or a communicator is aborted. */
#ifndef NW_FAILURE_H
#define NW_FAILURE_H

#include "record/comms.h"

/* Call straight after the failure: NCCL keeps only its latest message. */
void nw_record_nccl_error(const struct nw_library *library, uint32_t comm,
                          const struct nw_subject *subject, int result);

/* Stops the communicator's counts and waits where they stand. Aborted kernels exit as if they
 * had finished, which would make a hang look as if it had recovered. */
void nw_freeze(struct nw_live_comm *comm);

#endif
