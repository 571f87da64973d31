#include "record/trace_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/system.h"

/* These helpers return an errno value. */
static int make_directories(const char *directory)
{
    char path[PATH_MAX];
    nw_copy_text(path, sizeof path, directory);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        syscall(SYS_mkdirat, AT_FDCWD, path, 0777);
        *slash = '/';
    }
    return syscall(SYS_mkdirat, AT_FDCWD, path, 0777) == 0 || errno == EEXIST ? 0 : errno;
}

/* Pids repeat, after exec and in containers, so the name also holds the time. */
static int create(const char *directory, const char *host, char path[PATH_MAX], long *fd)
{
    char name[72];
    nw_copy_text(name, sizeof name, host);
    for (char *c = name; *c; c++)
        if (*c == '/' || *c <= ' ')
            *c = '_';
    if (snprintf(path, PATH_MAX, "%s/%s-%d-%llx" NW_TRACE_SUFFIX, directory, name, getpid(),
                 (unsigned long long)nw_clock(CLOCK_REALTIME)) >= PATH_MAX)
        return ENAMETOOLONG;
    *fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return *fd < 0 ? errno : 0;
}

/* A store into a hole on a full disk raises SIGBUS, so every block must exist beforehand. */
static int reserve_blocks(long fd, uint64_t size)
{
    long result;
    do
        result = syscall(SYS_fallocate, fd, 0, 0L, size);
    while (result != 0 && errno == EINTR);
    if (result == 0)
        return 0;
    if (errno != EOPNOTSUPP && errno != ENOSYS)
        return errno;
    static char zeros[16384];
    while (size) {
        long written = syscall(SYS_write, fd, zeros, size < sizeof zeros ? size : sizeof zeros);
        if (written < 0 && errno != EINTR)
            return errno;
        size -= written > 0 ? (uint64_t)written : 0;
    }
    return 0;
}

static int map_file(const char *directory, const char *host, uint64_t size, void **memory)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
        return EFBIG; /* trying would raise SIGXFSZ */

    char path[PATH_MAX];
    long fd = -1;
    int error = make_directories(directory);
    if (!error)
        error = create(directory, host, path, &fd);
    if (error)
        return error;

    error = reserve_blocks(fd, size);
    if (!error) {
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, (int)fd, 0);
        error = *memory == MAP_FAILED ? errno : 0;
    }
    syscall(SYS_close, fd); /* jobs close descriptors that they don't know */
    if (error)
        syscall(SYS_unlinkat, AT_FDCWD, path, 0);
    return error;
}

void *nw_trace_file_map(const char *directory, const char *host, uint64_t size, bool *on_disk)
{
    void *memory = MAP_FAILED;
    int error = map_file(directory, host, size, &memory);
    *on_disk = !error;
    if (error) {
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        nw_say("can't write a trace in %s: %s. The job goes on%s; set NCCLWATCH_DIR to a folder "
               "with room that it may write.",
               directory, strerror(error), memory == MAP_FAILED ? "" : ", with its deadlines");
    }
    return memory == MAP_FAILED ? NULL : memory;
}

void nw_trace_file_detach(void *memory, uint64_t size)
{
    (void)mmap(memory, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0);
}
