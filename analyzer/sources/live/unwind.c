#include "sources/live/unwind.h"

#include <stdlib.h>

#include "model/own_code.h"
#include "ncclwatch/digest.h"
#include "sources/stacks/waits.h"

#define MOST_FRAMES 256
#define FRAME_SEARCH_BYTES (16 << 10)
#define STACK_SEARCH_BYTES (256 << 10)
#define SAVED_FP_SEARCH_BYTES 1024
#define SPIN_BYTES 2048
#define SPIN_LOOKS 1000
#define SPIN_LOOK_EVERY_US 1000
#define WORD sizeof(uintptr_t)

/* DWARF's numbers */
#if defined(__x86_64__)
enum {
    FRAME_POINTER = 6,
    STACK_POINTER = 7
};
#else
enum {
    FRAME_POINTER = 29,
    STACK_POINTER = 31
};
#endif

struct registers {
    Dwarf_Word pc, sp;
    Dwarf_Word fp; /* 0 if unknown */
};

/* What elfutils' callbacks share. */
static struct {
    struct registers start;
    GArray *frames;
    uintptr_t highest_read; /* the last frame lies above this */
} walk;

static pid_t list_no_threads(Dwfl *modules, void *data, void **thread)
{
    (void)modules, (void)data, (void)thread;
    return 0;
}

static bool accept_thread(Dwfl *modules, pid_t tid, void *data, void **thread)
{
    (void)modules, (void)tid, (void)data, (void)thread;
    return true;
}

static bool read_word(Dwfl *modules, Dwarf_Addr address, Dwarf_Word *word, void *data)
{
    (void)modules, (void)data;
    if (mapping_at(address) != mapping_at(walk.start.sp))
        return false;
    walk.highest_read = MAX(walk.highest_read, address);
    return nw_read_memory(word, address, WORD);
}

static bool set_registers(Dwfl_Thread *thread, void *data)
{
    (void)data;
    dwfl_thread_state_register_pc(thread, walk.start.pc);
    return dwfl_thread_state_registers(thread, STACK_POINTER, 1, &walk.start.sp) &&
           (!walk.start.fp ||
            dwfl_thread_state_registers(thread, FRAME_POINTER, 1, &walk.start.fp));
}

static bool is_code(uintptr_t address)
{
    const struct mapping *mapping = mapping_at(address);
    return mapping && mapping->is_code;
}

static int add_frame(Dwfl_Frame *frame, void *is_first)
{
    Dwarf_Addr pc;
    if (!dwfl_frame_pc(frame, &pc, NULL) || !is_code(pc) || walk.frames->len >= MOST_FRAMES)
        return DWARF_CB_ABORT;
    APPEND(walk.frames, struct native_frame, .pc = pc - !*(bool *)is_first);
    *(bool *)is_first = false;
    return DWARF_CB_OK;
}

/* NULL if the tables don't cover the address. The caller frees it. */
static Dwarf_Frame *unwind_rules_at(uintptr_t pc)
{
    Dwarf_Addr bias;
    Dwarf_Frame *rules = NULL;
    Dwfl_Module *module = dwfl_addrmodule(inspected_modules(), pc);
    Dwarf_CFI *tables = module ? dwfl_module_eh_cfi(module, &bias) : NULL;
    return tables && dwarf_cfi_addrframe(tables, pc - bias, &rules) == 0 ? rules : NULL;
}

/* elfutils ends a walk in the same way at the first frame of a thread and at a register that it
 * lacks. The tables mark the former by saying that it has no return address. */
static bool is_outermost(uintptr_t pc)
{
    Dwarf_Op room[3];
    Dwarf_Op *operations;
    size_t count;
    Dwarf_Frame *rules = unwind_rules_at(pc);
    bool is_last = rules &&
                   dwarf_frame_register(rules, dwarf_frame_info(rules, NULL, NULL, NULL), room,
                                        &operations, &count) == 0 &&
                   !count && operations == room;
    free(rules);
    return is_last;
}

/* NCCL keeps its strings in the same mapping as its code, and the stack points at those too. Only
 * the driver, whose tables may have gaps, is taken on trust. */
static bool may_be_return_address(uintptr_t address)
{
    if (!is_code(address))
        return false;
    Dwarf_Frame *rules = unwind_rules_at(address - 1);
    bool has_rules = rules != NULL;
    free(rules);
    return has_rules || strstr(mapping_at(address)->path, "/libcuda.so");
}

/* Appends to `frames`. True if nothing is left to find. */
static bool walk_from(struct registers start, GArray *frames)
{
    static const Dwfl_Thread_Callbacks callbacks = {list_no_threads, accept_thread, read_word,
                                                    .set_initial_registers = set_registers};
    static bool attached;
    bool is_first = true;
    attached = attached || dwfl_attach_state(inspected_modules(), NULL, 1, &callbacks, NULL);
    walk.start = start;
    walk.frames = frames;
    walk.highest_read = start.sp - WORD;
    dwfl_getthread_frames(inspected_modules(), 1, add_frame, &is_first);
    return !is_first &&
           (frames->len >= MOST_FRAMES ||
            is_outermost(g_array_index(frames, struct native_frame, frames->len - 1).pc));
}

