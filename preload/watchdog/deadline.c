#include "watchdog/deadline.h"

static void restart(struct nw_wait *wait, uint64_t since)
{
    NW_STORE(wait->expired_ns, 0);
    NW_STORE(wait->waited_ns, 0);
    NW_STORE(wait->counted_ns, since);
    NW_STORE(wait->timed_since_ns, since);
}

static uint64_t time_waited(struct nw_wait *wait, const struct nw_moment *moment)
{
    uint64_t seen = NW_LOAD(wait->flags) & NW_WAIT_POLLED ? NW_LOAD(wait->seen_ns) : moment->now;
    uint64_t counted = NW_LOAD(wait->counted_ns);
    uint64_t waited = NW_LOAD(wait->waited_ns);
    if (counted < moment->resumed_ns)
        counted = moment->resumed_ns;
    if (seen > moment->now)
        seen = moment->now;
    if (seen > counted) {
        waited += seen - counted;
        counted = seen;
    }
    NW_STORE(wait->counted_ns, counted);
    uint64_t since_progress = counted > moment->progress_ns ? counted - moment->progress_ns : 0;
    return waited < since_progress ? waited : since_progress;
}

enum nw_verdict nw_deadline_check(struct nw_wait *wait, const struct nw_moment *moment)
{
    uint64_t since = NW_LOAD(wait->since_ns);
    bool had_expired = NW_LOAD(wait->expired_ns) != 0;
    if (since != NW_LOAD(wait->timed_since_ns)) {
        restart(wait, since);
        if (had_expired)
            return NW_RECOVERED;
    }
    if (!since || NW_LOAD(wait->broken_ns))
        return NW_NO_NEWS;

    NW_STORE(wait->waited_ns, time_waited(wait, moment));
    bool overdue = moment->limit_ns && NW_LOAD(wait->waited_ns) >= moment->limit_ns;
    if (overdue == had_expired)
        return NW_NO_NEWS;
    NW_STORE(wait->expired_ns, overdue ? moment->now : 0);
    return overdue ? NW_EXPIRED : NW_RECOVERED;
}
