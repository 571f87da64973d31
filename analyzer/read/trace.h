/* Reads one trace file, which may be live, torn, cut short or hostile. */
#ifndef READ_TRACE_H
#define READ_TRACE_H

#include "common/common.h"

/* Entries are in this release's layout. Logs are oldest first, without entries that were being
 * written or fail their check. Strings are terminated and plain. */
struct trace {
    struct nw_process process;
    GArray *sections[NW_SECTION_LIMIT];
    bool cut;      /* the file ends before its last entry */
    bool ops_lost; /* the log of operations lacks its beginning, or entries in between */
};

enum trace_problem {
    TRACE_FOREIGN, /* not a trace at all */
    TRACE_UNREADABLE,
};

struct trace *trace_read(const char *path, GError **error);
void trace_free(struct trace *trace);

#endif
