/* ncclwatch-report: traces in, a report out. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "diagnose/diagnose.h"
#include "ncclwatch/version.h"
#include "read/inputs.h"
#include "render/render.h"

#define SKIPPED_SHOWN 20

static const char usage[] =
    "Usage: ncclwatch-report [--format text|json] [-o FILE] [--stacks] PATH...\n"
    "\n"
    "Reads the traces of a job that ran with LD_PRELOAD=libncclwatch.so, and says which rank is\n"
    "at fault, why, and what to do. A PATH is a folder or a single trace. The job may still be\n"
    "running.\n"
    "\n"
    "  -f, --format FORMAT  text (the default) or json\n"
    "  -o, --output FILE    write the report there, not on standard output\n"
    "  -s, --stacks         show every thread and frame in the text report\n"
    "  -h, --help           show this\n"
    "  -V, --version        show the version\n"
    "\n"
    "Exit status: 0 healthy or waiting, 1 stalled or failed, 2 wrong usage or no readable\n"
    "trace, 3 inconclusive.\n"
    "\n"
    "Examples:\n"
    "  ncclwatch-report traces/\n"
    "  ncclwatch-report --format json -o report.json node-a/traces node-b/traces\n";

static const struct format {
    const char *name;
    void (*render)(const struct report *, GString *);
} formats[] = {{"text", render_text}, {"json", render_json}};

struct options {
    const struct format *format;
    const char *output;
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
        {"stacks", no_argument, NULL, 's'},       {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0}};
    struct options options = {.format = &formats[0]};
    for (int option; (option = getopt_long(argc, argv, "f:o:shV", known, NULL)) != -1;) {
        if (option == 'f') {
            options.format = find_format(optarg);
        } else if (option == 'o') {
            options.output = optarg;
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

static enum status report_on(struct model *model, const GPtrArray *skipped, struct options options)
{
    model_link(model);
    struct report *report = diagnose(model);
    if (skipped->len)
        say(report->gaps, "%u unreadable %s skipped, first %s", skipped->len,
            skipped->len == 1 ? "file was" : "files were", (const char *)skipped->pdata[0]);
    g_autoptr(GString) text = g_string_new("");
    options.format->render(report, text);
    if (options.format->render == render_text)
        render_stacks(report, options.all_stacks, text);
    enum status status = report->verdict <= VERDICT_WAITING        ? STATUS_OK
                         : report->verdict == VERDICT_INCONCLUSIVE ? STATUS_INCONCLUSIVE
                                                                   : STATUS_FAULT;
    report_free(report);
    if (write_out(text, options.output))
        return status;
    if (options.output)
        fputs(text->str, stdout); /* so that the report is not lost */
    return STATUS_USAGE;
}

int report_command(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    struct model *model = model_new();
    g_autoptr(GPtrArray) skipped = g_ptr_array_new_with_free_func(g_free);
    for (int i = optind; i < argc; i++)
        visit_traces(argv[i], model_add, model, skipped);
    name_skipped(skipped);

    enum status status = STATUS_USAGE;
    if (model->processes->len)
        status = report_on(model, skipped, options);
    else
        explain_no_traces(argc - optind > 1 ? "any of these paths" : argv[optind]);
    model_free(model);
    return (int)status;
}
