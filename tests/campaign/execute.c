/* Runs a job until it ends or nothing can move. A stream starts a launch when it has finished the
 * one before, and a launch finishes when all its parties have started it. */
#include <stdlib.h>

#include "job.h"

#define LAUNCH_QUEUE 48
#define BUFFERED_SENDS 2

/* One collective of one communicator. */
struct slot {
    uint64_t call;
    uint64_t count;
    int arrived;
    uint8_t datatype;
    bool never_ends;
};

/* By group and by its first rank. */
static struct slot **slots[GROUPS];

static struct slot *slot_at(const struct job *job, enum group group, int rank, uint32_t number)
{
    struct slot **own = &slots[group][member_of(job, group, rank, 0)];
    if (!*own)
        *own = calloc(launch_count(job, rank) + 2, sizeof **own);
    return &(*own)[number];
}

static void start(struct job *job, int rank, size_t index, const struct launch *launch)
{
    struct progress *own = &job->ranks[rank];
    const struct fault *fault = fault_of(job, rank);
    if (launch->form > GRAPH) {
        own->sends[launch->group][launch->args.peer > 0] += launch->form != RECEIVE;
        own->receives[launch->group][launch->form == RECEIVE && launch->args.peer > 0] +=
            launch->form != SEND;
        return;
    }
    struct slot *slot = slot_at(job, launch->group, rank, own->calls[launch->group]++);
    if (!slot->arrived++)
        *slot =
            (struct slot){launch->args.call, launch->args.count, 1, launch->args.datatype, false};
    bool sizes_differ = slot->call != launch->args.call || slot->count != launch->args.count;
    if ((sizes_differ || slot->datatype != launch->args.datatype) && !job->calls_differed) {
        job->calls_differed = true;
        job->group_that_differed = launch->group;
    }
    slot->never_ends |= sizes_differ || (fault->kind == TRANSPORT && fault->at == index);
}

static bool can_finish(const struct job *job, int rank, const struct launch *launch)
{
    enum group group = launch->group;
    const struct progress *own = &job->ranks[rank];
    if (launch->form <= GRAPH) {
        const struct slot *slot = slot_at(job, group, rank, own->calls[group] - 1);
        return slot->arrived == job->sizes[group] && !slot->never_ends;
    }
    int to = launch->args.peer;
    int from = launch->form == RING ? -1 : to;
    int place = place_in(job, group, rank);
    const struct progress *receiver = &job->ranks[member_of(job, group, rank, place + to)];
    const struct progress *sender = &job->ranks[member_of(job, group, rank, place + from)];
    uint32_t slack = job->sends_are_buffered ? BUFFERED_SENDS : 0;
    return (launch->form == RECEIVE ||
            receiver->receives[group][to < 0] + slack >= own->sends[group][to > 0]) &&
           (launch->form == SEND ||
            sender->sends[group][from < 0] >= own->receives[group][from > 0]);
}

static bool advance_stream(struct job *job, int rank, bool is_side)
{
    struct progress *own = &job->ranks[rank];
    const struct fault *fault = fault_of(job, rank);
    size_t *next = is_side ? &own->side : &own->main;
    bool moved = false;
    for (; *next < (is_side ? own->main : own->issued); ++*next, moved = true) {
        struct launch launch = launch_at(job, rank, *next);
        if (!is_side && fault->kind == GPU_BLOCKED && *next == fault->at)
            break;
        if (launch.on_side_stream != is_side)
            continue;
        if (!own->started[is_side]) {
            start(job, rank, *next, &launch);
            own->started[is_side] = moved = true;
        }
        if (!can_finish(job, rank, &launch))
            break;
        own->started[is_side] = false;
    }
    return moved;
}

static size_t host_limit(const struct job *job, int rank)
{
    const struct fault *fault = fault_of(job, rank);
    size_t count = launch_count(job, rank);
    if (job->faults[0].kind == NEVER_INITS)
        return 0;
    return fault->kind >= ABSENT && fault->kind <= HOST_LOST && fault->at < count ? fault->at
                                                                                  : count;
}

static bool advance_host(struct job *job, int rank)
{
    struct progress *own = &job->ranks[rank];
    size_t before = own->issued;
    size_t limit = host_limit(job, rank);
    while (own->issued < limit && own->issued < own->main + LAUNCH_QUEUE &&
           (own->side == own->issued || !launch_at(job, rank, own->issued - 1).then_sync))
        own->issued++;
    return own->issued != before;
}

bool has_finished(const struct job *job, int rank)
{
    return job->ranks[rank].side == launch_count(job, rank);
}

/* Calls that differ are a fault whether or not a stream has reached them. */
static void compare_queued_calls(struct job *job, int rank)
{
    const struct progress *own = &job->ranks[rank];
    for (size_t index = own->side; index < own->issued; index++) {
        struct launch launch = launch_at(job, rank, index);
        size_t next = launch.on_side_stream ? own->side : own->main;
        if (launch.form <= GRAPH && index >= next + own->started[launch.on_side_stream])
            start(job, rank, index, &launch);
    }
}

void execute(struct job *job)
{
    int size = job->sizes[WORLD];
    for (int group = 0; group < GROUPS; group++)
        slots[group] = calloc((size_t)size, sizeof(void *));
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++)
            for (bool again = true; again; moved |= again) {
                again = advance_host(job, rank);
                again |= advance_stream(job, rank, false);
                again |= advance_stream(job, rank, true);
            }
    }
    for (int rank = 0; rank < size; rank++) {
        job->is_stuck |= !has_finished(job, rank);
        compare_queued_calls(job, rank);
    }
}
