/* Wrappers for MPI's calls that can wait. Every argument is a pointer or an integer, and is passed
 * on as a word, so one binary serves every MPI. They call the next MPI_ function and not PMPI_, so
 * that a profiler still sees the call. */
#include "hooks/mpi_entry.h"

#include <limits.h>
#include <string.h>

#include "loader/forwards.h"
#include "loader/next.h"
#include "ncclwatch/describe.h"
#include "waits/mpi.h"
#include "waits/unwinding.h"

#define FAILURE 16 /* an error class in every MPI */

// clang-format off
/* X(name, words passed on, form, the form's arguments). a0 is the call's first argument.
 * C stands for X in the rows of collectives. */
#define CALLS(X, C) \
    X(Init, 6, INIT, 0) X(Init_thread, 6, INIT, 0) X(Finalize, 6, FINALIZE, 0) \
    C(Barrier, 6, COLLECTIVE, Barrier, a0, ANY_COUNT, -1) \
    C(Allgatherv, 9, COLLECTIVE, Allgather, a7, ANY_COUNT, -1) \
    C(Gatherv, 9, COLLECTIVE, Gather, a8, ANY_COUNT, a7) \
    C(Scatterv, 9, COLLECTIVE, Scatter, a8, ANY_COUNT, a7) \
    C(Alltoallv, 9, COLLECTIVE, Alltoall, a8, ANY_COUNT, -1) \
    C(Reduce_scatter, 6, COLLECTIVE, Reduce_scatter, a5, ANY_COUNT, -1) \
    C(Reduce_scatter_block, 6, COLLECTIVE, Reduce_scatter, a5, ANY_COUNT, -1) \
    C(Scan, 6, COLLECTIVE, Scan, a5, ANY_COUNT, -1) \
    C(Exscan, 6, COLLECTIVE, Exscan, a5, ANY_COUNT, -1) \
    X(Comm_dup, 6, CREATE, Comm_dup, a1) X(Comm_split, 6, CREATE, Comm_split, a3) \
    X(Comm_split_type, 6, CREATE, Comm_split, a4) X(Comm_create, 6, CREATE, Comm_create, a2) \
    X(Cart_create, 6, CREATE, Cart_create, a5) X(Cart_sub, 6, CREATE, Comm_split, a2) \
    X(Comm_free, 6, FREE, 0) X(Comm_disconnect, 6, FREE, 0) \
    X(Probe, 6, TRANSFER, Probe, a2, a0, false) X(Mprobe, 6, TRANSFER, Probe, a2, a0, false) \
    X(Ibarrier, 6, POST, a0, a1, -1, true) X(Ibcast, 6, POST, a4, a5, -1, false) \
    X(Iallreduce, 9, POST, a5, a6, -1, true) \
    X(Wait, 6, WAIT, Wait, 1, a0) X(Waitall, 6, WAIT, Waitall, a0, a1) \
    X(Waitany, 6, WAIT, Waitany, a0, a1) X(Waitsome, 6, WAIT, Waitany, a0, a1) \
    X(Test, 6, POLL, 0) X(Testall, 6, POLL, 0) X(Testany, 6, POLL, 0) X(Testsome, 6, POLL, 0) \
    X(Iprobe, 6, POLL, 0) X(Improbe, 6, POLL, 0)

/* These also have a form with large counts, which mpi4py prefers. The third column is all of their
 * counts. Only a reduction's count has to be the same on all ranks. */
#define COUNTED_CALLS(X, C) \
    C(Bcast, 6, a1, COLLECTIVE, Bcast, a4, ANY_COUNT, a3) \
    C(Allreduce, 6, a2, COLLECTIVE, Allreduce, a5, (uint32_t)a2, -1) \
    C(Reduce, 9, a2, COLLECTIVE, Reduce, a6, (uint32_t)a2, a5) \
    C(Allgather, 9, a1 | a4, COLLECTIVE, Allgather, a6, ANY_COUNT, -1) \
    C(Gather, 9, a1 | a4, COLLECTIVE, Gather, a7, ANY_COUNT, a6) \
    C(Scatter, 9, a1 | a4, COLLECTIVE, Scatter, a7, ANY_COUNT, a6) \
    C(Alltoall, 9, a1 | a4, COLLECTIVE, Alltoall, a6, ANY_COUNT, -1) \
    X(Send, 6, a1, TRANSFER, Send, a5, a3, true) X(Ssend, 6, a1, TRANSFER, Send, a5, a3, true) \
    X(Recv, 9, a1, TRANSFER, Recv, a5, a3, false) \
    X(Sendrecv, 12, a1 | a6, TRANSFER, Sendrecv, a10, (int)a3 == (int)a8 ? (int)a8 : -1, true) \
    X(Isend, 9, a1, POST, a5, a6, a3, true) X(Issend, 9, a1, POST, a5, a6, a3, true) \
    X(Irecv, 9, a1, POST, a5, a6, a3, false)
// clang-format on

typedef nw_mpi_word word;
#define PARAMETERS_6 word a0, word a1, word a2, word a3, word a4, word a5
#define PARAMETERS_9 PARAMETERS_6, word a6, word a7, word a8
#define PARAMETERS_12 PARAMETERS_9, word a9, word a10, word a11
#define ARGUMENTS_6 a0, a1, a2, a3, a4, a5
#define ARGUMENTS_9 ARGUMENTS_6, a6, a7, a8
#define ARGUMENTS_12 ARGUMENTS_9, a9, a10, a11
#define ANY_COUNT NW_UNKNOWN_COUNT

