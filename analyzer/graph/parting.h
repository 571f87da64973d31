/* The first step at which the ranks of a group went different ways, and what one side did there. */
#ifndef GRAPH_PARTING_H
#define GRAPH_PARTING_H

#include "graph/graph.h"
#include "graph/trails.h"
#include "model/python_source.h"

enum parting_kind {
    PARTED_UNEXPLAINED,
    PARTED_SKIPPING, /* the odd ranks lack calls that the usual ones made */
    PARTED_ADDING,
    PARTED_LEAVING_LOOP,
};

struct parting {
    enum parting_kind kind;
    const struct group *group;
    uint64_t position;
    uint64_t count;                       /* of the calls that were skipped or added */
    uint64_t shown_at;                    /* the later position at which the job stopped */
    GPtrArray *odd, *usual;               /* members */
    struct step odd_step, usual_step;     /* at `position`; without a call where none was made */
    struct step odd_before, usual_before; /* the last that they agreed on */
    /* The rest come from the job's source files, and are empty without them. */
    GArray *ways;           /* scopes: what can take a rank past the usual step */
    struct scope branch;    /* that holds the odd step and not the usual one */
    struct scope loop;      /* that the odd ranks left */
    struct scope data_loop; /* the same, or for a loop over epochs the one within it */
    struct scope early_end; /* something that ends that loop before its data does */
    bool has_equal_rounds;  /* so no rank can have had less data for it */
    bool is_sampled;        /* a DistributedSampler was made on the way to it */
    bool was_made_before;   /* the side that lacks the call used to make it */
    bool is_on_helper;      /* another thread than the usual one made the odd step */
};

/* NULL if all members have made the same collectives, or their logs don't show them. */
struct parting *find_parting(const struct graph *graph, const struct group *group);

/* The same for a group in which ranks wait for `awaited`, while that waits for them in a collective
 * of another group. NULL unless the job's source shows which of the two calls is the odd one. */
struct parting *find_crossed_parting(const struct graph *graph, const struct member *awaited);

/* Fills in the loop that the odd ranks left, and the ways out of it past the call at `site`, which
 * may be NULL. `scopes` are those of the usual ranks, and include `loop`. */
void find_ways_out(struct parting *parting, const GArray *scopes, const struct scope *loop,
                   const struct frame *site);

/* Where no way out is known so far, takes that loop's first statement with this keyword. */
void add_way_in_loop(struct parting *parting, enum keyword keyword);

/* Whether a place with these scopes is in a `finally` or an `__exit__`. */
bool is_clean_up(const struct frame *site, const GArray *scopes);

/* The innermost frame of the job's own code in which a process stands; NULL if unknown. */
const struct frame *own_place(const struct graph *graph, const struct process *process);

void parting_free(struct parting *parting);

#endif
