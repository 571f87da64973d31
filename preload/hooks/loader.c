#include "hooks/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>

#include "base/system.h"

extern const char __ehdr_start[] __attribute__((visibility("hidden"))); // NOLINT: the linker's name
extern const char __etext[] __attribute__((visibility("hidden")));      // NOLINT: the linker's name

/* Safe to repeat and free of locks: another preload may ask before any constructor has run. */
static nw_dlsym_function *libc_dlsym(void)
{
    static nw_dlsym_function *found;
    if (!NW_LOAD(found))
        NW_STORE(found, dlvsym(RTLD_NEXT, "dlsym", NW_GLIBC_BASE));
    return NW_LOAD(found);
}

nw_dlsym_function *nw_next_dlsym(void)
{
    /* The versioned look-up above skips other preloads' hooks, which the job may rely on. */
    static nw_dlsym_function *found;
    if (!NW_LOAD(found))
        NW_STORE(found, libc_dlsym()(RTLD_NEXT, "dlsym"));
    return NW_LOAD(found);
}

bool nw_in_shim(const void *address)
{
    return (uintptr_t)address >= (uintptr_t)__ehdr_start && (uintptr_t)address < (uintptr_t)__etext;
}

void *nw_lookup(void *handle, const char *name)
{
    void *found = libc_dlsym()(handle, name);
    if (nw_in_shim(found))
        found = libc_dlsym()(RTLD_NEXT, name);
    if (!found)
        dlerror();
    return found;
}

struct module_search {
    uintptr_t address;
    struct nw_module *module;
};

static int check_module(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct module_search *search = data;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz) {
            *search->module = (struct nw_module){start, start + segment->p_memsz, info->dlpi_name};
            return 1;
        }
    }
    return 0;
}

bool nw_module_of(const void *address, struct nw_module *module)
{
    return dl_iterate_phdr(check_module, &(struct module_search){(uintptr_t)address, module});
}

static void *open_if_defining(const char *path, const char *name)
{
    void *handle = path[0] ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle) {
        dlerror();
        return NULL;
    }
    if (nw_lookup(handle, name))
        return handle;
    dlclose(handle);
    return NULL;
}

void *nw_scope_defining(const void *address, const char *name)
{
    if (nw_lookup(RTLD_NEXT, name))
        return RTLD_NEXT;
    struct nw_module module;
    return nw_module_of(address, &module) ? open_if_defining(module.path, name) : NULL;
}

void nw_scope_release(void *scope)
{
    if (scope && scope != RTLD_NEXT)
        dlclose(scope);
}

struct nth_module {
    size_t left;
    char path[PATH_MAX];
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct nth_module *nth = data;
    if (nth->left--)
        return 0;
    nw_copy_text(nth->path, sizeof nth->path, info->dlpi_name);
    return 1;
}

void *nw_any_scope_defining(const char *name)
{
    /* One walk for each module, since dlopen inside the walk takes the loader's locks in the
     * opposite order to everyone else. */
    struct nth_module nth;
    for (size_t index = 0;; index++) {
        nth.left = index;
        if (!dl_iterate_phdr(copy_nth_path, &nth))
            return NULL;
        void *handle = open_if_defining(nth.path, name);
        if (handle)
            return handle;
    }
}

void nw_pin(const void *address)
{
    struct nw_module module;
    if (nw_module_of(address, &module) && module.path[0] &&
        !dlopen(module.path, RTLD_LAZY | RTLD_NOLOAD))
        dlerror();
}
