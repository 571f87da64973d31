/* Turns frames into functions, files and lines. A module's file is used only if it is on this
 * machine with the same build id; without it, a frame has what its bundle or its trace says. */
#ifndef SYMBOLS_SYMBOLS_H
#define SYMBOLS_SYMBOLS_H

#include "model/snapshots.h"
#include "read/resolved.h"

/* At least one: the innermost inlined function first. The array is not the caller's. */
const GArray *places_of(const struct frame *frame);

#endif
