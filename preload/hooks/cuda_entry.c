#include "hooks/cuda_entry.h"

#include <string.h>

#include "base/settings.h"
#include "base/state.h"
#include "gpu/stream_log.h"
#include "libs/nccl_library.h"
#include "loader/loader.h"
#include "nccl/cuda_calls.h"
#include "ncclwatch/cuda_abi.h"
#include "record/recorder.h"

/* X(symbol, role, whether stream 0 means the per-thread stream) */
#define HOOKED(X)                                                      \
    X(cuGetProcAddress, NW_ROLE_LOOKUP, false)                         \
    X(cuGetProcAddress_v2, NW_ROLE_LOOKUP, false)                      \
    X(cuLaunchKernelEx, NW_ROLE_KERNEL_EX, false)                      \
    X(cuLaunchKernelEx_ptsz, NW_ROLE_KERNEL_EX, true)                  \
    X(cuEventRecord, NW_ROLE_RECORD_EVENT, false)                      \
    X(cuEventRecord_ptsz, NW_ROLE_RECORD_EVENT, true)                  \
    X(cuEventRecordWithFlags, NW_ROLE_RECORD_EVENT, false)             \
    X(cuEventRecordWithFlags_ptsz, NW_ROLE_RECORD_EVENT, true)         \
    X(cuStreamWaitEvent, NW_ROLE_WAIT_EVENT, false)                    \
    X(cuStreamWaitEvent_ptsz, NW_ROLE_WAIT_EVENT, true)                \
    X(cuStreamWaitValue32, NW_ROLE_OTHER_WORK, false)                  \
    X(cuStreamWaitValue32_ptsz, NW_ROLE_OTHER_WORK, true)              \
    X(cuStreamWaitValue32_v2, NW_ROLE_OTHER_WORK, false)               \
    X(cuStreamWaitValue32_v2_ptsz, NW_ROLE_OTHER_WORK, true)           \
    X(cuStreamWaitValue64, NW_ROLE_OTHER_WORK, false)                  \
    X(cuStreamWaitValue64_ptsz, NW_ROLE_OTHER_WORK, true)              \
    X(cuStreamWaitValue64_v2, NW_ROLE_OTHER_WORK, false)               \
    X(cuStreamWaitValue64_v2_ptsz, NW_ROLE_OTHER_WORK, true)           \
    X(cuStreamBatchMemOp, NW_ROLE_OTHER_WORK, false)                   \
    X(cuStreamBatchMemOp_ptsz, NW_ROLE_OTHER_WORK, true)               \
    X(cuStreamBatchMemOp_v2, NW_ROLE_OTHER_WORK, false)                \
    X(cuStreamBatchMemOp_v2_ptsz, NW_ROLE_OTHER_WORK, true)            \
    X(cuLaunchHostFunc, NW_ROLE_OTHER_WORK, false)                     \
    X(cuLaunchHostFunc_ptsz, NW_ROLE_OTHER_WORK, true)                 \
    X(cuStreamAddCallback, NW_ROLE_OTHER_WORK, false)                  \
    X(cuStreamAddCallback_ptsz, NW_ROLE_OTHER_WORK, true)              \
    X(cuStreamBeginCaptureToGraph, NW_ROLE_RESUME_CAPTURE, false)      \
    X(cuStreamBeginCaptureToGraph_ptsz, NW_ROLE_RESUME_CAPTURE, false) \
    X(cuStreamEndCapture, NW_ROLE_END_CAPTURE, false)                  \
    X(cuStreamEndCapture_ptsz, NW_ROLE_END_CAPTURE, false)             \
    X(cuGraphAddKernelNode, NW_ROLE_ADD_KERNEL, false)                 \
    X(cuGraphAddKernelNode_v2, NW_ROLE_ADD_KERNEL, false)              \
    X(cuModuleUnload, NW_ROLE_UNLOAD, false)                           \
    X(cuLibraryUnload, NW_ROLE_UNLOAD, false)                          \
    X(cuGraphLaunch, NW_ROLE_LAUNCH, false)                            \
    X(cuGraphLaunch_ptsz, NW_ROLE_LAUNCH, true)                        \
    X(cuStreamBeginCapture, NW_ROLE_BEGIN_CAPTURE, false)              \
    X(cuStreamBeginCapture_ptsz, NW_ROLE_BEGIN_CAPTURE, true)          \
    X(cuStreamBeginCapture_v2, NW_ROLE_BEGIN_CAPTURE, false)           \
    X(cuStreamBeginCapture_v2_ptsz, NW_ROLE_BEGIN_CAPTURE, true)       \
    X(cuGraphCreate, NW_ROLE_CREATE, false)                            \
    X(cuGraphClone, NW_ROLE_CLONE, false)                              \
    X(cuGraphAddChildGraphNode, NW_ROLE_ADD_CHILD, false)              \
    X(cuGraphAddNode_v2, NW_ROLE_ADD_NODE, false)                      \
    X(cuGraphInstantiate, NW_ROLE_INSTANTIATE, false)                  \
    X(cuGraphInstantiate_v2, NW_ROLE_INSTANTIATE, false)               \
    X(cuGraphInstantiateWithFlags, NW_ROLE_INSTANTIATE, false)         \
    X(cuGraphInstantiateWithParams, NW_ROLE_INSTANTIATE, false)        \
    X(cuGraphInstantiateWithParams_ptsz, NW_ROLE_INSTANTIATE, false)   \
    X(cuGraphExecUpdate, NW_ROLE_UPDATE, false)                        \
    X(cuGraphExecUpdate_v2, NW_ROLE_UPDATE, false)                     \
    X(cuGraphDestroy, NW_ROLE_DESTROY_GRAPH, false)                    \
    X(cuGraphExecDestroy, NW_ROLE_DESTROY_GRAPH, false)                \
    X(cuStreamDestroy, NW_ROLE_DESTROY_STREAM, false)                  \
    X(cuStreamDestroy_v2, NW_ROLE_DESTROY_STREAM, false)               \
    X(cuStreamSynchronize, NW_ROLE_SYNC_STREAM, false)                 \
    X(cuStreamSynchronize_ptsz, NW_ROLE_SYNC_STREAM, true)             \
    X(cuEventSynchronize, NW_ROLE_SYNC_EVENT, false)                   \
    X(cuCtxSynchronize, NW_ROLE_SYNC_CONTEXT, false)                   \
    X(cuCtxSynchronize_v2, NW_ROLE_SYNC_CONTEXT, false)                \
    X(cuMemcpy, NW_ROLE_COPY, false)                                   \
    X(cuMemcpy_ptds, NW_ROLE_COPY, false)                              \
    X(cuMemcpyAsync, NW_ROLE_COPY, false)                              \
    X(cuMemcpyAsync_ptsz, NW_ROLE_COPY, false)                         \
    X(cuMemcpyDtoH, NW_ROLE_COPY, false)                               \
    X(cuMemcpyDtoH_v2, NW_ROLE_COPY, false)                            \
    X(cuMemcpyDtoH_v2_ptds, NW_ROLE_COPY, false)                       \
    X(cuMemcpyDtoHAsync, NW_ROLE_COPY, false)                          \
    X(cuMemcpyDtoHAsync_v2, NW_ROLE_COPY, false)                       \
    X(cuMemcpyDtoHAsync_v2_ptsz, NW_ROLE_COPY, false)                  \
    X(cuMemcpyHtoD, NW_ROLE_COPY, false)                               \
    X(cuMemcpyHtoD_v2, NW_ROLE_COPY, false)                            \
    X(cuMemcpyHtoD_v2_ptds, NW_ROLE_COPY, false)                       \
    X(cuMemcpyHtoDAsync, NW_ROLE_COPY, false)                          \
    X(cuMemcpyHtoDAsync_v2, NW_ROLE_COPY, false)                       \
    X(cuMemcpyHtoDAsync_v2_ptsz, NW_ROLE_COPY, false)                  \
    X(cuMemFree, NW_ROLE_FREE, false)                                  \
    X(cuMemFree_v2, NW_ROLE_FREE, false)                               \
    X(cuMemAlloc, NW_ROLE_ALLOCATE, false)                             \
    X(cuMemAlloc_v2, NW_ROLE_ALLOCATE, false)                          \
    X(cuMemCreate, NW_ROLE_ALLOCATE, false)                            \
    X(cuMemAllocAsync, NW_ROLE_ALLOCATE, false)                        \
    X(cuMemAllocAsync_ptsz, NW_ROLE_ALLOCATE, false)                   \
    X(cuCtxDestroy, NW_ROLE_DESTROY_CONTEXT, false)                    \
    X(cuCtxDestroy_v2, NW_ROLE_DESTROY_CONTEXT, false)                 \
    X(cuCtxDetach, NW_ROLE_DESTROY_CONTEXT, false)                     \
    X(cuDevicePrimaryCtxReset, NW_ROLE_RESET_DEVICE, false)            \
    X(cuDevicePrimaryCtxReset_v2, NW_ROLE_RESET_DEVICE, false)         \
    X(cuDevicePrimaryCtxRelease, NW_ROLE_RELEASE_PRIMARY, false)       \
    X(cuDevicePrimaryCtxRelease_v2, NW_ROLE_RELEASE_PRIMARY, false)    \
    X(cuGreenCtxDestroy, NW_ROLE_DESTROY_GREEN, false)

