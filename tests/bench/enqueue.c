/* enqueue ncclAllReduce|ncclBroadcast ROUNDS...
 *
 * The host time of real calls between two ranks, on a new communicator for each ROUNDS: past the
 * shim, through it, past it between two events, and with all three of the driver's calls that the
 * shim must make, in turns. A line is a round: the shim's
 * launches by its end, then for each way the microseconds of a batch's first call and the mean of
 * its others. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "two_ranks.h"

enum way {
    DIRECT,
    THROUGH_SHIM,
    TWO_EVENTS,
    DRIVER_CALLS,
    WAYS,
};

/* A broadcast takes its root where an all-reduce takes its reduction. */
static __typeof__(ncclAllReduce) *direct, *wrapped;
static __typeof__(cuEventRecord) *record; /* the driver's own, and not the shim's */
static nw_event before, after;

static double time_calls(enum way way, int calls)
{
    __typeof__(ncclAllReduce) *call = way == THROUGH_SHIM ? wrapped : direct;
    double began = now_us();
    for (int i = 0; i < calls; i++) {
        unsigned status;
        if (way == DRIVER_CALLS)
            must(cuStreamIsCapturing(stream, &status), "cuStreamIsCapturing");
        if (way >= TWO_EVENTS)
            must(record(before, stream), "cuEventRecord");
        must(call(values, values, COUNT, FLOAT32, 0, comm, stream), "the call");
        if (way >= TWO_EVENTS)
            must(record(after, stream), "cuEventRecord");
    }
    return (now_us() - began) / calls;
}

static void compare(int rounds)
{
    for (int round = 0; round < rounds; round++) {
        double first[WAYS];
        double others[WAYS];
        /* In four rounds, each way follows each other way once. */
        static const int order[WAYS] = {0, 1, 3, 2};
        for (int turn = 0; turn < WAYS; turn++) {
            enum way way = (round + order[turn]) % WAYS;
            must(cuStreamSynchronize(stream), "cuStreamSynchronize");
            first[way] = time_calls(way, 1);
            others[way] = time_calls(way, BATCH - 1);
        }
        printf("%d", 1 + (round + 1) * BATCH);
        for (int way = 0; way < WAYS; way++)
            printf(" %f %f", first[way], others[way]);
        printf("\n");
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    must(argc < 3, "counting the arguments");
    bool reduces = strcmp(argv[1], "ncclAllReduce") == 0;
    wrapped = reduces ? ncclAllReduce : ncclBroadcast;
    direct = dlsym(RTLD_DEFAULT, reduces ? "pncclAllReduce" : "pncclBroadcast");
    __typeof__(dlsym) *unhooked = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
    record = unhooked(dlopen("libcuda.so.1", RTLD_NOW), "cuEventRecord");
    must(!direct || !record, "looking for NCCL's and the driver's own functions");
    start_two_ranks();
    must(cuEventCreate(&before, NW_CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    must(cuEventCreate(&after, NW_CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    for (int i = 2; i < argc; i++) {
        join();
        time_calls(THROUGH_SHIM, 1); /* NCCL connects */
        compare((int)strtol(argv[i], NULL, 10));
        must(cuStreamSynchronize(stream), "cuStreamSynchronize");
    }
    return leave();
}
