/* Gives calls their positions, and keeps each lane's digest. */
#ifndef NW_LANES_H
#define NW_LANES_H

#include "record/recorder.h"

struct nw_run {
    struct nw_args args;
    uint32_t repeat;
};

/* Calls that go onto one lane together: an eager call, or one lane's share of a graph. */
struct nw_calls {
    uint64_t positions;
    struct nw_stretch stretch;
    struct nw_run *runs;
    size_t run_count;
    uint64_t bytes;
};

/* Where a lane stood, to go back to when NCCL rejects what followed. */
struct nw_lane_mark {
    struct nw_lane *lane;
    uint64_t issued;
    uint64_t digest;
    uint64_t last_launch;
};

/* How many positions a call takes: none for a count of zero. */
uint32_t nw_positions_of(const struct nw_args *args);

struct nw_lane_mark nw_lane_extend(struct nw_comm *comm, struct nw_lane *lane,
                                   const struct nw_calls *calls, uint64_t launch);
/* The same, for one call on the collective lane. */
struct nw_lane_mark nw_lane_extend_by_one(struct nw_comm *comm, struct nw_stretch call,
                                          uint64_t launch);
void nw_lane_rewind(const struct nw_lane_mark *mark);

#endif