/* These take more arguments than fit in registers, and have entry points of another shape. */
#define HOOKED_KERNEL_LAUNCHES(X)                       \
    X(cuLaunchKernel, NW_ROLE_KERNEL, false)            \
    X(cuLaunchKernel_ptsz, NW_ROLE_KERNEL, true)        \
    X(cuLaunchCooperativeKernel, NW_ROLE_KERNEL, false) \
    X(cuLaunchCooperativeKernel_ptsz, NW_ROLE_KERNEL, true)

/* The first version of cuGraphAddNode that has the signature of its _v2 export. */
#define ADD_NODE_V2_SINCE 12030

struct hooked {
    const char *name;
    enum nw_cuda_role role;
    bool per_thread;
};

#define HOOKED_ROW(symbol, role, per_thread) {#symbol, role, per_thread},
static const struct hooked hooked[] = {HOOKED(HOOKED_ROW) HOOKED_KERNEL_LAUNCHES(HOOKED_ROW)};

/* One name can have several real functions: one for each CUDA version and kind of stream. Each
 * gets an entry point of its own from this pool. The first few are for kernel launches. */
#define KERNEL_LAUNCH_HOOKS 16
static struct nw_cuda_hook hooks[256];
static uint32_t hooks_claimed[NW_COUNT(hooks)];

