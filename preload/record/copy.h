/* A compact copy of this process's trace: only the entries in use. */
#ifndef NW_COPY_H
#define NW_COPY_H

#include "base/base.h"

/* Returns an errno value. */
int nw_write_copy(int fd);

#endif
