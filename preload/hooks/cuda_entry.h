/* Hooks on the CUDA driver. Every CUDA runtime, shared or static, reaches the driver through
 * dlsym and cuGetProcAddress, so hooking there sees them all. */
#ifndef NW_CUDA_ENTRY_H
#define NW_CUDA_ENTRY_H

#include <stdbool.h>

bool nw_cuda_is_hooked(const char *name);

/* An entry point that forwards to `real`; `real` itself if there is none to give. */
void *nw_cuda_entry_for(const char *name, void *real);

#endif
