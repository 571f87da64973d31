/* The memory and the modules of the one process that this process inspects. Memory is copied with
 * process_vm_readv, which neither stops nor signals it. */
#ifndef SOURCES_LIVE_MEMORY_H
#define SOURCES_LIVE_MEMORY_H

#include <elfutils/libdwfl.h>

#include "common/common.h"
#include "introspect/memory.h"

struct mapping {
    uintptr_t start, end;
    bool is_code;
    const char *path; /* interned; empty if it has none */
};

/* `pid` may be that of any living thread. Returns 0, or the errno that reading its memory gives. */
int open_memory(uint32_t pid);

/* Forgets what was read so far. */
void refresh_memory(void);

/* For the stacks that have grown, or been made, since. */
void reread_mappings(void);

/* Cut to fit, and empty if it can't be read. */
void read_c_string(uintptr_t address, char *text, size_t size);

/* Unlike nw_read_memory(), it also reads under /dev. The caller must know that to be harmless. */
bool read_uncached(void *to, uintptr_t from, size_t size);

const GArray *all_mappings(void);

/* NULL if there is none. */
const struct mapping *mapping_at(uintptr_t address);
const struct mapping *mapping_named(const char *path);

Dwfl *inspected_modules(void);

/* The address of a symbol in the program, or else in a library whose file name begins so; or 0. */
uintptr_t find_symbol(const char *library, const char *name, size_t *size);

#endif
