/* A C job that hangs: at step 5, rank 1 skips the launch of a graph with an all-reduce.
 *
 *     nvcc graph_hang.c -lnccl -o graph_hang
 *     for rank in 0 1 2; do
 *         RANK=$rank WORLD_SIZE=3 LD_PRELOAD=libncclwatch.so NCCLWATCH_TIMEOUT=5 \
 *             ./graph_hang /tmp/id.$$ &
 *     done
 *     ncclwatch-report traces/
 *
 * With fewer GPUs than ranks, also set NCCL_HOSTID=rank-$rank and NCCL_SOCKET_IFNAME=lo. */
#include <cuda_runtime.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT 4096
#define CHECK(call) check((int)(call), #call)

static void check(int result, const char *what)
{
    if (result != 0) {
        fprintf(stderr, "%s gave %d\n", what, result);
        exit(1);
    }
}

/* Rank 0 writes the id to a new file, and the others wait until it is all there. */
static ncclUniqueId share_id(int rank, const char *path)
{
    ncclUniqueId id;
    if (rank == 0) {
        CHECK(ncclGetUniqueId(&id));
        FILE *file = fopen(path, "wx");
        CHECK(!file || fwrite(&id, sizeof id, 1, file) != 1 || fclose(file));
    }
    for (size_t got = 0; !got; usleep(10000)) {
        FILE *file = fopen(path, "r");
        got = file ? fread(&id, sizeof id, 1, file) : 0;
        CHECK(file && fclose(file));
    }
    return id;
}

int main(int argc, char **argv)
{
    const char *rank_text = getenv("RANK");
    const char *size_text = getenv("WORLD_SIZE");
    if (argc != 2 || !rank_text || !size_text) {
        fprintf(stderr, "usage: RANK=R WORLD_SIZE=N %s ID_FILE\n", argv[0]);
        return 2;
    }
    int rank = (int)strtol(rank_text, NULL, 10);
    int size = (int)strtol(size_text, NULL, 10);

    int gpus;
    void *values;
    cudaStream_t stream;
    ncclComm_t comm;
    CHECK(cudaGetDeviceCount(&gpus));
    CHECK(cudaSetDevice(rank % gpus));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&values, COUNT * sizeof(float)));
    CHECK(cudaMemset(values, 0, COUNT * sizeof(float)));
    CHECK(ncclCommInitRank(&comm, size, share_id(rank, argv[1]), rank));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(ncclAllReduce(values, values, COUNT, ncclFloat, ncclSum, comm, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));

    for (int step = 0; step < 10; step++) {
        if (rank == 1 && step == 5)
            sleep(3600);
        CHECK(cudaGraphLaunch(executable, stream));
        CHECK(cudaStreamSynchronize(stream));
        printf("rank %d finished step %d\n", rank, step);
        fflush(stdout);
    }
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    CHECK(ncclCommDestroy(comm));
    return 0;
}
