#include "sources/stacks/waits.h"

#include "model/failures.h"
#include "model/own_code.h"

#define GPU_WAIT "a wait for the GPU"
#define WORK_WAIT "a wait for a collective"

/* Python functions in which a rank waits for others. py-spy shortens paths to what follows
 * site-packages, so a row has only the end of one. */
// clang-format off
static const struct python_wait {
    const char *file;
    enum stack_wait_kind kind;
    const char *functions;
} python_waits[] = {
    {"distributed/distributed_c10d.py", IN_RENDEZVOUS,
     " init_process_group new_group split_group shrink_group _store_based_barrier"
     " _new_process_group_helper "},
    {"distributed/rendezvous.py", IN_RENDEZVOUS, " _create_c10d_store "},
    {"distributed/distributed_c10d.py", IN_COLLECTIVE,
     " all_reduce all_reduce_coalesced reduce broadcast barrier monitored_barrier all_gather"
     " all_gather_into_tensor all_gather_coalesced all_gather_object gather gather_object scatter"
     " scatter_object_list broadcast_object_list reduce_scatter reduce_scatter_tensor all_to_all"
     " all_to_all_single send recv send_object_list recv_object_list batch_isend_irecv"
     " all_gather_single gather_single gather_into_tensor reduce_scatter_single "},
    {"distributed/utils.py", IN_COLLECTIVE,
     " _verify_param_shape_across_processes _sync_params_and_buffers "},
    {"parallel/distributed.py", IN_COLLECTIVE, " _distributed_broadcast_coalesced "},
    {"cuda/__init__.py", IN_GPU_SYNC, " synchronize "},
    {"cuda/streams.py", IN_GPU_SYNC, " synchronize "},
    {"accelerator/__init__.py", IN_GPU_SYNC, " synchronize "},
};

/* Parts of native functions' names, which match whether or not those are mangled. */
static const struct native_wait {
    const char *scope;
    const char *function;
    enum stack_wait_kind kind;
    enum nw_calling_library library;
    const char *name;
} native_waits[] = {
    {"c10d", "TCPStore", IN_RENDEZVOUS, NW_FROM_TORCH, "a wait on the store"},
    {"c10d", "FileStore", IN_RENDEZVOUS, NW_FROM_TORCH, "a wait on the store"},
    {"gloo", "connectFullMesh", IN_RENDEZVOUS, NW_FROM_GLOO, "gloo's connecting to its peers"},
    {"", "ncclCommInitRank", IN_RENDEZVOUS, NW_FROM_NCCL, "NCCL's init"},
    {"ProcessGroupNCCL", "initNCCLComm", IN_RENDEZVOUS, NW_FROM_NCCL, "NCCL's init"},
    {"NCCLBootstrap", "createNcclComm", IN_RENDEZVOUS, NW_FROM_NCCL, "NCCL's init"},
    {"nccl2", "waitForNcclChildComm", IN_RENDEZVOUS, NW_FROM_NCCL, "ncclCommSplit"},
    {"", "ncclCommSplit", IN_RENDEZVOUS, NW_FROM_NCCL, "ncclCommSplit"},
    {"WorkNCCL", "", IN_COLLECTIVE, NW_FROM_NCCL, WORK_WAIT},
    {"Reducer", "finalize_backward", IN_COLLECTIVE, NW_FROM_GLOO, "DDP's all_reduce of gradients"},
    {"Reducer", "sync_bucket_indices", IN_COLLECTIVE, NW_FROM_GLOO, "DDP's broadcast of buckets"},
    {"c10d", "Work4wait", IN_COLLECTIVE, NW_FROM_GLOO, WORK_WAIT},
    {"c10d", "Work::wait", IN_COLLECTIVE, NW_FROM_GLOO, WORK_WAIT},
    {"UnboundBuffer", "wait", IN_COLLECTIVE, NW_FROM_GLOO, WORK_WAIT},
};
// clang-format on

