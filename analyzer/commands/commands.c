#include "commands/commands.h"

#include <stdlib.h>

void refuse_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    complain("%s", text);
    exit(STATUS_USAGE);
}

void answer_help(int option, const char *usage)
{
    if (option == 'h')
        exit(fputs(usage, stdout) < 0);
    if (option == '?')
        refuse_usage("see --help");
}

char *find_shim(void)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ? self : ".");
    char *shim = g_canonicalize_filename("../lib/libncclwatch.so", self ? folder : NULL);
    if (g_file_test(shim, G_FILE_TEST_IS_REGULAR))
        return shim;
    complain("%s is missing; bin and lib must stay side by side", shim);
    g_free(shim);
    return NULL;
}
