#ifndef DIAGNOSE_DIAGNOSE_H
#define DIAGNOSE_DIAGNOSE_H

#include "diagnose/report.h"

/* Reports on the world that is stalled now, else the one that failed last, else the latest.
 * The model must have at least one process. */
struct report *diagnose(const struct model *model);

#endif
