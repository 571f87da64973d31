/* Decides when a wait has passed its deadline, from timestamps alone. */
#ifndef NW_DEADLINE_H
#define NW_DEADLINE_H

#include "base/base.h"

struct nw_moment {
    uint64_t now;
    uint64_t resumed_ns;  /* when the process last woke from being suspended */
    uint64_t progress_ns; /* when the work that this wait is behind last moved */
    uint64_t limit_ns;    /* 0: no deadline */
};

enum nw_verdict {
    NW_NO_NEWS,
    NW_EXPIRED,
    NW_RECOVERED,
};

/* Brings the watchdog's half of the wait up to date. Each stall expires once. */
enum nw_verdict nw_deadline_check(struct nw_wait *wait, const struct nw_moment *moment);

#endif
