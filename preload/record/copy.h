/* A compact copy of a trace: only the entries in use. */
#ifndef NW_COPY_H
#define NW_COPY_H

#include "base/base.h"

/* `size` is how much of the trace is there, and `interval_ns` when the next copy is due, if one
 * will follow. Returns an errno value. */
int nw_write_copy(int fd, const struct nw_header *trace, uint64_t size, uint64_t interval_ns);

#endif