/* Missing any other call costs evidence, but missing the end of a context could crash the job. */
#define KEPT_FOR_CONTEXTS 16

static int dispatch(const struct nw_cuda_hook *hook, const void *site, void **arguments);

#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f
#define DISPATCH(hook)                       \
    (nw_is_stream_work((hook)->role)         \
         ? add_stream_work(a, b, c, d, hook) \
         : dispatch(hook, __builtin_return_address(0), (void *[]){a, b, c, d, e, f}))

/* cuLaunchKernel(function, three sizes of the grid, three of the block, shared bytes, stream,
 * parameters, extra). Both architectures give each a register or 8 bytes of stack. A cooperative
 * launch has no `extra`, and ignores the word of its caller's frame that is passed on for it. */
#define KERNEL_PARAMETERS PARAMETERS, void *g, void *h, void *stream, void *j, void *k
#define KERNEL_ARGUMENTS a, b, c, d, e, f, g, h, stream, j, k

/* What NCCL enqueues within a call is logged once, with that call's marker. */
static inline bool is_logged(int result)
{
    return NW_USUALLY(result == NW_CU_SUCCESS) && !nw_inside;
}

/* A job makes these calls all the time, so they are only forwarded and logged. None takes more than
 * four arguments, which stay in their registers. */
NW_HOT_APART static int add_stream_work(void *a, void *b, void *c, void *d,
                                        const struct nw_cuda_hook *hook)
{
    int result = hook->real(a, b, c, d, NULL, NULL);
    if (!is_logged(result))
        return result;
    if (hook->role == NW_ROLE_KERNEL_EX)
        nw_log_kernel(nw_hooked_stream(hook, ((const nw_launch_config *)a)->stream), b);
    else if (hook->role == NW_ROLE_RECORD_EVENT)
        nw_log_event(NW_LOG_RECORD, nw_hooked_stream(hook, b), a);
    else if (hook->role == NW_ROLE_WAIT_EVENT)
        nw_log_event(NW_LOG_WAIT, nw_hooked_stream(hook, a), b);
    else
        nw_log_other_work(nw_hooked_stream(hook, a));
    return result;
}