#define INDEX(name, ...) INDEX_##name,
#define BOTH_INDEXES(name, ...) INDEX_##name, INDEX_##name##_c,
#define NAME(name, ...) "MPI_" #name,
#define BOTH_NAMES(name, ...) "MPI_" #name, "MPI_" #name "_c",
enum {
    CALLS(INDEX, INDEX) COUNTED_CALLS(BOTH_INDEXES, BOTH_INDEXES)
};
static const char *const names[] = {CALLS(NAME, NAME) COUNTED_CALLS(BOTH_NAMES, BOTH_NAMES)};
static struct nw_calling_module modules[NW_MOST_CALLING_MODULES];
static struct nw_forwards forwards = {names, NW_COUNT(names), .modules = modules};
_Static_assert(NW_COUNT(names) <= NW_MOST_FORWARDS, "room for them all");

bool nw_mpi_is_wrapped(const char *name)
{
    for (size_t i = 0; i < NW_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* Each form leaves the call's result in `result`. */
#define WATCHED(call)     \
    NW_WATCH_UNWINDING(); \
    result = call;        \
    nw_mpi_end()

#define INIT(call, unused)   \
    nw_mpi_init_begin(site); \
    result = call;           \
    nw_mpi_init_end(result)

#define FINALIZE(call, unused) \
    nw_mpi_finalize_begin();   \
    WATCHED(call);             \
    nw_mpi_finalize_end()

#define ARGS(id, count, root)                                                  \
    ((struct nw_args){count, (int)(root), NW_ID_MPI_##id, NW_UNKNOWN_DATATYPE, \
                      NW_UNKNOWN_REDUCTION})

#define COLLECTIVE(call, id, comm, count, root)           \
    nw_mpi_collective_begin(comm, ARGS(id, count, root)); \
    WATCHED(call)

#define CREATE(call, id, made)               \
    COLLECTIVE(call, id, a0, ANY_COUNT, -1); \
    if (!result)                             \
    nw_mpi_comm_made(a0, NW_ID_MPI_##id, (void *)(made))

#define FREE(call, unused)        \
    nw_mpi_comm_ends((void *)a0); \
    result = call

#define TRANSFER(call, id, comm, peer, sends)                        \
    nw_mpi_transfer_begin(comm, NW_ID_MPI_##id, (int)(peer), sends); \
    WATCHED(call)

#define POST(call, comm, request, peer, sends) \
    result = call;                             \
    if (!result)                               \
    nw_mpi_posted(comm, (void *)(request), (int)(peer), sends)

#define WAIT(call, id, count, requests)                                  \
    nw_mpi_wait_begin(NW_ID_MPI_##id, (int)(count), (void *)(requests)); \
    WATCHED(call)

#define POLL(call, unused) \
    nw_mpi_polls();        \
    result = call

#define WATCH(name, words, find, form, ...)                       \
    static int watch_##name(PARAMETERS_##words, const void *site) \
    {                                                             \
        int (*real)(PARAMETERS_##words) = REAL(name);             \
        int result;                                               \
        if (NW_RARELY(!real) && !(real = (find)))                 \
            return FAILURE;                                       \
        form(real(ARGUMENTS_##words), __VA_ARGS__);               \
        return result;                                            \
    }

#define WRAPPER(name, words, find, ...)                  \
    WATCH(name, words, find, __VA_ARGS__)                \
    NW_EXPORT int MPI_##name(PARAMETERS_##words);        \
    int MPI_##name(PARAMETERS_##words)                   \
    {                                                    \
        return watch_##name(ARGUMENTS_##words, NW_SITE); \
    }

/* A small collective takes under a microsecond, so collectives have a short path. */
#define COLLECTIVE_WRAPPER(name, words, find, form, id, comm, count, root)                  \
    __attribute__((noinline)) WATCH(name, words, find, form, id, comm, count, root)         \
        NW_EXPORT int MPI_##name(PARAMETERS_##words);                                       \
    int MPI_##name(PARAMETERS_##words)                                                      \
    {                                                                                       \
        int (*real)(PARAMETERS_##words) = nw_known_forward(modules, INDEX_##name, NW_SITE); \
        struct nw_comm *entry =                                                             \
            real ? nw_mpi_short_path_begin(comm, ARGS(id, count, root)) : NULL;             \
        if (NW_RARELY(!entry))                                                              \
            return watch_##name(ARGUMENTS_##words, NW_SITE);                                \
        NW_WATCH_UNWINDING();                                                               \
        int result = real(ARGUMENTS_##words);                                               \
        nw_mpi_short_path_end(entry);                                                       \
        return result;                                                                      \
    }

#define REAL(name) nw_forward(&forwards, INDEX_##name, site)
#define PLAIN(name, words, ...) WRAPPER(name, words, NULL, __VA_ARGS__)
#define PLAIN_COLLECTIVE(name, words, ...) COLLECTIVE_WRAPPER(name, words, NULL, __VA_ARGS__)

/* A weak reference finds the shim's large form even where the library has none. */
#define BOTH_FORMS(wrapper, name, words, counts, ...) \
    wrapper(name, words, NULL, __VA_ARGS__)           \
        wrapper(name##_c, words, (counts) <= INT_MAX ? REAL(name) : NULL, __VA_ARGS__)
#define COUNTED(...) BOTH_FORMS(WRAPPER, __VA_ARGS__)
#define COUNTED_COLLECTIVE(...) BOTH_FORMS(COLLECTIVE_WRAPPER, __VA_ARGS__)

CALLS(PLAIN, PLAIN_COLLECTIVE)
COUNTED_CALLS(COUNTED, COUNTED_COLLECTIVE)
