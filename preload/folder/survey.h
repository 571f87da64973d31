/* The traces that this user's processes on this host have left in a folder. */
#ifndef NW_SURVEY_H
#define NW_SURVEY_H

#include "base/base.h"

#include <limits.h>

#define NW_MOST_SURVEYED 16384

struct nw_found_trace {
    char name[128];
    uint64_t bytes; /* on disk */
    /* The rest is there after nw_inspect(). */
    bool is_finished;
    bool failed;
    bool is_rank;
    bool is_worthless; /* a forked helper, such as a data loader, to which nothing happened */
    int64_t began;     /* by the wall clock */
    int64_t ended;
};

struct nw_survey {
    const char *folder;
    uint64_t bytes;
    size_t count;
    struct nw_found_trace traces[NW_MOST_SURVEYED];
};

/* NULL if there is no memory. */
struct nw_survey *nw_survey_folder(const char *folder);
void nw_survey_free(struct nw_survey *survey);

/* What can't be read counts as unfinished, and so is left alone. */
void nw_inspect(const struct nw_survey *survey, struct nw_found_trace *trace);

const char *nw_path_in(const char *folder, const char *name, char path[PATH_MAX]);

#endif
