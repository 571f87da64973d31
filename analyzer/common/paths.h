/* Tells from a file's path whether it belongs to the system, a package or the user. Folder names
 * match whole: /usr/library is not /usr/lib. */
#ifndef COMMON_PATHS_H
#define COMMON_PATHS_H

#include <stdbool.h>

const char *base_name(const char *path);

bool is_under(const char *path, const char *folder);

/* Each gives the rest of the path, from the slash before the folder, or NULL. */
const char *find_python_library(const char *path); /* such as /lib/python3.12/os.py */
const char *find_packages(const char *path);       /* such as /site-packages/a.py, or PyTorch's */

bool is_in_package(const char *path, const char *package);

#endif
