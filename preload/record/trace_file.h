/* The memory behind the trace: a mapped file, or anonymous memory when no file can be had. */
#ifndef NW_TRACE_FILE_H
#define NW_TRACE_FILE_H

#include "base/base.h"

/* Returns zeroed memory, or NULL. Says on stderr why, if *on_disk comes back false. */
void *nw_trace_file_map(const char *directory, const char *host, uint64_t size, bool *on_disk);

/* For a forked child: keeps the addresses valid, but no longer shared with the parent's file. */
void nw_trace_file_detach(void *memory, uint64_t size);

#endif