static const struct python_wait *find_python_wait(const char *file, const char *function)
{
    struct nw_words word = words(" %s ", function);
    bool is_torch = g_str_has_prefix(file, "torch/") || strstr(file, "/torch/");
    for (size_t i = 0; i < G_N_ELEMENTS(python_waits); i++) {
        const struct python_wait *row = &python_waits[i];
        bool is_the_file =
            is_torch ? g_str_has_suffix(file, row->file)
                     : strcmp(file, row->file) == 0 || strcmp(file, "distributed_c10d.py") == 0;
        if (is_the_file && strstr(row->functions, word.text))
            return row;
    }
    return NULL;
}

bool is_communicating_function(const char *file, const char *function)
{
    const struct python_wait *row = find_python_wait(file, function);
    return (row && row->kind == IN_COLLECTIVE) ||
           g_str_has_suffix(file, "torch/nn/parallel/distributed.py") ||
           strstr(file, "torch/distributed/fsdp/");
}

bool is_gpu_library(const char *path)
{
    const char *name = base_name(path);
    return g_str_has_prefix(name, "libcuda.so") || g_str_has_prefix(name, "libcudart") ||
           g_str_has_prefix(name, "libnccl.so");
}

/* A rank that is still starting, or has finished, is absent from its peers' calls. Open MPI's
 * MPI_Finalize leaves only the frame of ompi_mpi_finalize. */
static struct stack_wait wait_in_mpi(const char *function)
{
    static const char *const no_waits[] = {"mpi_init", "mpi_finalize", "mpi_abort", "mpi_wtime"};
    g_autofree char *lower = g_ascii_strdown(function ? function : "", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(no_waits); i++)
        if (strstr(lower, no_waits[i]))
            return (struct stack_wait){NOT_WAITING};
    const char *name = function ? function + (function[0] == 'P') : "";
    if (!g_str_has_prefix(name, "MPI_"))
        return (struct stack_wait){IN_MPI, .name = "an MPI call"};
    return (struct stack_wait){IN_MPI, .name = name, .function = intern_text(name)};
}

/* The outermost such call names the wait: all_gather_object, and not the all_gather within it. */
static struct stack_wait wait_in_python(const struct stack *stack)
{
    struct stack_wait found = {NOT_WAITING};
    bool is_in_torch = true; /* so far; else it has called the job's code, as pickle can */
    for (const struct frame *frame = stack->python; frame; frame = frame->caller) {
        const struct python_wait *row =
            is_in_torch ? find_python_wait(frame->file, frame->function) : NULL;
        if (row)
            found = (struct stack_wait){
                row->kind, NW_FROM_TORCH, frame->function, frame->function,
                .polls = found.polls || strcmp(frame->function, "_store_based_barrier") == 0};
        else
            found.depth++;
        is_in_torch &= row || strstr(frame->file, "torch/") || strstr(frame->file, "c10d") ||
                       strstr(frame->file, "distributed/");
    }
    if (found.kind == IN_GPU_SYNC)
        return (struct stack_wait){IN_GPU_SYNC, NW_FROM_NCCL, GPU_WAIT, .depth = found.depth};
    return found;
}

static struct stack_wait wait_in_frame(const struct frame *frame)
{
    for (size_t i = 0; frame->function && i < G_N_ELEMENTS(native_waits); i++) {
        const struct native_wait *row = &native_waits[i];
        const char *scope = strstr(frame->function, row->scope);
        if (scope && strstr(scope, row->function))
            return (struct stack_wait){row->kind, row->library, .name = row->name};
    }
    if (!frame->module || !is_gpu_library(frame->module->path))
        return (struct stack_wait){NOT_WAITING};
    return g_str_has_prefix(base_name(frame->module->path), "libnccl")
               ? (struct stack_wait){IN_COLLECTIVE, NW_FROM_NCCL, .name = "an NCCL call"}
               : (struct stack_wait){IN_GPU_SYNC, NW_FROM_NCCL, .name = GPU_WAIT};
}

/* Again the outermost says most. Frames outside the innermost Python call are that call's callers,
 * which a callback has left behind. */
static struct stack_wait wait_in_native_code(const struct stack *stack)
{
    struct stack_wait found = {NOT_WAITING};
    for (const struct frame *frame = stack->native; frame; frame = frame->caller) {
        if (frame->function && g_str_has_prefix(frame->function, "_PyEval_EvalFrame"))
            break;
        if (frame->module && is_mpi_library(frame->module->path)) {
            found = wait_in_mpi(frame->function);
            continue;
        }
        struct stack_wait own = wait_in_frame(frame);
        bool is_on_gpu = found.library == NW_FROM_NCCL;
        found =
            own.kind && !(found.kind == IN_RENDEZVOUS && own.kind != IN_RENDEZVOUS) ? own : found;
        found.library = is_on_gpu ? NW_FROM_NCCL : found.library;
    }
    return found;
}

