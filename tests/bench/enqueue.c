/* enqueue ncclAllReduce|ncclBroadcast ROUNDS
 *
 * The host time of real calls between two ranks of a new communicator: past the shim, through it,
 * and past it between two events, in turns. A line is a round: the shim's launches by its end, then
 * for each way the microseconds of a batch's first call and the mean of its others. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "gpu_api.h"

#define BATCH 20
#define COUNT 256
#define FLOAT32 7

enum way {
    DIRECT,
    THROUGH_SHIM,
    TWO_EVENTS,
    WAYS,
};

/* A broadcast takes its root where an all-reduce takes its reduction. */
static __typeof__(ncclAllReduce) *direct, *wrapped;
static nw_nccl_comm comm;
static nw_stream stream;
static nw_event before, after;
static void *values;

static void must(int result, const char *what)
{
    if (result) {
        fprintf(stderr, "%s gave %d\n", what, result);
        exit(1);
    }
}

static double now_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static double time_calls(enum way way, int calls)
{
    __typeof__(ncclAllReduce) *call = way == THROUGH_SHIM ? wrapped : direct;
    double began = now_us();
    for (int i = 0; i < calls; i++) {
        if (way == TWO_EVENTS)
            must(cuEventRecord(before, stream), "cuEventRecord");
        must(call(values, values, COUNT, FLOAT32, 0, comm, stream), "the call");
        if (way == TWO_EVENTS)
            must(cuEventRecord(after, stream), "cuEventRecord");
    }
    return (now_us() - began) / calls;
}

static void compare(int rounds)
{
    for (int round = 0; round < rounds; round++) {
        double first[WAYS];
        double others[WAYS];
        for (int turn = 0; turn < WAYS; turn++) { /* all six orders come up */
            enum way way = (round + turn * (1 + round % 2)) % WAYS;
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

static void join(int rank, const int channel[2])
{
    nw_context context;
    nw_nccl_id id;
    setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    must(cuInit(0), "cuInit");
    must(cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
    must(cuCtxSetCurrent(context), "cuCtxSetCurrent");
    must(cuStreamCreate(&stream, 1), "cuStreamCreate");
    must(cuMemAlloc_v2(&values, COUNT * sizeof(float)), "cuMemAlloc");
    must(cuEventCreate(&before, NW_CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    must(cuEventCreate(&after, NW_CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    if (rank == 0)
        must(ncclGetUniqueId(&id) || write(channel[1], &id, sizeof id) != sizeof id, "sending");
    close(channel[1]);
    if (rank == 1)
        must(read(channel[0], &id, sizeof id) != sizeof id, "receiving");
    must(ncclCommInitRank(&comm, 2, id, rank), "ncclCommInitRank");
}

int main(int argc, char **argv)
{
    int channel[2];
    must(argc != 3, "counting the arguments");
    bool reduces = strcmp(argv[1], "ncclAllReduce") == 0;
    wrapped = reduces ? ncclAllReduce : ncclBroadcast;
    direct = dlsym(RTLD_DEFAULT, reduces ? "pncclAllReduce" : "pncclBroadcast");
    must(!direct, "looking for NCCL's own function");
    must(pipe(channel), "pipe");
    pid_t child = fork();
    must(child < 0, "fork");
    join(child == 0, channel);
    time_calls(THROUGH_SHIM, 1); /* NCCL connects */
    compare((int)strtol(argv[2], NULL, 10));
    must(cuStreamSynchronize(stream), "cuStreamSynchronize");
    must(ncclCommDestroy(comm), "ncclCommDestroy");
    int status = 0;
    return child && (waitpid(child, &status, 0) < 0 || status);
}
