/* Processes that serve a job and have no rank: launchers, API servers, engines. One may outlive a
 * job and serve the next, so they are listed with a job and not linked into it. */
#include "model/hosts.h"
#include "model/prefetch.h"

static void add(struct job *job, struct process *process, const struct process *beside,
                GHashTable *seen)
{
    bool has_threads = !is_helper(process) || is_service(process);
    if (has_threads && !process->ranks->len && lives_overlap(process, beside) &&
        g_hash_table_add(seen, process))
        g_ptr_array_add(job->services, process);
}

void find_services(struct job *job)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    EACH_PREFETCHED (struct process, process, job->processes, prefetch_ranks)
        add(job, process, process, seen);
    EACH (struct rank, rank, job->ranks) {
        for (struct process *parent = rank->process->parent;
             parent && g_hash_table_add(visited, parent); parent = parent->parent) {
            /* A job with no ranks lists the services that the parent started beside these ranks. */
            if (parent->job->ranks->len)
                add(job, parent, rank->process, seen);
            else if (g_hash_table_add(visited, parent->job))
                EACH (struct process, process, parent->job->services)
                    add(job, process, rank->process, seen);
        }
    }
}
