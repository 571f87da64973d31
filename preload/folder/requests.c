#include "folder/requests.h"

#include <fcntl.h>

#include "folder/survey.h"

static long open_request(const char *folder, const char *name, int flags)
{
    char path[PATH_MAX];
    return syscall(SYS_openat, AT_FDCWD, nw_path_in(folder, name, path),
                   flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

bool nw_read_request(const char *folder, const char *name, uint64_t *known)
{
    uint64_t token = 0;
    long fd = open_request(folder, name, O_RDONLY);
    if (fd < 0)
        return false;
    bool changed = syscall(SYS_read, fd, &token, sizeof token) == sizeof token && token != *known;
    syscall(SYS_close, fd);
    *known = changed ? token : *known;
    return changed;
}

void nw_write_request(const char *folder, const char *name, uint64_t token)
{
    long fd = open_request(folder, name, O_WRONLY | O_CREAT);
    if (fd < 0)
        return;
    syscall(SYS_write, fd, &token, sizeof token);
    syscall(SYS_close, fd);
}
