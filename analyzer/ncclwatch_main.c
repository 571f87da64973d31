#include "commands/commands.h"
#include "ncclwatch/version.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *purpose;
} commands[] = {
    {"dump", dump_command, "show where a running job's threads are now"},
    {"report", report_command,
     "say who is at fault, why, and the fix; the same as ncclwatch-report"},
};

static void print_usage(FILE *to)
{
    fputs("Usage: ncclwatch COMMAND [OPTION...]\n\n", to);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].purpose);
    fputs("\n`ncclwatch COMMAND --help` has each one's options.\n", to);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    g_set_prgname("ncclwatch");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0) {
        puts("ncclwatch " NW_VERSION);
        return STATUS_OK;
    }
    bool asked = strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0;
    if (!asked && name[0])
        complain("no command \"%s\"", name);
    print_usage(asked ? stdout : stderr);
    return asked ? STATUS_OK : STATUS_USAGE;
}
