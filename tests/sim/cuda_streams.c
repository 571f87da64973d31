/* Streams and events. */
#include <stdlib.h>
#include <time.h>

#include "cuda_sim.h"

struct CUevent_st {
    nw_context context;
    unsigned resets;
    nw_stream stream;
    uint64_t place; /* reached when the stream has done this much */
    bool timed;
    struct timespec reached;
};

#define MOST_EVENTS 20000
static int events;

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t sim_changed = PTHREAD_COND_INITIALIZER;

static void *work_through(void *data)
{
    nw_stream stream = data;
    pthread_mutex_lock(&sim_lock);
    while (!stream->destroyed || stream->done < stream->added) {
        if (stream->done == stream->added) {
            pthread_cond_wait(&sim_changed, &sim_lock);
            continue;
        }
        struct work work = stream->queue[stream->done % LAUNCH_QUEUE];
        if (work.run && !stream->context->fault) {
            pthread_mutex_unlock(&sim_lock);
            work.run(work.data, work.number);
            pthread_mutex_lock(&sim_lock);
        }
        stream->done++;
        pthread_cond_broadcast(&sim_changed);
    }
    pthread_mutex_unlock(&sim_lock);
    return NULL;
}

int cuStreamCreate(nw_stream *made, unsigned flags)
{
    (void)flags;
    nw_context context = sim_current_context();
    if (!context)
        return NW_CU_INVALID_CONTEXT;
    nw_stream stream = *made = calloc(1, sizeof *stream);
    stream->context = context;
    stream->next = __atomic_exchange_n(&context->streams, stream, __ATOMIC_SEQ_CST);
    pthread_t thread;
    pthread_create(&thread, NULL, work_through, stream);
    return pthread_detach(thread);
}

int cuStreamDestroy_v2(nw_stream stream)
{
    pthread_mutex_lock(&sim_lock);
    stream->destroyed = true;
    pthread_cond_broadcast(&sim_changed);
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

nw_stream sim_stream(nw_stream handle)
{
    if ((uintptr_t)handle > (uintptr_t)NW_CU_STREAM_PER_THREAD) {
        if (handle->destroyed)
            sim_crash("a destroyed stream was used");
        return handle;
    }
    nw_context context = sim_current_context();
    if (context && !context->default_stream)
        cuStreamCreate(&context->default_stream, 0);
    return context ? context->default_stream : NULL;
}

/* With the lock held. Blocks while the queue is full, as the real driver does. */
static void add(nw_stream stream, struct work work)
{
    while (stream->added - stream->done == LAUNCH_QUEUE)
        pthread_cond_wait(&sim_changed, &sim_lock);
    stream->queue[stream->added++ % LAUNCH_QUEUE] = work;
    pthread_cond_broadcast(&sim_changed);
}

int sim_enqueue(nw_stream handle, struct work work)
{
    nw_stream stream = sim_stream(handle);
    if (!stream)
        return NW_CU_INVALID_CONTEXT;
    pthread_mutex_lock(&sim_lock);
    if (stream->capture)
        sim_graph_add(stream->capture, work);
    else
        add(stream, work);
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

static void call_host_function(void *data, uint64_t function)
{
    ((void (*)(void *))function)(data);
}

int cuLaunchHostFunc(nw_stream stream, void (*function)(void *), void *data)
{
    return sim_enqueue(stream, (struct work){call_host_function, data, (uintptr_t)function});
}

static void drain(nw_stream stream)
{
    pthread_mutex_lock(&sim_lock);
    while (stream->done < stream->added)
        pthread_cond_wait(&sim_changed, &sim_lock);
    pthread_mutex_unlock(&sim_lock);
}

int cuStreamSynchronize(nw_stream handle)
{
    drain(sim_stream(handle));
    return sim_stream(handle)->context->fault;
}

int cuCtxSynchronize(void)
{
    for (nw_stream stream = sim_current_context()->streams; stream; stream = stream->next)
        drain(stream);
    return sim_current_context()->fault;
}

int cuStreamGetCtx(nw_stream handle, nw_context *context)
{
    nw_stream stream = sim_stream(handle);
    *context = stream ? stream->context : NULL;
    return stream ? 0 : NW_CU_INVALID_CONTEXT;
}

int cuEventCreate(nw_event *event, unsigned flags)
{
    nw_context context = sim_current_context();
    if (!context)
        return NW_CU_INVALID_CONTEXT;
    *event = calloc(1, sizeof **event);
    **event = (struct CUevent_st){.context = context,
                                  .resets = context->resets,
                                  .timed = !(flags & NW_CU_EVENT_DISABLE_TIMING)};
    const char *most = getenv("SIM_MOST_EVENTS");
    if (__atomic_add_fetch(&events, 1, __ATOMIC_RELAXED) >
        (most ? strtol(most, NULL, 10) : MOST_EVENTS))
        sim_crash("events are leaking");
    return 0;
}

static void check_alive(nw_event event)
{
    if (event->resets != event->context->resets)
        sim_crash("an event of a destroyed context was used");
}

int cuEventDestroy_v2(nw_event event)
{
    check_alive(event);
    __atomic_sub_fetch(&events, 1, __ATOMIC_RELAXED);
    if (!event->timed) /* else a stream may yet write to it */
        free(event);
    return 0;
}

static void note_time(void *event, uint64_t unused)
{
    (void)unused;
    clock_gettime(CLOCK_MONOTONIC, &((nw_event)event)->reached);
}

int cuEventRecord(nw_event event, nw_stream handle)
{
    check_alive(event);
    nw_stream stream = sim_stream(handle);
    if (!stream || stream->context != event->context)
        return CU_INVALID_HANDLE;
    if (stream->context != sim_current_context() && getenv("SIM_RECORD_NEEDS_CONTEXT"))
        return NW_CU_INVALID_CONTEXT;
    if (stream->capture)
        sim_crash("an event was recorded into a graph");
    pthread_mutex_lock(&sim_lock);
    add(stream, (struct work){event->timed ? note_time : NULL, event, 0});
    event->stream = stream;
    event->place = stream->added;
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

int cuEventQuery(nw_event event)
{
    check_alive(event);
    if (sim_breaks_a_capture())
        return CU_CAPTURE_UNSUPPORTED;
    pthread_mutex_lock(&sim_lock);
    bool reached = !event->stream || event->stream->done >= event->place;
    pthread_mutex_unlock(&sim_lock);
    return event->context->fault ? event->context->fault : reached ? 0 : NW_CU_NOT_READY;
}

int cuEventElapsedTime(float *milliseconds, nw_event start, nw_event stop)
{
    int result = start->timed && stop->timed ? cuEventQuery(stop) : CU_INVALID_HANDLE;
    if (!result)
        *milliseconds = (float)(stop->reached.tv_sec - start->reached.tv_sec) * 1e3F +
                        (float)(stop->reached.tv_nsec - start->reached.tv_nsec) / 1e6F;
    return result;
}
