/* Small services that must not disturb the host process. */
#ifndef NW_SYSTEM_H
#define NW_SYSTEM_H

#include "base/base.h"

/* Writes "ncclwatch: ...\n" on stderr, as one line whatever the arguments hold. May block. */
void nw_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void nw_write_stderr(const char *text, size_t length);

/* NULL if unset. Not getenv, which shells replace with their own. */
const char *nw_environment(const char *name);

/* Reads a small file as a string; an unreadable one gives "". */
void nw_read_file(const char *path, char *text, size_t size);

/* Copies from memory that the job may have freed. */
bool nw_peek(void *to, const void *from, size_t size);

/* Cuts the text to fit. */
void nw_copy_text(char *to, size_t size, const char *from);

/* Reads digits and moves *text past them. Saturates. */
uint64_t nw_parse_digits(const char **text);

/* Makes room for one more item in the malloc'ed array whose pointer is at `array`. */
bool nw_grow(void *array, size_t count, size_t *room, size_t item_size);

/* Starts a detached thread that takes none of the job's signals. Returns an errno value. */
int nw_start_thread(void *(*body)(void *));

#endif
