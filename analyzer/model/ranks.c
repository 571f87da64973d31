/* Gives a world its ranks, and their job-wide numbers. */
#include "model/model.h"

static void rank_free(void *data)
{
    struct rank *rank = data;
    g_ptr_array_unref(rank->members);
    g_free(rank);
}

/* A member whose GPU is unknown belongs to the process's first rank. */
static struct rank *rank_for(struct world *world, guint first, struct member *member)
{
    int device = member->entry.device;
    for (guint i = first; i < world->ranks->len; i++) {
        struct rank *rank = world->ranks->pdata[i];
        if (rank->device < 0)
            rank->device = device;
        if (rank->device == device || device < 0)
            return rank;
    }
    if (!member->comm)
        return NULL; /* a GPU that only runs graphs is no rank */
    struct rank *rank = g_new(struct rank, 1);
    *rank =
        (struct rank){member->process, device, UNKNOWN_RANK, world->ranks->len, g_ptr_array_new()};
    g_ptr_array_add(world->ranks, rank);
    return rank;
}

static void create_ranks(struct world *world)
{
    world->ranks = g_ptr_array_new_with_free_func(rank_free);
    EACH (struct process, process, world->processes) {
        guint first = world->ranks->len;
        EACH (struct member, member, process->members) {
            member->rank = rank_for(world, first, member);
            if (member->rank)
                g_ptr_array_add(member->rank->members, member);
        }
    }
}

static struct comm *widest_comm(const struct world *world)
{
    struct comm *widest = NULL;
    EACH (struct comm, comm, world->comms)
        if (!widest || comm->size > widest->size ||
            (comm->size == widest->size && comm->ranks_traced > widest->ranks_traced))
            widest = comm;
    return widest;
}

/* Workers can inherit one RANK from a launcher, and then it says nothing. */
static bool launcher_ranks_differ(const struct world *world)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    EACH (struct rank, rank, world->ranks)
        if (rank->process->launcher_rank < 0 ||
            !g_hash_table_add(seen, GINT_TO_POINTER(rank->process->launcher_rank)))
            return false;
    return true;
}

void assign_ranks(struct world *world)
{
    create_ranks(world);
    struct comm *widest = widest_comm(world);
    int launcher_size = 0;
    EACH (struct rank, rank, world->ranks)
        launcher_size = MAX(launcher_size, rank->process->launcher_size);
    world->ranks_expected = MAX(widest ? widest->size : 0, (int)world->ranks->len);

    /* A subgroup's ranks are not the job's, so it serves only where nothing else does. */
    bool spans_job = widest && widest->size >= MAX(world->ranks_expected, launcher_size);
    if (!spans_job && launcher_ranks_differ(world)) {
        EACH (struct rank, rank, world->ranks)
            rank->number = rank->process->launcher_rank;
    } else if (widest) {
        EACH (struct member, member, widest->members)
            member->rank->number = member->entry.rank;
    }

    world->ranks_by_number = g_hash_table_new(NULL, NULL);
    EACH (struct rank, rank, world->ranks)
        if (rank->number >= 0)
            g_hash_table_insert(world->ranks_by_number, GINT_TO_POINTER(rank->number), rank);
}

struct rank *world_rank(const struct world *world, int number)
{
    return g_hash_table_lookup(world->ranks_by_number, GINT_TO_POINTER(number));
}

struct member *rank_member(const struct rank *rank, const struct comm *comm)
{
    EACH (struct member, member, rank->members)
        if (comm && member->comm == comm)
            return member;
    return NULL;
}

bool comm_has_job_ranks(const struct comm *comm, const struct world *world)
{
    EACH (struct member, member, comm->members)
        if (member->entry.rank != member->rank->number)
            return false;
    return comm->size == world->ranks_expected;
}
