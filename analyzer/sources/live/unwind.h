/* Native stacks of threads that are never stopped. /proc gives a parked thread's stack pointer and
 * program counter, and no other register; of a running thread it gives nothing. */
#ifndef SOURCES_LIVE_UNWIND_H
#define SOURCES_LIVE_UNWIND_H

#include "introspect/system_calls.h"
#include "sources/live/memory.h"

struct native_frame {
    uintptr_t pc;  /* within the instruction */
    bool inferred; /* found by searching the stack */
};

/* Each returns the frames, innermost first. */
GArray *unwind_parked(const struct nw_parking *parking);

/* For a running thread whose stack ends at `top`. It is empty unless the thread is inside CUDA or
 * NCCL, and then it begins where the thread entered them. Unless that `is_likely`, less is guessed.
 */
GArray *unwind_from_gpu_library(uintptr_t top, bool is_likely);

/* The same for a thread that spins in MPI. It can take a second. */
GArray *unwind_from_mpi(uintptr_t top);

/* From where the thread called MPI, though that call may have returned; or 0. */
uintptr_t last_mpi_call_site(uintptr_t top);

#endif
