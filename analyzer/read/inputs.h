/* Finds the traces among the files and folders that the user named. */
#ifndef READ_INPUTS_H
#define READ_INPUTS_H

#include "read/trace.h"

typedef void trace_visitor(const char *path, const struct trace *trace, void *data);

/* Adds "path: why" to `skipped` for each file that should have been a trace and can't be read.
 * Other files in a folder are passed over. */
void visit_traces(const char *path, trace_visitor *visit, void *data, GPtrArray *skipped);

#endif
