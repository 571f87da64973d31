/* The table of the messages that a log may hold, and the search for them. */
#ifndef SOURCES_LOG_MESSAGES_H
#define SOURCES_LOG_MESSAGES_H

#include "model/failures.h"
#include "sources/log/patterns.h"

/* A shorter key would make the search look at more of the text. */
#define SHORTEST_KEY 6

enum role {
    ROLE_FAILURE,      /* of the row's kind */
    ROLE_NAMES_A_PEER, /* a further line of a failure, with a rank that it concerns */
    ROLE_DETAIL,       /* no failure by itself, but it may explain a later one of the row's kind */

    /* Python's tracebacks. */
    ROLE_TRACEBACK,
    ROLE_FRAME,
    ROLE_EXCEPTION,
    ROLE_RAISED_FROM, /* the next exception was raised from the last */
    ROLE_WHILE_HANDLING,
    ROLE_ONLY_WRAPS,    /* the last exception only carries the next one */
    ROLE_NEXT_IS_FATAL, /* the next exception ends the process's work */
    ROLE_NEXT_IS_IGNORED,

    /* Calls and communicators. */
    ROLE_CALL_TIMED_OUT,
    ROLE_CALL_FAILED,
    ROLE_COUNTS, /* of the group in the message's tag */
    ROLE_DEFAULT_GROUP_COUNTS,
    ROLE_INIT_BEGAN,
    ROLE_INIT_DONE,
    ROLE_LOGGED_CALL,    /* tallies.c reads it */
    ROLE_ERROR_RETURNED, /* NCCL passes an error up, so its last warning was one that counts */

    /* Launchers. */
    ROLE_SIGNALLED, /* the launcher ended this process */
    ROLE_FIRST_EXIT,
    ROLE_EXIT,
    ROLE_NEXT_EXIT_IS_OF, /* the first rows of an entry in torchrun's table */
    ROLE_RESTART,

    ROLE_STACK_DUMP, /* a heading of py-spy's or faulthandler's; sources/stacks/ reads the rest */
    ROLE_FACT,       /* it only gives the row's fact, if that has one */
    ROLE_PREPARES_DATA, /* a progress bar, with the time that is left */
    ROLE_FOLDED,        /* Ray left out other workers' lines like this one */
    ROLE_SIGN,          /* it shows only that this is a distributed job's log */
};

enum message_flag {
    ONLY_IF_RAISED = 1 << 0,  /* healthy jobs log these words too, but not in an exception */
    AT_START = 1 << 1,        /* a job prints it as it starts */
    CONTINUES = 1 << 2,       /* the next few lines belong to it, though they have no prefix */
    OF_THE_JOB = 1 << 3,      /* a launcher or a host wrote it, about no rank in particular */
    IS_A_HINT = 1 << 4,       /* the job may go on after it, or it may have another cause */
    TEXT_MAY_FOLLOW = 1 << 5, /* where `text` is empty, the next line has it */
    IF_LAST = 1 << 6,         /* a detail that is a failure if the log ends with it */
    BEGINS_WORK = 1 << 7,     /* that ends such a wait, until the next sign of the same kind */
    MAY_BE_LAST = 1 << 8,     /* a healthy job's log may end with it too, so it gives only a note */
    IF_ALONE = 1 << 9,        /* it follows a failure, and stands for one that is cut off */
};

struct message {
    /* It begins with at least SHORTEST_KEY literal characters: the key that the search looks for.
     * The named groups are those of patterns.h. Without a key, see bare_exception(). */
    const char *pattern;
    enum role role;
    enum failure_kind failure;
    const char *lead; /* if set, it must match just before the key */
    unsigned flags;
    enum nw_calling_library library;
    int code;                     /* unless the message has one */
    const char *fact;             /* the key under which the process keeps `value` */
    const char *platform;         /* that the message shows to be in use */
    const char *summary, *advice; /* in place of the words for its kind of failure */
};

extern const struct message messages[];
extern const size_t message_count;

/* The pattern of the lines that a job may print while it hangs. */
extern const char chatter[];

/* The pattern of the warnings that NCCL gives in healthy jobs too. */
extern const char harmless_warning[];

/* A line that names an exception of any type. It is tried only just after a traceback's frames. */
extern const struct message bare_exception;

#endif
