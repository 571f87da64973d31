/* The memory cgroup, which counts the processes that the kernel killed in it. */
#ifndef NW_CGROUP_H
#define NW_CGROUP_H

#include "base/base.h"

#define NW_CGROUP_FACT "cgroup.memory"

/* Records its folder, its limit and the count so far. */
void nw_record_cgroup(void);

/* True while its memory is filling, and so worth sampling more often. */
bool nw_sample_cgroup(void);
uint64_t nw_memory_kills_in(const char *folder);

#endif
