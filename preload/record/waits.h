/* The waiting side of struct nw_wait. The watchdog writes the other half. */
#ifndef NW_WAITS_H
#define NW_WAITS_H

#include "base/base.h"

/* What a wait is for. */
struct nw_subject {
    struct nw_args args;
    uint64_t position;
    enum nw_deadline deadline;
};

static inline void nw_wait_open(struct nw_wait *wait, const struct nw_subject *subject,
                                uint32_t flags, uint64_t now)
{
    if (NW_RARELY(NW_LOAD(wait->broken_ns)) && NW_LOAD(wait->expired_ns))
        return; /* a stall that never recovered is worth more than what follows it */
    NW_STORE(wait->since_ns, 0);
    NW_COPY(wait->args, subject->args);
    NW_STORE(wait->position, subject->position);
    NW_STORE(wait->deadline, subject->deadline);
    NW_STORE(wait->flags, flags);
    NW_STORE(wait->broken_ns, 0);
    NW_STORE(wait->seen_ns, now);
    NW_STORE(wait->since_ns, now);
}

static inline void nw_wait_close(struct nw_wait *wait)
{
    if (NW_USUALLY(!NW_LOAD(wait->broken_ns)))
        NW_STORE(wait->since_ns, 0);
}

static inline void nw_wait_break(struct nw_wait *wait, uint64_t now)
{
    if (NW_LOAD(wait->since_ns) && !NW_LOAD(wait->broken_ns))
        NW_STORE(wait->broken_ns, now);
}

#endif
