#include "gpu/stopwatches.h"

#include "base/settings.h"
#include "record/totals.h"

/* The opening launches show a straggler in a short job. From then on, timing must add less than
 * 0.5% even to launches of 10 microseconds. */
#define OPENING_LAUNCHES 64
#define ONE_IN 128
#define FIRST_OF_A_KIND 4

enum {
    FREE,
    RUNNING,
    STOPPED,
};

static uint64_t position_of(const struct nw_task *task)
{
    return NW_USUALLY(task->calls == 1) && nw_is_collective(nw_call_action(task->subject.args.call))
               ? task->subject.position
               : 0;
}

/* By multiples of the golden ratio. They are evenly spread, and unlike a fixed stride they don't
 * meet the same call of every step. */
static bool is_sampled(const struct nw_task *task)
{
    uint64_t number = NW_USUALLY(position_of(task)) ? position_of(task) : task->launch;
    return NW_RARELY(number <= OPENING_LAUNCHES) ||
           NW_RARELY(NW_LOAD(task->total->calls) < FIRST_OF_A_KIND) ||
           NW_RARELY(number * NW_DIGEST_BASE <= UINT64_MAX / ONE_IN);
}

/* The lowest that is free, so that a job that has few in flight holds few events. */
static struct nw_stopwatch *take(struct nw_stopwatches *watches)
{
    for (uint32_t i = NW_LOAD(watches->next); i < NW_STOPWATCHES; i++) {
        NW_STORE(watches->next, i + 1);
        if (i >= NW_LOAD(watches->used))
            NW_STORE(watches->used, i + 1);
        if (NW_REPLACE(watches->all[i].state, FREE, RUNNING))
            return &watches->all[i];
    }
    return NULL;
}

NW_COLD static struct nw_stopwatch *start(struct nw_stopwatches *watches,
                                          const struct nw_task *task, nw_context context)
{
    struct nw_stopwatch *watch = take(watches);
    if (!watch)
        return NULL;
    watch->total = task->total;
    watch->bytes = task->bytes;
    watch->timing = (struct nw_timing){.launch = task->launch,
                                       .position = position_of(task),
                                       .comm = task->comm->entry->id,
                                       .call = task->subject.args.call};
    if (nw_event_pair_make(&watch->stop, &watch->start, 0, context) &&
        nw_event_record_in(watch->start, task->stream, context))
        return watch;
    nw_stopwatch_drop(watch);
    return NULL;
}

struct nw_stopwatch *nw_stopwatch_start(struct nw_stopwatches *watches, const struct nw_task *task,
                                        nw_context context)
{
    if (NW_RARELY(!task->total) ||
        (!is_sampled(task) && NW_USUALLY(nw_settings.timing != NW_TIMING_ALL)) ||
        task->several_streams || nw_settings.timing == NW_TIMING_OFF)
        return NULL;
    return start(watches, task, context);
}

NW_COLD void nw_stopwatch_stop(struct nw_stopwatch *watch, nw_stream stream, nw_context context)
{
    NW_REPLACE(watch->state, RUNNING,
               nw_event_record_in(watch->stop, stream, context) ? STOPPED : FREE);
}

void nw_stopwatch_drop(struct nw_stopwatch *watch)
{
    NW_REPLACE(watch->state, RUNNING, FREE);
}

static void record(struct nw_stopwatch *watch, struct nw_comm *comm)
{
    float milliseconds;
    if (nw_driver()->event_elapsed(&milliseconds, watch->start, watch->stop) != NW_CU_SUCCESS ||
        !(milliseconds >= 0) || NW_LOAD(comm->frozen_ns))
        return;
    watch->timing.gpu_ns = (uint64_t)((double)milliseconds * (double)NW_MILLISECOND);
    nw_total_add_timing(watch->total, watch->bytes, watch->timing.gpu_ns);
    nw_record_timing(&watch->timing);
    if (watch->timing.launch == 1)
        comm->first_gpu_ns = watch->timing.gpu_ns;
}

void nw_stopwatches_read(struct nw_stopwatches *watches, struct nw_comm *comm)
{
    for (uint32_t i = 0; i < NW_LOAD(watches->used); i++) {
        struct nw_stopwatch *watch = &watches->all[i];
        if (NW_LOAD(watch->state) == STOPPED && watch->timing.launch <= comm->launches.completed) {
            record(watch, comm);
            NW_STORE(watch->state, FREE);
        }
    }
    NW_STORE(watches->next, 0);
}

void nw_stopwatches_clear(struct nw_stopwatches *watches, bool destroy)
{
    for (uint32_t i = 0; i < NW_LOAD(watches->used); i++) {
        struct nw_stopwatch *watch = &watches->all[i];
        if (destroy) {
            nw_event_destroy(watch->start);
            nw_event_destroy(watch->stop);
        }
        *watch = (struct nw_stopwatch){FREE};
    }
}
