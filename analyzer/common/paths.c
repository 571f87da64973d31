#include "common/paths.h"

#include <glib.h>
#include <string.h>

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool is_under(const char *path, const char *folder)
{
    return g_str_has_prefix(path, folder) && strchr("/", path[strlen(folder)]);
}

const char *find_python_library(const char *path)
{
    for (const char *lib = path; (lib = strstr(lib, "/lib")); lib++) {
        const char *name = strchr(lib + 1, '/');
        if (!name || !(is_under(lib, "/lib") || is_under(lib, "/lib64")) ||
            !g_str_has_prefix(name, "/python3"))
            continue;
        const char *version = name + strlen("/python");
        const char *flavour = version + strspn(version, "0123456789.");
        if (is_under(flavour, "") || is_under(flavour, "t") || is_under(flavour, "zip"))
            return lib;
    }
    return NULL;
}

const char *find_packages(const char *path)
{
    const char *site = strstr(path, "/site-packages/");
    return site ? site : strstr(path, "/dist-packages/");
}

bool is_in_package(const char *path, const char *package)
{
    for (const char *rest = path; (rest = find_packages(rest));) {
        rest = strchr(rest + 1, '/');
        if (is_under(rest + 1, package))
            return true;
    }
    return false;
}
