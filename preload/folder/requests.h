/* Requests for snapshots, which are files in a folder. */
#ifndef NW_REQUESTS_H
#define NW_REQUESTS_H

#include "base/base.h"

/* Whether the file holds another token than `known`, which it then becomes. */
bool nw_read_request(const char *folder, const char *name, uint64_t *known);
void nw_write_request(const char *folder, const char *name, uint64_t token);

#endif
