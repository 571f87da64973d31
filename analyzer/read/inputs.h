/* Finds the traces among the files, folders and archives that the user named. */
#ifndef READ_INPUTS_H
#define READ_INPUTS_H

#include "read/origin.h"

struct inputs {
    void (*visit)(struct origin *origin, const struct trace *trace,
                  void *data); /* takes `origin` */
    void *data;
    GPtrArray *skipped; /* "path: why", for each file that should have been a trace */
    char *refusal;      /* of an archive that is past the limits; nothing more is read then */
    guint count;
    size_t bytes_kept;
};

/* Other files in a folder or an archive are passed over. */
void visit_traces(struct inputs *inputs, const char *path);

#endif
