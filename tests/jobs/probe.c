/* A library that asks the loader questions whose answers depend on who is asking. */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "gpu_api.h"

int finds_itself(void);
int finds_itself_next(void);
int finds(const char *name);
int errno_after_a_call(int before);

int finds_itself(void)
{
    return dlsym(RTLD_DEFAULT, "finds_itself") == (void *)finds_itself;
}

int finds_itself_next(void)
{
    return dlsym(RTLD_NEXT, "finds_itself") != NULL;
}

/* 1 if found, 0 if not found, and -1 if dlerror disagrees. */
int finds(const char *name)
{
    dlerror();
    int found = dlsym(RTLD_DEFAULT, name) != NULL;
    return found == (dlerror() == NULL) ? found : -1;
}

int errno_after_a_call(int before)
{
    errno = before;
    ncclGroupStart();
    ncclGroupEnd();
    return errno;
}
