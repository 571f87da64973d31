/* What the traces don't show, and what is worth knowing without being a fault. */
#ifndef DIAGNOSE_COVERAGE_H
#define DIAGNOSE_COVERAGE_H

#include "diagnose/report.h"

void find_gaps(struct report *report);
void note_past_trouble(struct report *report);

#endif
