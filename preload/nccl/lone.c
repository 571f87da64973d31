#include "nccl/lone.h"

#include "gpu/markers.h"
#include "record/totals.h"

/* A thread's first calls go the long way, which makes the room. */
static bool is_ready(const struct nw_batch *batch)
{
    return !(batch->depth | batch->task_count | batch->mark_count) && batch->task_room &&
           batch->mark_room;
}

bool nw_lone_begin(struct nw_call *call)
{
    struct nw_live_comm *comm = call->comm;
    struct nw_args args = nw_call_args(call);
    if (NW_RARELY(!nw_is_collective(nw_call_action(args.call)) || !args.count || !comm ||
                  !NW_LOAD(comm->introduced) || NW_LOAD(comm->has_pending)))
        return false;
    uint64_t bytes = nw_args_bytes(&args);
    struct nw_stretch stretch = nw_stretch_of(&args, 1);
    struct nw_caller *caller = nw_caller_get();
    struct nw_batch *batch = caller ? &caller->batches[call->library->copy] : NULL;
    nw_graph unused;
    if (NW_RARELY(!batch || !is_ready(batch) ||
                  nw_capture_state(call->stream, &unused) != NW_NOT_CAPTURING))
        return false;

    struct nw_comm *entry = comm->entry;
    uint64_t now = nw_now();
    uint64_t launch = NW_ADD(entry->launches_issued, 1);
    struct nw_lane_mark mark = nw_lane_extend_by_one(entry, stretch, launch);
    struct nw_op op = {
        .entered_ns = now,
        .site = (uintptr_t)call->site,
        .stream = (uintptr_t)call->stream,
        .position = mark.issued + 1,
        .digest = mark.digest,
        .launch = launch,
        .args = args,
        .comm = entry->id,
        .lane = NW_LANE_COLLECTIVE,
    };
    nw_caller_enter(caller, NW_SECTION_OPS, &op, &call->op);

    struct nw_task *task = batch->tasks;
    *task = (struct nw_task){
        .comm = comm,
        .wait = &entry->waits[NW_WAIT_HOST],
        .subject = {args, op.position, NW_DEADLINE_COLLECTIVE},
        .launch = launch,
        .stream = call->stream,
        .thread = nw_thread_token(),
        .total = nw_total_for(entry, args.call, bytes),
        .bytes = bytes,
        .calls = 1,
    };
    *batch->marks = mark;
    batch->task_count = batch->mark_count = 1;
    batch->is_group = false;
    batch->launched_ns = now;
    call->caller = caller;
    call->batch = batch;
    call->is_lone = true;
    nw_wait_open(task->wait, &task->subject, 0, now);
    nw_marker_before(task);
    return true;
}

bool nw_lone_end(struct nw_call *call, int result)
{
    if (NW_RARELY(!call->is_lone || result != NW_NCCL_SUCCESS || call->batch->tasks->launch == 1))
        return false;
    const struct nw_task *task = call->batch->tasks;
    uint64_t now = nw_now();
    nw_total_add(task->total, 1, task->bytes, now - call->op.entered_ns);
    nw_marker_after(task, NW_MARK);
    NW_STORE(task->comm->entry->launched_ns, now);
    nw_wait_close(task->wait);
    call->batch->task_count = call->batch->mark_count = 0;
    nw_caller_leave(call->caller, &call->op, result, 0, now);
    return true;
}
