/* Signs that MPI moves data. A rank spins in MPI whether it waits for good or gets through a
 * million calls, so neither its stack nor its use of the CPU tells the two apart. */
#ifndef SOURCES_LIVE_MPI_H
#define SOURCES_LIVE_MPI_H

#include "sources/live/memory.h"

bool has_mpi(void);

/* A digest of the memory that MPI shares between a host's ranks. Each message there changes it. */
uint64_t digest_mpi_segments(uint32_t pid);

#endif