static inline int launch_kernel(const struct nw_cuda_hook *hook, KERNEL_PARAMETERS)
{
    int result = ((int (*)(KERNEL_PARAMETERS))(void *)hook->real)(KERNEL_ARGUMENTS);
    if (is_logged(result))
        nw_log_kernel(nw_hooked_stream(hook, stream), a);
    return result;
}

// clang-format off
#define EIGHT(X, high) X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define KERNEL_POOL(X) EIGHT(X, 00) EIGHT(X, 01)
#define POOL(X) EIGHT(X, 02) EIGHT(X, 03) EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07) \
    EIGHT(X, 010) EIGHT(X, 011) EIGHT(X, 012) EIGHT(X, 013) EIGHT(X, 014) EIGHT(X, 015) EIGHT(X, 016) EIGHT(X, 017) \
    EIGHT(X, 020) EIGHT(X, 021) EIGHT(X, 022) EIGHT(X, 023) EIGHT(X, 024) EIGHT(X, 025) EIGHT(X, 026) EIGHT(X, 027) \
    EIGHT(X, 030) EIGHT(X, 031) EIGHT(X, 032) EIGHT(X, 033) EIGHT(X, 034) EIGHT(X, 035) EIGHT(X, 036) EIGHT(X, 037)
#define KERNEL_POOL_ENTRY(octal) static int entry_##octal(KERNEL_PARAMETERS) { return launch_kernel(&hooks[octal], KERNEL_ARGUMENTS); }
#define POOL_ENTRY(octal) static int entry_##octal(PARAMETERS) { return DISPATCH(&hooks[octal]); }
#define POOL_ADDRESS(octal) entry_##octal,
KERNEL_POOL(KERNEL_POOL_ENTRY)
POOL(POOL_ENTRY)
static void *const entries[NW_COUNT(hooks)] = {KERNEL_POOL(POOL_ADDRESS) POOL(POOL_ADDRESS)};
// clang-format on

static const struct hooked *find_hooked(const char *name)
{
    if (name[0] != 'c' || name[1] != 'u')
        return NULL;
    for (size_t i = 0; i < NW_COUNT(hooked); i++)
        if (strcmp(name, hooked[i].name) == 0)
            return &hooked[i];
    return NULL;
}

bool nw_cuda_is_hooked(const char *name)
{
    return find_hooked(name) != NULL;
}

/* Free of locks, so that it is safe after a fork. Two threads that race may each
 * claim an entry point for the same function, which is harmless. */
static void *entry_for(enum nw_cuda_role role, bool per_thread, void *real)
{
    if (nw_in_shim(real) || (nw_serves_kernel_names(role) && !nw_settings_names_kernels()))
        return real;
    size_t end = role == NW_ROLE_KERNEL
                     ? KERNEL_LAUNCH_HOOKS
                     : NW_COUNT(hooks) - (nw_may_end_context(role) ? 0 : KEPT_FOR_CONTEXTS);
    for (size_t i = role == NW_ROLE_KERNEL ? 0 : KERNEL_LAUNCH_HOOKS; i < end; i++) {
        struct nw_cuda_hook *hook = &hooks[i];
        if (NW_REPLACE(hooks_claimed[i], 0, 1)) {
            nw_pin(real);
            hook->role = role;
            hook->per_thread = per_thread;
            NW_STORE(hook->real, real);
        }
        if (NW_LOAD(hook->real) == real && hook->role == role && hook->per_thread == per_thread)
            return entries[i];
    }
    nw_note_gap(NW_GAP_DRIVER_HOOKS);
    return real;
}

