/* Turns a report into text. Renderers decide nothing. */
#ifndef RENDER_RENDER_H
#define RENDER_RENDER_H

#include "diagnose/report.h"

void render_text(const struct report *report, GString *out);
void render_stacks(const struct report *report, bool whole, GString *out);
void render_json(const struct report *report, GString *out);

/* `chosen` is the one that a plain report is about. */
void render_list_text(const GPtrArray *reports, const struct report *chosen, GString *out);
void render_list_json(const GPtrArray *reports, const struct report *chosen, GString *out);

#endif
