/* ncclwatch dump: asks the running processes of a folder for snapshots, and prints them. */
#include <fcntl.h>
#include <getopt.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands/commands.h"
#include "common/progress.h"
#include "diagnose/phrases.h"
#include "diagnose/stacks.h"
#include "diagnose/stalls.h"
#include "read/inputs.h"
#include "render/render.h"
#include "render/screen.h"

#define PATIENCE_US (5 * G_USEC_PER_SEC)
#define PAUSE_US (G_USEC_PER_SEC / 10)

static const char usage[] =
    "Usage: ncclwatch dump [--stacks] [DIR]\n"
    "\n"
    "Asks every running process that records into DIR for a snapshot, and prints the stacks, "
    "merged\n"
    "across ranks. The job goes on. DIR is $NCCLWATCH_DIR, or ./traces.\n"
    "\n"
    "  -s, --stacks  show every thread and frame\n"
    "  -h, --help    show this\n"
    "\n"
    "Exit status: 0 all answered, 2 wrong usage or no running job, 3 some did not answer.\n";

static struct model *read_folder(const char *folder)
{
    struct model *model = model_new();
    g_autoptr(GPtrArray) skipped = g_ptr_array_new_with_free_func(g_free);
    struct inputs inputs = {model_add, model, .skipped = skipped};
    visit_traces(&inputs, folder);
    g_free(inputs.refusal);
    model_link(model);
    clear_progress();
    return model;
}

static bool can_answer(const struct process *process)
{
    bool has_threads = !is_bystander(process) || process->info.flags & NW_PROCESS_ATTENDANT;
    return process->live && has_threads && !process->origin->member;
}

static bool has_answered(const struct process *process, uint64_t token)
{
    return process->snapshots[DUMP_SNAPSHOT] &&
           process->snapshots[DUMP_SNAPSHOT]->info.request == token;
}

/* Root's file would be unreadable to the job, so it goes to the owner of the trace. */
static bool write_request(const char *folder, const char *trace, uint64_t token)
{
    g_autofree char *path = g_build_filename(folder, NW_DUMP_REQUEST, NULL);
    struct stat owner;
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    bool written = fd >= 0 && stat(trace, &owner) == 0 &&
                   (owner.st_uid == geteuid() || fchown(fd, owner.st_uid, owner.st_gid) == 0) &&
                   write(fd, &token, sizeof token) == sizeof token;
    if (!written)
        complain("can't write %s: %s", path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return written;
}

/* Each process looks in its own folder, which may be a subfolder. */
static bool ask(const struct model *model, const char *folder, uint64_t token)
{
    g_autoptr(GHashTable) asked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    EACH (struct process, process, model->processes) {
        g_autofree char *own = g_path_get_dirname(process->origin->path);
        if (can_answer(process) && g_hash_table_add(asked, g_strdup(own)) &&
            !write_request(own, process->origin->path, token))
            return false;
    }
    if (!g_hash_table_size(asked))
        complain("no running job records into %s. For one that has ended, run: ncclwatch-report %s",
                 folder, folder);
    return g_hash_table_size(asked) > 0;
}

static void find_silent(const GPtrArray *processes, uint64_t token, GPtrArray *silent)
{
    g_ptr_array_set_size(silent, 0);
    EACH (struct process, process, processes)
        if (can_answer(process) && !has_answered(process, token))
            g_ptr_array_add(silent, process);
}

static void print_world(const struct world *world, uint64_t token, bool whole)
{
    g_autoptr(GString) text = g_string_new("");
    g_autoptr(GPtrArray) silent = g_ptr_array_new();
    struct report *report = report_new(world);
    gather_stacks(report, NEVER);
    find_silent(world->processes, token, silent);
    g_string_append_printf(text, "Job %s, %u %s\n", world->label ? world->label : world->id,
                           world->ranks->len, plural(world->ranks->len, "rank", "ranks"));
    EACH (char, sentence, report->whereabouts)
        wrap(text, "", 2, sentence);
    if (silent->len)
        wrap(text, "", 2,
             words("%s: no answer; it may be stopped", name_processes(silent).text).text);
    render_stacks(report, whole, text);
    puts(text->str);
    report_free(report);
}

static int dump(const char *folder, bool whole)
{
    g_autoptr(GPtrArray) silent = g_ptr_array_new();
    uint64_t token = (uint64_t)g_random_int() << 32 | g_random_int();
    struct model *model = read_folder(folder);
    if (!ask(model, folder, token)) {
        model_free(model);
        return STATUS_USAGE;
    }
    gint64 poll_us = 0; /* processes that publish copies look for requests seldom */
    EACH (struct process, process, model->processes)
        if (can_answer(process))
            poll_us = MAX(poll_us, (gint64)(process->copy_interval_ns / NW_POLLS_A_COPY / 1000));
    gint64 end = g_get_monotonic_time() + PATIENCE_US + poll_us;
    do {
        model_free(model);
        g_usleep(MAX(PAUSE_US, poll_us / 10));
        model = read_folder(folder);
        find_silent(model->processes, token, silent);
    } while (silent->len && g_get_monotonic_time() < end);
    EACH (struct process, process, model->processes) /* so that only the answers are shown */
        for (int kind = 0; kind < SNAPSHOT_KINDS; kind++)
            if (kind != DUMP_SNAPSHOT || !has_answered(process, token))
                g_clear_pointer(&process->snapshots[kind], snapshot_free);
    EACH (struct world, world, model->worlds)
        if (world->live && (world->ranks->len || !is_bystander(world->processes->pdata[0])))
            print_world(world, token, whole);
    model_free(model);
    return silent->len ? STATUS_INCONCLUSIVE : STATUS_OK;
}

int dump_command(int argc, char **argv)
{
    static const struct option known[] = {
        {"stacks", no_argument, NULL, 's'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool whole = false;
    int option;
    while ((option = getopt_long(argc, argv, "sh", known, NULL)) == 's')
        whole = true;
    if (option != -1 || argc - optind > 1) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? STATUS_OK : STATUS_USAGE;
    }
    const char *folder = optind < argc ? argv[optind] : g_getenv("NCCLWATCH_DIR");
    return dump(folder && folder[0] ? folder : "traces", whole);
}
