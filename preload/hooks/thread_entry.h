#ifndef NW_THREAD_ENTRY_H
#define NW_THREAD_ENTRY_H

/* Starts a detached thread that takes none of the job's signals. Returns an errno value. */
int nw_start_thread(void *(*body)(void *));

#endif
