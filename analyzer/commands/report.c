/* ncclwatch-report: traces in, a report out. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "common/progress.h"
#include "diagnose/diagnose.h"
#include "ncclwatch/version.h"
#include "read/inputs.h"
#include "render/render.h"

#define SKIPPED_SHOWN 20

static const char usage[] =
    "Usage: ncclwatch-report [OPTION...] PATH...\n"
    "\n"
    "Reads the traces of a job that ran with LD_PRELOAD=libncclwatch.so, and says which rank is\n"
    "at fault, why, and what to do. A PATH is a folder, a single trace, or a .tar.gz or .zip. The\n"
    "job may still be running.\n"
    "\n"
    "  -f, --format FORMAT  text (the default) or json\n"
    "  -o, --output FILE    write the report there, not on standard output\n"
    "  -l, --list           list the jobs in these traces\n"
    "  -w, --world JOB      report on this one: its id, or its label or a part of that\n"
    "  -s, --stacks         show every thread and frame in the text report\n"
    "  -h, --help           show this\n"
    "  -V, --version        show the version\n"
    "\n"
    "Exit status: 0 healthy or waiting, 1 stalled or failed, 2 wrong usage or no readable\n"
    "trace, 3 inconclusive.\n"
    "\n"
    "Examples:\n"
    "  ncclwatch-report traces/\n"
    "  ncclwatch-report --world test_all_reduce artifact.zip\n"
    "  ncclwatch-report --format json -o report.json node-a/traces node-b/traces\n";

static const struct format {
    const char *name;
    void (*render)(const struct report *, GString *);
    void (*list)(const GPtrArray *, const struct report *, GString *);
} formats[] = {{"text", render_text, render_list_text}, {"json", render_json, render_list_json}};

struct options {
    const struct format *format;
    const char *output;
    const char *world;
    bool lists;
    bool all_stacks;
};

static const struct format *find_format(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (g_ascii_strcasecmp(name, formats[i].name) == 0)
            return &formats[i];
    complain("no format \"%s\"; use text or json", name);
    exit(STATUS_USAGE);
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"format", required_argument, NULL, 'f'}, {"output", required_argument, NULL, 'o'},
        {"stacks", no_argument, NULL, 's'},       {"list", no_argument, NULL, 'l'},
        {"world", required_argument, NULL, 'w'},  {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0}};
    struct options options = {.format = &formats[0]};
    for (int option; (option = getopt_long(argc, argv, "f:o:lw:shV", known, NULL)) != -1;) {
        if (option == 'f') {
            options.format = find_format(optarg);
        } else if (option == 'o') {
            options.output = optarg;
        } else if (option == 'w') {
            options.world = optarg;
        } else if (option == 'l') {
            options.lists = true;
        } else if (option == 's') {
            options.all_stacks = true;
        } else if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : "ncclwatch-report " NW_VERSION "\n", stdout);
            exit(STATUS_OK);
        } else {
            complain("see ncclwatch-report --help");
            exit(STATUS_USAGE);
        }
    }
    if (optind == argc) {
        complain("name the folder that holds the traces, as in: ncclwatch-report traces/");
        exit(STATUS_USAGE);
    }
    return options;
}

static void name_skipped(const GPtrArray *skipped)
{
    for (guint i = 0; i < MIN(skipped->len, SKIPPED_SHOWN); i++)
        complain("skipped %s", (const char *)skipped->pdata[i]);
    if (skipped->len > SKIPPED_SHOWN)
        complain("skipped %u more files", skipped->len - SKIPPED_SHOWN);
}

static void explain_no_traces(const char *path)
{
    complain("no readable trace in %s", path);
    fputs("A process writes its trace at its first NCCL call, in $NCCLWATCH_DIR (./traces by "
          "default).\n"
          "To check that the shim was loaded, run this on a rank while the job is up:\n"
          "    grep libncclwatch /proc/PID/maps\n"
          "If that prints nothing, set LD_PRELOAD to the full path of libncclwatch.so where the "
          "ranks\n"
          "start: a wrong path only gives a warning from ld.so. If it is loaded, look for a line "
          "from\n"
          "ncclwatch on the job's stderr. NCCL that is linked statically can't be seen.\n",
          stderr);
}

static bool write_out(const GString *text, const char *path)
{
    FILE *file = path ? fopen(path, "w") : stdout;
    bool written = file && fwrite(text->str, 1, text->len, file) == text->len;
    if (file && fclose(file) != 0)
        written = false;
    if (!written)
        complain("can't write %s: %s", path ? path : "the report", g_strerror(errno));
    return written;
}

/* Of several jobs with one label, as after restarts, the usual one is taken. */
static struct report *choose(const GPtrArray *reports, const char *name)
{
    if (!name)
        return most_urgent(reports);
    g_autoptr(GPtrArray) found = reports_named(reports, name);
    struct report *chosen = most_urgent(found);
    bool is_ambiguous = false;
    EACH (struct report, report, found)
        is_ambiguous |= report != chosen &&
                        (!chosen->world->label || report->world->label != chosen->world->label);
    if (chosen && !is_ambiguous)
        return chosen;
    complain("%s matches \"%s\"; --list shows them", chosen ? "more than one job" : "no job", name);
    return NULL;
}

static void render(const GPtrArray *reports, struct report *report, struct options options,
                   GString *text)
{
    if (options.lists) {
        g_autoptr(GPtrArray) jobs = g_ptr_array_new();
        EACH (struct report, each, reports)
            if (each == report || is_a_job(each))
                g_ptr_array_add(jobs, each);
        options.format->list(jobs, report, text);
        return;
    }
    finish_report(report, reports);
    options.format->render(report, text);
    if (options.format->render == render_text)
        render_stacks(report, options.all_stacks, text);
}

static enum status report_on(struct model *model, const GPtrArray *skipped, struct options options)
{
    model_link(model);
    g_autoptr(GPtrArray) reports = diagnose_worlds(model);
    struct report *report = choose(reports, options.world);
    if (!report)
        return STATUS_USAGE;
    if (skipped->len)
        say(report->gaps, "%u unreadable %s skipped, first %s", skipped->len,
            skipped->len == 1 ? "file was" : "files were", (const char *)skipped->pdata[0]);
    g_autoptr(GString) text = g_string_new("");
    render(reports, report, options, text);
    clear_progress();
    if (write_out(text, options.output))
        return options.lists || report->verdict <= VERDICT_WAITING ? STATUS_OK
               : report->verdict == VERDICT_INCONCLUSIVE           ? STATUS_INCONCLUSIVE
                                                                   : STATUS_FAULT;
    if (options.output)
        fputs(text->str, stdout); /* so that the report is not lost */
    return STATUS_USAGE;
}

int report_command(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    struct model *model = model_new();
    g_autoptr(GPtrArray) skipped = g_ptr_array_new_with_free_func(g_free);
    struct inputs inputs = {model_add, model, .skipped = skipped};
    for (int i = optind; i < argc; i++)
        visit_traces(&inputs, argv[i]);
    name_skipped(skipped);

    enum status status = STATUS_USAGE;
    if (inputs.refusal)
        complain("refused %s. If you trust it, unpack its traces and name their folder.",
                 inputs.refusal);
    else if (model->processes->len)
        status = report_on(model, skipped, options);
    else
        explain_no_traces(argc - optind > 1 ? "any of these paths" : argv[optind]);
    g_free(inputs.refusal);
    model_free(model);
    return (int)status;
}
