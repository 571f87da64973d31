/* When the shim wakes up, and what it does at fork and exit. */
#ifndef NW_LIFECYCLE_H
#define NW_LIFECYCLE_H

#include "base/base.h"

bool nw_disabled(void);

/* Opens the trace and starts the threads, on the first call. False if nothing is recorded. */
bool nw_activate(void);
bool nw_active(void);

/* Like nw_record_gap(), but also before there is a trace. */
void nw_note_gap(enum nw_gap gap);

#endif
