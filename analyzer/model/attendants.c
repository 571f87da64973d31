/* Processes that serve a job and have no rank: launchers, API servers, engines. One may outlive a
 * world and serve the next, so they are listed with a world and not linked into it. */
#include "model/hosts.h"

static void add(struct world *world, struct process *process, const struct process *beside,
                GHashTable *seen)
{
    bool has_threads = !is_bystander(process) || process->info.flags & NW_PROCESS_ATTENDANT;
    if (has_threads && !process->ranks->len && lives_overlap(process, beside) &&
        g_hash_table_add(seen, process))
        g_ptr_array_add(world->attendants, process);
}

void find_attendants(struct world *world)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    EACH (struct process, process, world->processes)
        add(world, process, process, seen);
    EACH (struct rank, rank, world->ranks) {
        for (struct process *parent = rank->process->parent;
             parent && g_hash_table_add(visited, parent); parent = parent->parent) {
            /* Its world holds the helpers that it started beside the ranks. */
            if (parent->world->ranks->len)
                add(world, parent, rank->process, seen);
            else if (g_hash_table_add(visited, parent->world))
                EACH (struct process, process, parent->world->processes)
                    add(world, process, rank->process, seen);
        }
    }
}
