/* A loop of broadcasts in C: mpi_loop LIBRARY CONDUCT. It needs no mpi.h, and so serves both ABIs.
 * Rank 1 behaves as CONDUCT says, and the job ends once a file "stop" exists. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MPICH_WORLD 0x44000000
#define MPICH_BYTE 0x4c00010d

static void *handle(void *mpi, const char *open_mpis, uintptr_t mpichs)
{
    void *found = dlsym(mpi, open_mpis);
    return found ? found : (void *)mpichs;
}

int main(int argc, char **argv)
{
    void *mpi = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!mpi)
        return 2;
    int (*init)(void *, void *) = dlsym(mpi, "MPI_Init");
    int (*rank_of)(void *, int *) = dlsym(mpi, "MPI_Comm_rank");
    int (*barrier)(void *) = dlsym(mpi, "MPI_Barrier");
    int (*broadcast)(void *, int, void *, int, void *) = dlsym(mpi, "MPI_Bcast");
    int (*finalize)(void) = dlsym(mpi, "MPI_Finalize");
    void *world = handle(mpi, "ompi_mpi_comm_world", MPICH_WORLD);
    void *byte = handle(mpi, "ompi_mpi_byte", MPICH_BYTE);
    bool sleeps = strcmp(argv[2], "sleeps") == 0;
    bool spins = strcmp(argv[2], "spins") == 0;
    bool lags = strcmp(argv[2], "lags") == 0;
    bool leaves = strcmp(argv[2], "leaves") == 0;
    int rank;
    init(NULL, NULL);
    rank_of(world, &rank);
    barrier(world);
    if (rank == 0)
        fputs("job: ready\n", stderr);
    for (bool stops = false; !stops;) {
        while (rank == 1 && sleeps)
            pause();
        for (volatile bool forever = rank == 1 && spins; forever;)
            ; /* which leaves the frames of its last call on the stack */
        if (rank == 1 && leaves)
            break;
        if (rank == 1 && lags)
            usleep(20000);
        stops = rank == 1 && access("stop", F_OK) == 0;
        broadcast(&stops, 1, byte, 1, world);
    }
    return finalize();
}
