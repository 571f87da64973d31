/* Tells the job's own code from the libraries under it, and puts frames into words. */
#ifndef MODEL_OWN_CODE_H
#define MODEL_OWN_CODE_H

#include "common/paths.h"
#include "model/symbols.h"

/* The innermost Python frame outside installed packages and the stubs that start them; failing
 * that, outside PyTorch, ZeroMQ, uvloop and the standard library; failing that, the innermost. */
const struct frame *own_python_frame(const struct stack *stack);
const struct frame *own_frame_among(const struct frame *innermost);

/* Whether a Python frame is the standard library's, PyTorch's or other plumbing's. */
bool is_runtime_frame(const struct frame *frame);

/* The first native frame that only runs the Python frames. NULL if there is none. */
const struct frame *interpreter_frame(const struct stack *stack);

/* The innermost native frame, before those, that is not the system's, Python's, CUDA's or
 * PyTorch's. */
const struct frame *own_native_frame(const struct stack *stack);

/* Whether the interpreter is waiting for the script's other threads, or freeing its objects. */
bool has_script_ended(const struct stack *stack);

bool is_mpi_library(const char *path);
bool is_inside_mpi(const struct stack *stack);

/* "save (train.py:212)", "wait (ext.so)" or "ext.so+0x11a4" */
struct nw_words name_frame(const struct frame *frame);

#endif
