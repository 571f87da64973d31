/* The thread that takes snapshots and samples. It reads /proc and the trace folder, either of
 * which can block, so no deadline depends on it. */
#ifndef NW_SAMPLER_H
#define NW_SAMPLER_H

#include "base/base.h"

/* Returns an errno value. */
int nw_sampler_start(void);

/* Asks for a snapshot of this process, and of all that share its folder. Never blocks. */
void nw_sampler_note_stall(void);

/* Whether this process's own is still to be finished. */
bool nw_sampler_is_busy(void);

#endif
