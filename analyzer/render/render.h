/* Turns a report into text. Renderers decide nothing. */
#ifndef RENDER_RENDER_H
#define RENDER_RENDER_H

#include "diagnose/report.h"

void render_text(const struct report *report, GString *out);
void render_stacks(const struct report *report, bool whole, GString *out);
void render_json(const struct report *report, GString *out);

#endif
