/* One step up another thread's stack. */
#ifndef NW_UNWINDERS_H
#define NW_UNWINDERS_H

#include "stacks/images.h"

/* Stands for a register that /proc doesn't show. No memory is there, so using it fails. */
#define NW_UNKNOWN_REGISTER UINT64_C(0x800)

/* DWARF's numbers. On x86-64 the return address is a column and no register. */
#if defined(__x86_64__)
enum {
    NW_DWARF_FP = 6,
    NW_DWARF_SP = 7,
    NW_DWARF_RETURN = 16
};
#else
enum {
    NW_DWARF_FP = 29,
    NW_DWARF_SP = 31,
    NW_DWARF_RETURN = 30
};
#endif

struct nw_registers {
    uintptr_t pc;
    uintptr_t sp;
    uintptr_t fp;
    uintptr_t link; /* aarch64 only */
};

enum nw_step {
    NW_STEPPED,
    NW_OUTERMOST,
    NW_STUCK,
};

/* A function's entry in the unwind tables that compilers emit. */
struct nw_unwind_entry {
    uintptr_t start;
    uintptr_t address;
    uintptr_t index; /* the image's .eh_frame_hdr */
    uint32_t index_length;
};

bool nw_find_unwind_entry(uintptr_t pc, struct nw_unwind_entry *entry);

/* In both, registers->pc is within the instruction, and comes back as a return address. */
enum nw_step nw_step_by_tables(const struct nw_unwind_entry *entry, struct nw_registers *registers);
enum nw_step nw_step_by_libunwind(const struct nw_unwind_entry *entry,
                                  struct nw_registers *registers);

/* Asks the loader, so it is for start-up only. False where the machine has none. */
bool nw_libunwind_load(void);

/* For when the tables need a register that is unknown. `function` is 0 where it has no entry. */
bool nw_step_by_scan(uintptr_t function, struct nw_registers *registers,
                     bool (*leads_on)(struct nw_registers));

#endif
