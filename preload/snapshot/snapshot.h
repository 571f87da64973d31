/* Takes a snapshot of every thread. For the sampler's thread only. */
#ifndef NW_SNAPSHOT_H
#define NW_SNAPSHOT_H

#include "base/base.h"

/* A quiet one sends no signal, so it has no native stack for a thread that keeps running. */
void nw_take_snapshot(enum nw_section_kind section, uint64_t request, bool process_is_doomed);

#endif
