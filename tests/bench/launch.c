/* launch PAIRS
 *
 * What the shim adds to the driver's calls that put work on a stream, by the thread's CPU time. A
 * line is a function's name and the nanoseconds added to a call, in one pair of batches. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gpu_api.h"

#define BATCH 64    /* short, since a real driver's speed drifts */
#define KERNELS 256 /* about as many as a training step uses */

static void *kernels[KERNELS];
static nw_stream stream;
static unsigned next;
static nw_event event;

static void must(int result, const char *what)
{
    if (result) {
        fprintf(stderr, "%s gave %d\n", what, result);
        exit(1);
    }
}

static double cpu_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int launch(void *function, void *kernel)
{
    return ((__typeof__(cuLaunchKernel) *)function)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL,
                                                    NULL);
}

static int launch_extended(void *function, void *kernel)
{
    struct launch_config config = {.start = {{1, 1, 1, 1, 1, 1, 0}, stream}};
    return ((__typeof__(cuLaunchKernelEx) *)function)(&config, kernel, NULL, NULL);
}

static int wait_for_event(void *function, void *kernel)
{
    (void)kernel;
    return ((__typeof__(cuStreamWaitEvent) *)function)(stream, event, 0);
}

static double time_batch(int (*call)(void *, void *), void *function)
{
    must(cuStreamSynchronize(stream), "cuStreamSynchronize");
    double began = cpu_ns();
    for (int i = 0; i < BATCH; i++)
        must(call(function, kernels[next++ % KERNELS]), "the call");
    return (cpu_ns() - began) / BATCH;
}

/* The shim does not hook libc's own dlsym. */
static void compare(const char *name, int (*call)(void *, void *), long pairs)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(dlsym) *unhooked = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
    void *ways[] = {unhooked(driver, name), dlsym(driver, name)};
    must(!ways[0] || ways[0] == ways[1], "looking for the shim's entry point");
    for (long pair = 0; pair < pairs; pair++) {
        double times[2];
        times[pair % 2] = time_batch(call, ways[pair % 2]);
        times[1 - pair % 2] = time_batch(call, ways[1 - pair % 2]);
        printf("%s %f\n", name, times[1] - times[0]);
    }
}

static void load_kernels(void)
{
    static char code[KERNELS * 64];
    char name[32];
    void *module;
    int length = snprintf(code, sizeof code, ".version 6.0\n.target sm_50\n.address_size 64\n");
    for (int i = 0; i < KERNELS; i++)
        length += snprintf(code + length, sizeof code - (size_t)length,
                           ".visible .entry empty%d() {\n  ret;\n}\n", i);
    must(cuModuleLoadData(&module, code), "cuModuleLoadData");
    for (int i = 0; i < KERNELS; i++) {
        snprintf(name, sizeof name, "empty%d", i);
        must(cuModuleGetFunction(&kernels[i], module, name), "cuModuleGetFunction");
    }
}

int main(int argc, char **argv)
{
    nw_context context;
    nw_nccl_id id;
    nw_nccl_comm comm;
    must(argc != 2, "counting the arguments");
    must(cuInit(0), "cuInit");
    must(cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
    must(cuCtxSetCurrent(context), "cuCtxSetCurrent");
    must(cuStreamCreate(&stream, 1), "cuStreamCreate");
    must(cuEventCreate(&event, NW_CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    /* Launches are logged from the first communicator on. */
    must(ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 1, id, 0), "making a communicator");
    load_kernels();
    long pairs = strtol(argv[1], NULL, 10);
    compare("cuLaunchKernel", launch, pairs);
    compare("cuLaunchKernelEx", launch_extended, pairs);
    compare("cuStreamWaitEvent", wait_for_event, pairs);
    return ncclCommDestroy(comm);
}
