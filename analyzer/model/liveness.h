/* Whether a traced process is still running, as far as this machine can tell. */
#ifndef MODEL_LIVENESS_H
#define MODEL_LIVENESS_H

#include "model/model.h"

enum liveness {
    ENDED,
    RUNNING,
    NOT_HEARD_LATELY, /* on another host, whose clock may simply be off */
};

enum liveness process_liveness(const struct process *process);

/* Its state as ps shows it, or 'X' if it is gone. 0 if it didn't run on this machine. */
char state_here(const struct process *process, int *wait_status);

#endif
