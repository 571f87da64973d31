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

/* PyTorch also runs from a source tree or a folder on PYTHONPATH. Many projects have a folder named
 * torch, so only the files and folders that are typical of PyTorch's own count. */
static const char *find_pytorch(const char *path)
{
    static const char *const parts[] = {"_C.",
                                        "_compile.py",
                                        "_dynamo/",
                                        "_functorch/",
                                        "_higher_order_ops/",
                                        "_inductor/",
                                        "_library/",
                                        "_ops.py",
                                        "_tensor.py",
                                        "amp/",
                                        "autograd/",
                                        "cuda/",
                                        "distributed/_",
                                        "distributed/algorithms/",
                                        "distributed/c10d_logger.py",
                                        "distributed/checkpoint/",
                                        "distributed/device_mesh.py",
                                        "distributed/distributed_c10d.py",
                                        "distributed/elastic/",
                                        "distributed/fsdp/",
                                        "distributed/launcher/",
                                        "distributed/pipelining/",
                                        "distributed/rendezvous.py",
                                        "distributed/run.py",
                                        "distributed/tensor/",
                                        "distributed/utils.py",
                                        "multiprocessing/",
                                        "nn/functional.py",
                                        "nn/modules/",
                                        "nn/parallel/",
                                        "optim/",
                                        "serialization.py",
                                        "utils/_",
                                        "utils/checkpoint.py",
                                        "utils/cpp_extension.py",
                                        "utils/data/",
                                        "utils/file_baton.py"};
    for (const char *folder = path; (folder = strstr(folder, "/torch/")); folder++)
        for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
            if (g_str_has_prefix(folder + strlen("/torch/"), parts[i]))
                return folder;
    return NULL;
}

static const char *find_packages_folder(const char *path)
{
    const char *site = strstr(path, "/site-packages/");
    return site ? site : strstr(path, "/dist-packages/");
}

const char *find_packages(const char *path)
{
    const char *folder = find_packages_folder(path);
    return folder ? folder : find_pytorch(path);
}

bool is_in_package(const char *path, const char *package)
{
    for (const char *rest = path; (rest = find_packages_folder(rest));) {
        rest = strchr(rest + 1, '/');
        if (is_under(rest + 1, package))
            return true;
    }
    return strcmp(package, "torch") == 0 && !find_packages_folder(path) && find_pytorch(path);
}
