/* Keeps the trace folder bounded. It removes only this user's finished traces from this host. */
#ifndef NW_HOUSEKEEPING_H
#define NW_HOUSEKEEPING_H

#include "base/base.h"

/* `limit` is in bytes; 0: none. */
void nw_tidy_folder(const char *folder, uint64_t limit);

#endif