struct stack_wait find_stack_wait(const struct stack *stack)
{
    if (stack->block == NW_BLOCK_GIL) /* its call has ended, and another thread holds it up */
        return (struct stack_wait){NOT_WAITING};
    struct stack_wait python = wait_in_python(stack);
    struct stack_wait native = wait_in_native_code(stack);
    struct stack_wait found = python.kind ? python : native;
    if (native.kind)
        found.library = native.library;
    if (native.kind == IN_RENDEZVOUS) /* PyTorch makes a communicator in its first collective */
        found.kind = IN_RENDEZVOUS;
    if (!python.kind)
        found.depth = python.depth;
    found.name = intern_text(found.name);
    return found;
}

struct stack_wait guessed_wait(void)
{
    return (struct stack_wait){IN_UNKNOWN, .name = intern_text("what looks like a wait for peers")};
}

struct stack_wait passing_wait(void)
{
    return (struct stack_wait){IN_COLLECTIVE, .name = intern_text(WORK_WAIT), .passes = true};
}

bool only_waits_for_threads(const struct stack *stack)
{
    static const char *const files[] = {"threading.py",         "futures/_base.py",
                                        "selectors.py",         "autograd/graph.py",
                                        "autograd/__init__.py", "_private/worker.py"};
    for (size_t i = 0; stack->python && i < G_N_ELEMENTS(files); i++)
        if (g_str_has_suffix(stack->python->file, files[i]))
            return true;
    return !stack->python && stack->block == NW_BLOCK_LOCK;
}

/* The main thread's wait counts. Another thread's does only if the main one just waits for it: a
 * rank whose main thread is elsewhere may keep a receive or a store wait open in the background. */
static int find_waiting_thread(const struct snapshot *snapshot, const GArray *waits)
{
    int found = -1;
    bool main_is_elsewhere = false;
    for (guint i = 0; i < waits->len; i++) {
        const struct stack *stack = g_array_index(snapshot->threads, struct thread, i).stack;
        enum stack_wait_kind kind = g_array_index(waits, struct stack_wait, i).kind;
        if (stack->flags & NW_THREAD_MAIN && kind)
            return (int)i;
        if (stack->flags & NW_THREAD_MAIN)
            main_is_elsewhere = !only_waits_for_threads(stack);
        else if (kind && (found < 0 || g_array_index(waits, struct stack_wait, i).passes))
            found = (int)i;
    }
    return main_is_elsewhere ? -1 : found;
}

static void make_leading(struct thread *thread)
{
    struct stack leading = *thread->stack;
    leading.flags |= NW_THREAD_CALLS_NCCL;
    thread->stack = intern_value(&leading, sizeof leading);
}

/* Where the main thread only waits for another, the job's own code runs in that one. */
static void find_working_thread(const struct snapshot *snapshot)
{
    const struct thread *main_thread = leading_thread(snapshot);
    const struct stack *stack = main_thread ? main_thread->stack : NULL;
    if (!stack || !only_waits_for_threads(stack) || has_frame_in(stack, "queue"))
        return;
    EACH_ENTRY (struct thread, thread, snapshot->threads) {
        const struct frame *own = own_python_frame(thread->stack);
        if (thread != main_thread && own && !find_packages(own->file) &&
            !find_python_library(own->file)) {
            make_leading(thread);
            return;
        }
    }
}

void add_stack_wait(struct process *process, const GArray *waits, uint64_t lasted_ns)
{
    const struct snapshot *snapshot = process->snapshots[STALL_SNAPSHOT];
    int place = find_waiting_thread(snapshot, waits);
    if (place < 0) {
        find_working_thread(snapshot);
        return;
    }
    make_leading(&g_array_index(snapshot->threads, struct thread, place));
    const struct stack_wait *wait = &g_array_index(waits, struct stack_wait, place);
    uint64_t now = process->heartbeat_ns;
    uint64_t age = wait->passes ? 0 : MAX(lasted_ns, NW_SECOND); /* even one look shows a wait */
    APPEND(process->endpoints, struct endpoint, process, NW_ENDPOINT_WAITER, wait->library,
           .library = "", .name = wait->name, .attempts = 1, .first_ns = now - lasted_ns,
           .wait = {.since_ns = now - age,
                    .waited_ns = wait->passes ? 0 : lasted_ns,
                    .counted_ns = now,
                    .seen_in = wait->kind,
                    .function = wait->function});
}