void *nw_cuda_entry_for(const char *name, void *real)
{
    const struct hooked *row = find_hooked(name);
    return entry_for(row->role, row->per_thread, real);
}

/* cuGetProcAddress(name, &function, version, flags, ...) takes names without their suffixes. */
static void replace_looked_up(void **arguments)
{
    const char *name = arguments[0];
    void **function = arguments[1];
    if (!name || !function || !*function)
        return;
    if (strcmp(name, "cuGraphAddNode") == 0 && (int)(intptr_t)arguments[2] >= ADD_NODE_V2_SINCE)
        name = "cuGraphAddNode_v2";
    const struct hooked *row = find_hooked(name);
    if (!row)
        return;
    bool takes_stream = row->role == NW_ROLE_LAUNCH || row->role == NW_ROLE_BEGIN_CAPTURE ||
                        row->role == NW_ROLE_SYNC_STREAM || nw_is_stream_work(row->role);
    bool per_thread = takes_stream && (uintptr_t)arguments[3] & NW_CU_LOOKUP_PER_THREAD_STREAM;
    *function = entry_for(row->role, per_thread, *function);
}

static int dispatch(const struct nw_cuda_hook *hook, const void *site, void **arguments)
{
    if (hook->role != NW_ROLE_LOOKUP)
        return nw_cuda_call(hook, site, arguments);
    int result = nw_cuda_forward(hook, arguments);
    int saved_errno = errno;
    if (result == NW_CU_SUCCESS && !nw_disabled())
        replace_looked_up(arguments);
    errno = saved_errno;
    return result;
}

static int no_driver(PARAMETERS)
{
    (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;
    return NW_CU_NOT_FOUND;
}

static const struct nw_cuda_hook *resolve_export(struct nw_cuda_hook *hook, const char *name,
                                                 const void *site)
{
    static const struct nw_cuda_hook missing = {no_driver, NW_ROLE_LOOKUP, false};
    if (NW_LOAD(hook->real))
        return hook;
    int saved_errno = errno;
    void *scope = nw_scope_defining(site, name);
    if (!scope)
        scope = nw_any_scope_defining(name);
    void *real = scope ? nw_lookup(scope, name) : NULL;
    if (real) {
        nw_pin(real);
        NW_STORE(hook->real, real);
    }
    nw_scope_release(scope);
    errno = saved_errno;
    return real ? hook : &missing;
}

/* For programs that are linked to the driver. */
#define EXPORT(symbol, role, per_thread)                                 \
    NW_EXPORT int symbol(PARAMETERS);                                    \
    int symbol(PARAMETERS)                                               \
    {                                                                    \
        static struct nw_cuda_hook hook = {NULL, role, per_thread};      \
        const struct nw_cuda_hook *found =                               \
            resolve_export(&hook, #symbol, __builtin_return_address(0)); \
        return DISPATCH(found);                                          \
    }
HOOKED(EXPORT)

#define EXPORT_KERNEL_LAUNCH(symbol, role, per_thread)                                    \
    NW_EXPORT int symbol(KERNEL_PARAMETERS);                                              \
    int symbol(KERNEL_PARAMETERS)                                                         \
    {                                                                                     \
        static struct nw_cuda_hook hook = {NULL, role, per_thread};                       \
        return launch_kernel(resolve_export(&hook, #symbol, __builtin_return_address(0)), \
                             KERNEL_ARGUMENTS);                                           \
    }
HOOKED_KERNEL_LAUNCHES(EXPORT_KERNEL_LAUNCH)
