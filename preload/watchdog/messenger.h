/* Writes the watchdog's messages from a thread of its own, since stderr may be a full pipe. */
#ifndef NW_MESSENGER_H
#define NW_MESSENGER_H

#include "base/base.h"

/* Returns an errno value. */
int nw_messenger_start(void);

/* For the watchdog's thread only. Never blocks: drops the message when the queue is full. */
void nw_messenger_post(const char *format, ...) __attribute__((format(printf, 1, 2)));

void nw_messenger_drain(uint64_t limit_ns);

#endif
