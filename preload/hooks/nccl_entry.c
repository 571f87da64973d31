#include "hooks/nccl_entry.h"

#include <string.h>

#include "base/state.h"
#include "base/system.h"
#include "libs/nccl_library.h"
#include "nccl/fast_path.h"

#define LIST(...) __VA_ARGS__

static const struct nw_library *choose_library(const struct nw_call *call, int index,
                                               bool *internal)
{
    *internal = nw_inside != NULL;
    if (index != NW_FIND_LIBRARY)
        return nw_library_at((unsigned)index);
    return nw_inside ? nw_inside : nw_library_of_caller(call->site, internal);
}

static void complain_of_no_target(const struct nw_call *call)
{
    static bool said;
    if (!NW_SWAP(said, true))
        nw_say("the job called %s, which no loaded NCCL has", nw_call_name(call->number));
}

NW_HOT_APART static void *enter(struct nw_call *call, int index)
{
    int saved_errno = errno;
    bool internal;
    call->outer = nw_inside;
    call->library = choose_library(call, index, &internal);
    if (NW_USUALLY(call->library && !internal && nw_activate())) {
        call->comm = nw_comm_find(call->handle);
        /* A tail call hides the true caller, and no copy may get another's communicator. */
        if (call->comm && index == NW_FIND_LIBRARY &&
            NW_RARELY(call->comm->library->copy != call->library->copy))
            call->library = call->comm->library;
        nw_inside = call->library;
        nw_call_begin(call);
    }
    nw_inside = call->library;
    void *real = call->library ? call->library->real[call->number] : NULL;
    if (!real)
        complain_of_no_target(call);
    errno = saved_errno;
    return real;
}

NW_HOT_APART static int leave(struct nw_call *call, int result)
{
    if (call->caller) {
        int saved_errno = errno;
        nw_call_end(call, result);
        errno = saved_errno;
    }
    nw_inside = call->outer;
    return result;
}

/* NCCL calls some of its own functions through the PLT. ncclBcast, which PyTorch uses, is one. */
static inline void *real_of_inner_call(unsigned id, int index)
{
    return index == NW_FIND_LIBRARY && nw_inside ? nw_inside->real[id] : NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists that bring their own
#define CALL(id, kept)                                                 \
    {                                                                  \
        .number = (id), .site = __builtin_return_address(0), LIST kept \
    }
#define ENTRY(symbol, index, id, parameters, arguments, kept)                                   \
    __attribute__((flatten)) int symbol parameters                                              \
    {                                                                                           \
        int(*real) parameters = real_of_inner_call(id, index);                                  \
        if (NW_RARELY(real))                                                                    \
            return real arguments;                                                              \
        if (nw_is_collective(nw_call_action(id))) {                                             \
            struct nw_fast_call fast = nw_fast_call_of(&(struct nw_call)CALL(id, kept), index); \
            if (NW_USUALLY(real = nw_fast_path_begin(&fast)))                                   \
                return nw_fast_path_end(real arguments);                                        \
        }                                                                                       \
        struct nw_call call = CALL(id, kept);                                                   \
        real = enter(&call, index);                                                             \
        return leave(&call, real ? real arguments : NW_NCCL_INTERNAL_ERROR);                    \
    }

/* The export finds its library by its caller. dlsym gives out the others, one set a library. */
#define ENTRIES(id, name, action, since, parameters, ...)                                \
    NW_EXPORT int name parameters;                                                       \
    ENTRY(name, NW_FIND_LIBRARY, id, parameters, __VA_ARGS__)                            \
    static ENTRY(name##_0, 0, id, parameters, __VA_ARGS__) static ENTRY(                 \
        name##_1, 1, id, parameters,                                                     \
        __VA_ARGS__) static ENTRY(name##_2, 2, id, parameters,                           \
                                  __VA_ARGS__) static ENTRY(name##_3, 3, id, parameters, \
                                                            __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)
NW_NCCL_CALLS(ENTRIES)

#define ENTRY_SET(id, name, ...) [id] = {name##_0, name##_1, name##_2, name##_3},
static void *const entry_sets[][4] = {NW_NCCL_CALLS(ENTRY_SET)};

unsigned nw_nccl_call_named(const char *name)
{
    if (strncmp(name, "nccl", 4) != 0)
        return 0;
    for (unsigned call = 1; call < NW_COUNT(entry_sets); call++)
        if (nw_call_name(call) && strcmp(name, nw_call_name(call)) == 0)
            return call;
    return 0;
}

void *nw_nccl_entry_for(void *scope, unsigned call, void *real)
{
    const struct nw_library *library = nw_library_of_scope(scope);
    /* Where the two differ, the job's answer came from before the shim or from another hook. */
    if (!library || library->real[call] != real)
        return real;
    if (library->index < NW_COUNT(entry_sets[call]))
        return entry_sets[call][library->index];
    nw_note_gap(NW_GAP_EXTRA_COPY);
    return real;
}