static struct endpoint *waiter_of(const struct process *process)
{
    EACH_ENTRY (struct endpoint, endpoint, process->endpoints)
        if (endpoint->kind == NW_ENDPOINT_WAITER)
            return endpoint;
    return NULL;
}

static bool is_passing(const struct endpoint *waiter)
{
    return waiter->wait.since_ns == waiter->wait.counted_ns;
}

static bool is_in_function(const struct stack *stack, const char *file, const char *function)
{
    for (const struct frame *frame = stack->python; frame; frame = frame->caller)
        if (g_str_has_suffix(frame->file, file) && strcmp(frame->function, function) == 0)
            return true;
    return false;
}

/* PyTorch waits for another process's build of an extension for as long as its lock file exists. */
static void add_waits_for_no_build(const struct attempt *attempt)
{
    g_autoptr(GPtrArray) waiters = g_ptr_array_new();
    EACH (struct process, process, attempt->views) {
        const struct thread *thread = leading_thread(process->snapshots[STALL_SNAPSHOT]);
        if (waiter_of(process) ||
            (thread && is_in_function(thread->stack, "cpp_extension.py", "_run_ninja_build")))
            return;
        if (thread && is_in_function(thread->stack, "file_baton.py", "wait"))
            g_ptr_array_add(waiters, process);
    }
    EACH (struct process, process, waiters)
        APPEND(process->failures, struct failure, .kind = FAILURE_EXTENSION_LOCK,
               .time_ns = process->heartbeat_ns);
}

/* A wait is a stall beside a rank that is elsewhere. With none elsewhere, it is one only if no rank
 * makes progress, and neither the GPUs nor MPI can be at work: no stack shows whether they are. */
void weigh_stack_waits(const struct attempt *attempt)
{
    add_waits_for_no_build(attempt);
    bool one_is_elsewhere = false;
    bool one_passes = false;
    bool one_stays_in_mpi = false;
    bool one_stays_outside_mpi = false;
    g_autoptr(GHashTable) functions = g_hash_table_new(NULL, NULL);
    EACH (struct process, process, attempt->views) {
        const struct endpoint *waiter = waiter_of(process);
        if (waiter && waiter->wait.function)
            g_hash_table_add(functions, (void *)waiter->wait.function);
        one_passes |= waiter && is_passing(waiter);
        bool stays = waiter && !is_passing(waiter);
        one_stays_in_mpi |= stays && waiter->wait.seen_in == IN_MPI;
        one_stays_outside_mpi |= stays && waiter->wait.seen_in != IN_MPI;
        one_is_elsewhere |= (process->is_rank || process->stated_rank >= 0) && !waiter &&
                            (knows(process, ASPECT_STACKS) || has_ended(process));
    }
    /* A rank that skipped NCCL's call may wait in MPI, and is then elsewhere too. */
    one_is_elsewhere |= one_stays_in_mpi && one_stays_outside_mpi;
    bool are_in_one_function = g_hash_table_size(functions) < 2;
    EACH (struct process, process, attempt->views) {
        struct endpoint *waiter = waiter_of(process);
        if (!waiter || is_passing(waiter))
            continue;
        struct wait *wait = &waiter->wait;
        bool shows_nothing = !wait->waited_ns && are_in_one_function; /* in one look */
        bool hides_progress =
            waiter->caller == NW_FROM_NCCL || (wait->seen_in == IN_MPI && are_in_one_function);
        bool may_be_work = shows_nothing || wait->seen_in == IN_UNKNOWN ||
                           (hides_progress && wait->waited_ns < LONGEST_STEP);
        wait->expired_ns = one_is_elsewhere || !(one_passes || may_be_work) ? wait->counted_ns : 0;
    }
}
