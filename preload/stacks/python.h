/* Python stacks, read from the interpreter's memory without the GIL. */
#ifndef NW_PYTHON_H
#define NW_PYTHON_H

#include "stacks/native.h"

struct nw_python_stack {
    size_t count;
    struct nw_python_place {
        uintptr_t code;
        uint64_t offset; /* of the instruction */
    } frames[NW_MOST_FRAMES];
};

/* Asks the loader. */
void nw_python_start(void);

/* As PY_VERSION_HEX; 0 where there is no Python. */
uint32_t nw_python_version(void);

/* Lists the interpreter's threads, for the functions below. False if they can't be read. */
bool nw_python_find_threads(void);

/* False if the thread changed its frames meanwhile, and `stack` holds only some. */
bool nw_walk_python(uint32_t tid, struct nw_python_stack *stack);

uint32_t nw_python_gil_holder(void);
bool nw_is_gil(uintptr_t address);

uint32_t nw_python_line_of(struct nw_python_place place);
void nw_python_file_of(struct nw_python_place place, char *text, size_t size);
void nw_python_function_of(struct nw_python_place place, char *text, size_t size);

#endif
