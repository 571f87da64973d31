/* Gathers processes, and sorts them into worlds. */
#include "model/model.h"

#include "common/heap.h"
#include "common/progress.h"
#include "model/liveness.h"

#define MANY_PROCESSES 256

static void world_free(void *data)
{
    struct world *world = data;
    g_ptr_array_unref(world->processes);
    g_ptr_array_unref(world->ranks);
    g_ptr_array_unref(world->attendants);
    g_ptr_array_unref(world->comms);
    g_hash_table_unref(world->ranks_by_number);
    g_free(world);
}

struct model *model_new(void)
{
    struct model *model = g_new(struct model, 1);
    model->processes = g_ptr_array_new_with_free_func(process_free);
    model->comms = g_ptr_array_new();
    model->worlds = g_ptr_array_new_with_free_func(world_free);
    model->by_identity = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return model;
}

void model_free(struct model *model)
{
    g_ptr_array_unref(model->worlds);
    g_ptr_array_unref(model->comms);
    g_ptr_array_unref(model->processes);
    g_hash_table_unref(model->by_identity);
    g_free(model);
}

/* Of several copies of one trace, the latest counts, and a whole one before a cut one. */
static bool supersedes(const struct trace *trace, const struct process *known)
{
    uint64_t mine = MAX(trace->process.heartbeat_ns, trace->process.ended_ns);
    uint64_t theirs = MAX(known->info.heartbeat_ns, known->info.ended_ns);
    if (mine != theirs || known->cut != trace->cut)
        return mine != theirs ? mine > theirs : known->cut;
    return process_fact(known, COLLECTED_FACT) != NULL; /* it may have ended since */
}

void model_add(struct origin *origin, const struct trace *trace, void *data)
{
    struct model *model = data;
    const struct nw_process *info = &trace->process;
    char *identity = g_strdup_printf("%s %" PRIu64 " %u %" PRIu64, info->boot_id,
                                     info->pid_namespace, info->pid, info->opened_ns);
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(model->by_identity, identity));
    if (model->processes->len >= MANY_PROCESSES)
        prefer_huge_pages();
    if (!place) {
        g_ptr_array_add(model->processes, process_new(origin, trace));
        place = model->processes->len;
    } else if (supersedes(trace, model->processes->pdata[place - 1])) {
        process_free(model->processes->pdata[place - 1]);
        model->processes->pdata[place - 1] = process_new(origin, trace);
    } else {
        origin_free(origin);
    }
    g_hash_table_insert(model->by_identity, identity, GUINT_TO_POINTER(place));
}

static struct process *leader(struct process *process)
{
    while (process->linked && process->linked->linked)
        process = process->linked = process->linked->linked;
    return process->linked ? process->linked : process;
}

void link_processes(struct process *a, struct process *b)
{
    if (leader(a) != leader(b))
        leader(b)->linked = leader(a);
}

static struct world *world_of(struct model *model, struct process *process)
{
    struct process *head = leader(process);
    if (!head->world) {
        head->world = g_new0(struct world, 1);
        head->world->processes = g_ptr_array_new();
        head->world->attendants = g_ptr_array_new();
        head->world->comms = g_ptr_array_new();
        g_ptr_array_add(model->worlds, head->world);
    }
    return head->world;
}

static int by_start(const void *a, const void *b)
{
    const struct nw_process *first = &(*(struct process *const *)a)->info;
    const struct nw_process *second = &(*(struct process *const *)b)->info;
    int by_boot = g_strcmp0(first->boot_id, second->boot_id);
    if (by_boot)
        return by_boot;
    return first->opened_ns != second->opened_ns ? ORDER(first->opened_ns, second->opened_ns)
                                                 : ORDER(first->pid, second->pid);
}

/* A launcher may be older than the test, so the ranks are asked. */
static void find_label(struct world *world)
{
    const struct process *process = world->ranks->len
                                        ? ((struct rank *)world->ranks->pdata[0])->process
                                        : world->processes->pdata[0];
    const char *run = process_fact(process, "run");
    const char *test = process_fact(process, "test");
    world->label = run ? run : test;
    world->is_test = test != NULL;
}

static void finish_world(struct world *world)
{
    const struct process *first = world->processes->pdata[0];
    g_snprintf(
        world->id, sizeof world->id, "%012" PRIx64,
        nw_mix(nw_mix(g_str_hash(first->info.boot_id), first->info.pid), first->info.opened_ns) >>
            16);
    assign_ranks(world);
    align_clocks(world);
    find_label(world);
    world->began = INT64_MAX;
    world->last_seen = INT64_MIN;
    EACH (struct process, process, world->processes) {
        world->live |= process->live && (!is_bystander(process) || !world->ranks->len);
        if (process->ranks->len || !world->ranks->len)
            world->began = MIN(world->began, world_time(process, process->info.opened_ns));
        world->last_seen = MAX(world->last_seen, process_last_seen(process));
    }
    /* One that keeps pace with a running peer is running too, whatever its wall clock says. */
    EACH (struct process, process, world->processes)
        if (world->live && !process->live && process->clock_aligned &&
            process_last_seen(process) >
                world->last_seen - (int64_t)(3 * NW_SECOND + 2 * process->copy_interval_ns))
            process->live = process_liveness(process) != ENDED;
    find_fates(world);
}

void model_link(struct model *model)
{
    show_progress("linking %u traces", model->processes->len);
    g_ptr_array_sort(model->processes, by_start); /* so that file names don't matter */
    EACH (struct process, process, model->processes)
        process->live = process_liveness(process) == RUNNING;
    join_comms(model);
    link_rendezvous(model);
    EACH (struct comm, comm, model->comms)
        EACH (struct member, member, comm->members)
            link_processes(((struct member *)comm->members->pdata[0])->process, member->process);

    EACH (struct process, process, model->processes) {
        process->world = world_of(model, process);
        g_ptr_array_add(process->world->processes, process);
    }
    EACH (struct comm, comm, model->comms)
        g_ptr_array_add(((struct member *)comm->members->pdata[0])->process->world->comms, comm);
    EACH (struct world, world, model->worlds)
        finish_world(world);
    EACH (struct world, world, model->worlds)
        find_attendants(world);
}
