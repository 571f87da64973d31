/* The one thread that asks the driver how far the GPU has got. */
#ifndef NW_POLLER_H
#define NW_POLLER_H

#include "base/base.h"

/* Returns an errno value. */
int nw_poller_start(void);

/* It polls less often while the job launches nothing. This ends that rest if there is a new
 * launch, and never waits. */
void nw_poller_rouse(void);

/* Has it poll now. Waits for that only briefly, since the driver may be stuck. */
void nw_poller_catch_up(void);

/* A last poll, and then no more calls into the driver. */
void nw_poller_stop(void);

/* Call once the driver is initialised: exit handlers run in reverse order. */
void nw_poller_stop_before_driver_exits(void);

/* Around a driver call that may destroy a context, and the shim's events with it. */
void nw_poller_pause(void);
void nw_poller_resume(void);

#endif
