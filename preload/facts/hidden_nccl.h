/* Signs of an NCCL whose calls don't pass through the shim. Without them, a job that hung in it
 * would seem never to have used NCCL. */
#ifndef NW_HIDDEN_NCCL_H
#define NW_HIDDEN_NCCL_H

#include "base/base.h"

/* Whether the module at this address has NCCL linked into it. */
bool nw_holds_static_nccl(const void *site);

/* Whether some module's references to NCCL lead straight there, as under RTLD_DEEPBIND. */
bool nw_nccl_is_bound_past(void);

#endif
