#include "gpu/markers.h"

#include <stdlib.h>

#include "gpu/poller.h"

static struct nw_track *track_of(struct nw_live_comm *comm)
{
    struct nw_track *track = NW_LOAD(comm->track);
    if (track)
        return track;
    track = calloc(1, sizeof *track);
    if (track && !NW_REPLACE(comm->track, NULL, track))
        free(track);
    return NW_LOAD(comm->track);
}

static bool find_context(struct nw_track *track, const struct nw_task *task)
{
    if (NW_LOAD(track->context))
        return true;
    nw_context context =
        nw_driver() ? nw_context_of(task->stream, task->comm->entry->device) : NULL;
    if (!context)
        return false;
    bool pushed = nw_context_enter(context);
    track->device = nw_current_device();
    nw_context_leave(pushed);
    nw_poller_stop_before_driver_exits();
    NW_STORE(track->context, context);
    return true;
}

/* Takes the events of a finished launch, so a job that launches little holds few. */
static void recycle_events(struct nw_track *track, struct nw_marker *marker, uint64_t launch,
                           uint64_t completed)
{
    for (uint64_t old; (old = NW_LOAD(track->recycled)) < completed;) {
        uint64_t next = old + 1 + NW_MARKERS > launch ? old + 1 : launch - NW_MARKERS + 1;
        if (next > completed)
            return;
        struct nw_marker *donor = &track->markers[next % NW_MARKERS];
        if (NW_REPLACE(track->recycled, old, next) && donor->after) {
            NW_STORE(marker->before, NW_SWAP(donor->before, NULL));
            NW_STORE(marker->after, NW_SWAP(donor->after, NULL));
            return;
        }
    }
}

static bool record(nw_event *event, nw_stream stream)
{
    return *event && nw_driver()->event_record(*event, stream) == NW_CU_SUCCESS;
}

static void create_if_missing(nw_event *event)
{
    nw_event made;
    if (!*event && nw_driver()->event_create(&made, NW_CU_EVENT_DISABLE_TIMING) == NW_CU_SUCCESS)
        NW_STORE(*event, made);
}

static bool arm(struct nw_track *track, struct nw_marker *marker, const struct nw_task *task)
{
    if (task->unsafe_stream || !find_context(track, task))
        return false;
    if (!marker->before)
        recycle_events(track, marker, task->launch, NW_LOAD(task->comm->entry->launches.completed));
    bool pushed = nw_context_enter(track->context);
    create_if_missing(&marker->before);
    create_if_missing(&marker->after);
    bool armed = record(&marker->before, task->stream);
    nw_context_leave(pushed);
    return armed;
}

static struct nw_marker *rewrite(struct nw_track *track, const struct nw_task *task)
{
    struct nw_marker *marker = &track->markers[task->launch % NW_MARKERS];
    NW_STORE(marker->launch, 0);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    marker->subject = task->subject;
    marker->several_streams = task->several_streams;
    marker->collectives = NW_LOAD(task->comm->entry->collective_lane.issued);
    return marker;
}

void nw_marker_before(const struct nw_task *task)
{
    struct nw_track *track = track_of(task->comm);
    if (!track)
        return;
    struct nw_marker *marker = rewrite(track, task);
    /* A marker that could not be armed stays unpublished, or it would count as finished now. */
    if (arm(track, marker, task)) {
        NW_STORE(marker->state, NW_MARKER_ARMED);
        NW_STORE(marker->launch, task->launch);
    }
}

static bool set(struct nw_track *track, const struct nw_task *task)
{
    struct nw_marker *marker = &track->markers[task->launch % NW_MARKERS];
    if (NW_LOAD(marker->launch) != task->launch || NW_LOAD(marker->state) != NW_MARKER_ARMED)
        return false;
    /* Another thread's per-thread stream has the same handle as this one's. */
    if (task->stream == NW_CU_STREAM_PER_THREAD && task->thread != nw_thread_token())
        return false;
    bool pushed = nw_context_enter(track->context);
    bool recorded = record(&marker->after, task->stream);
    nw_context_leave(pushed);
    if (recorded)
        NW_STORE(marker->state, NW_MARKER_SET);
    return recorded;
}

void nw_marker_after(const struct nw_task *task, enum nw_launch_outcome outcome)
{
    struct nw_comm *entry = task->comm->entry;
    struct nw_track *track = track_of(task->comm);
    NW_STORE(entry->collectives.enqueued, NW_LOAD(entry->collective_lane.issued));
    if (task->launch > NW_LOAD(entry->launches.enqueued))
        NW_STORE(entry->launches.enqueued, task->launch);
    if (track && outcome == NW_MARK && set(track, task))
        return;

    if (outcome != NW_NOT_LAUNCHED)
        NW_SET_BITS(entry->flags, NW_COMM_UNTRACKED);
    if (track) {
        struct nw_marker *marker = rewrite(track, task);
        NW_STORE(marker->state, NW_MARKER_VOID);
        NW_STORE(marker->launch, task->launch);
    }
}

void nw_track_destroy(struct nw_live_comm *comm)
{
    struct nw_track *track = NW_SWAP(comm->track, NULL);
    if (track && track->context) {
        bool pushed = nw_context_enter(track->context);
        for (struct nw_marker *marker = track->markers; marker < track->markers + NW_MARKERS;
             marker++) {
            if (marker->before)
                nw_driver()->event_destroy(marker->before);
            if (marker->after)
                nw_driver()->event_destroy(marker->after);
        }
        nw_context_leave(pushed);
    }
    free(track);
}

void nw_track_lose_context(struct nw_live_comm *comm)
{
    struct nw_track *track = comm->track;
    for (struct nw_marker *marker = track->markers; marker < track->markers + NW_MARKERS;
         marker++) {
        marker->before = marker->after = NULL;
        marker->state = NW_MARKER_VOID;
    }
    NW_STORE(track->context, NULL);
}