/* The caller's registers, if `slot` holds a return address. */
static struct registers caller_at(uintptr_t slot, uintptr_t fp)
{
#if defined(__x86_64__)
    return (struct registers){nw_word_at(slot) - 1, slot + WORD, fp};
#else
    return (struct registers){nw_word_at(slot) - 1, fp, fp}; /* GCC saves both at the bottom */
#endif
}

/* Calls that have returned leave addresses too, so only a walk that gets to the end counts. */
static bool continues_at(uintptr_t slot, uintptr_t fp, GArray *frames)
{
    guint before = frames->len;
    if (!may_be_return_address(nw_word_at(slot)) || !walk_from(caller_at(slot, fp), frames)) {
        g_array_set_size(frames, before);
        return false;
    }
    g_array_index(frames, struct native_frame, before).inferred = true;
    return true;
}

GArray *unwind_parked(const struct nw_parking *parking)
{
    GArray *frames = new_array(struct native_frame);
    if (walk_from((struct registers){parking->pc - (parking->call >= 0), parking->sp, 0}, frames))
        return frames;
    uintptr_t start = walk.highest_read + WORD;
    for (uintptr_t slot = start; slot < start + FRAME_SEARCH_BYTES; slot += WORD)
        if (continues_at(slot, nw_word_at(slot - WORD), frames))
            break;
    return frames;
}

/* A function that keeps a frame pointer saves its caller's just below the return address. Where the
 * callee keeps none, one of the functions that it called has saved it further down. */
static bool continues_with_a_saved_fp(uintptr_t slot, uintptr_t top, size_t range, GArray *frames)
{
    for (size_t below = WORD; below <= range; below += WORD) {
        uintptr_t fp = nw_word_at(slot - below);
        if ((below == WORD || (fp > slot && fp < top)) && continues_at(slot, fp, frames))
            return true;
    }
    return false;
}

/* Returns the first slot below `above` that holds a return address in such a library, or 0. */
static uintptr_t search_stack(uintptr_t top, uintptr_t above, bool (*is_wanted)(const char *path),
                              size_t fp_range, GArray *frames)
{
    const struct mapping *stack = mapping_at(top - WORD);
    size_t size = stack ? MIN(top - stack->start, STACK_SEARCH_BYTES) : 0;
    for (size_t depth = top - above + WORD; depth < size; depth += WORD) {
        uintptr_t slot = top - depth;
        const struct mapping *code = mapping_at(nw_word_at(slot));
        if (code && is_wanted(code->path) && continues_with_a_saved_fp(slot, top, fp_range, frames))
            return slot;
    }
    return 0;
}

GArray *unwind_from_gpu_library(uintptr_t top, bool is_likely)
{
    GArray *frames = new_array(struct native_frame);
    search_stack(top, top, is_gpu_library, is_likely ? SAVED_FP_SEARCH_BYTES : WORD, frames);
    return frames;
}

uintptr_t last_mpi_call_site(uintptr_t top)
{
    g_autoptr(GArray) frames = new_array(struct native_frame);
    search_stack(top, top, is_mpi_library, SAVED_FP_SEARCH_BYTES, frames);
    return frames->len > 1 ? g_array_index(frames, struct native_frame, 1).pc : 0;
}

/* An earlier call from the same function may have left its frames in unused parts of the open
 * call's, so the chain that begins deepest counts. Returns the slot at which it begins. */
static uintptr_t find_deepest_chain(uintptr_t top, uintptr_t slot, GArray *frames)
{
    g_autoptr(GArray) other = new_array(struct native_frame);
    for (uintptr_t next; (next = search_stack(top, slot, is_mpi_library, WORD, other));) {
        g_array_append_vals(g_array_set_size(frames, 0), other->data, other->len);
        g_array_set_size(other, 0);
        slot = next;
    }
    return slot;
}

/* The frames within it come and go as the thread spins. */
static void begin_at_mpi_call(GArray *frames)
{
    guint outermost = 0;
    for (guint i = 0; i < frames->len; i++) {
        const struct mapping *code = mapping_at(g_array_index(frames, struct native_frame, i).pc);
        outermost = code && is_mpi_library(code->path) ? i : outermost;
    }
    g_array_remove_range(frames, 0, outermost);
    g_array_index(frames, struct native_frame, 0).inferred = true;
}

static uint64_t digest_words(uintptr_t start, uintptr_t end)
{
    uint64_t digest = 0;
    for (uintptr_t slot = start; slot < end; slot += WORD)
        digest = nw_mix(digest, nw_word_at(slot));
    return digest;
}

/* On a crowded host, it can take long until the thread runs at all. */
static bool stack_changes(uintptr_t start, uintptr_t end)
{
    uint64_t first = digest_words(start, end);
    for (int look = 0; look < SPIN_LOOKS; look++) {
        g_usleep(SPIN_LOOK_EVERY_US);
        refresh_memory();
        if (digest_words(start, end) != first)
            return true;
    }
    return false;
}

/* A call that has returned leaves its frames behind, and other code may never overwrite them. Only
 * a thread that is still in there goes on writing among them, or just below. */
GArray *unwind_from_mpi(uintptr_t top)
{
    GArray *frames = new_array(struct native_frame);
    uintptr_t outermost = search_stack(top, top, is_mpi_library, SAVED_FP_SEARCH_BYTES, frames);
    if (!outermost ||
        !stack_changes(find_deepest_chain(top, outermost, frames) - SPIN_BYTES, outermost))
        return g_array_set_size(frames, 0);
    begin_at_mpi_call(frames);
    return frames;
}
