/* Lets one running job call through the shim and past it in turn, since two jobs differ by more
 * than the shim adds. It rewrites the addresses that the job's libraries got from the loader or
 * from the driver. jobs/bypass.py builds and loads it. */
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_BINDINGS 4096

void add_driver_hook(void *shim, void *real);
int find_bindings(const char *library);
void use_shim(bool is_used);

static struct binding {
    void **place;
    void *shim, *real;
} bindings[MOST_BINDINGS], driver_hooks[MOST_BINDINGS];
static int count, driver_hook_count;
static ElfW(Addr) shim_start, shim_end;

static bool is_in_shim(const void *address)
{
    return (ElfW(Addr))address >= shim_start && (ElfW(Addr))address < shim_end;
}

static int find_shim(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!strstr(module->dlpi_name, "libncclwatch"))
        return 0;
    shim_start = module->dlpi_addr;
    for (int i = 0; i < module->dlpi_phnum; i++)
        if (module->dlpi_phdr[i].p_type == PT_LOAD)
            shim_end = shim_start + module->dlpi_phdr[i].p_vaddr + module->dlpi_phdr[i].p_memsz;
    return 1;
}

/* The entry points that the shim hands out for the driver have no exported names. */
void add_driver_hook(void *shim, void *real)
{
    driver_hooks[driver_hook_count++] = (struct binding){NULL, shim, real};
}

static void *real_function(void *shim, void *scope)
{
    for (int i = 0; i < driver_hook_count; i++)
        if (driver_hooks[i].shim == shim)
            return driver_hooks[i].real;
    Dl_info symbol;
    __typeof__(dlsym) *unhooked = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
    return dladdr(shim, &symbol) && symbol.dli_saddr == shim ? unhooked(scope, symbol.dli_sname)
                                                             : NULL;
}

static void add_binding(void **place, void *scope)
{
    if (!is_in_shim(*place))
        return;
    void *real = real_function(*place, scope);
    char *page = (char *)place - (ElfW(Addr))place % (unsigned)getpagesize();
    if (real && !is_in_shim(real) && count < MOST_BINDINGS &&
        mprotect(page, 1, PROT_READ | PROT_WRITE) == 0)
        bindings[count++] = (struct binding){place, *place, real};
}

static int search_module(struct dl_phdr_info *module, size_t size, void *scope)
{
    (void)size;
    if (module->dlpi_addr == shim_start || strstr(module->dlpi_name, "bypass.so"))
        return 0;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        void **words = (void **)((module->dlpi_addr + segment->p_vaddr) & ~(sizeof *words - 1));
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
            for (size_t word = 0; word < segment->p_memsz / sizeof *words; word++)
                add_binding(&words[word], scope);
    }
    return 0;
}

/* The real functions are those of `library` and of what it needs. Returns how many it found. */
int find_bindings(const char *library)
{
    count = 0;
    dl_iterate_phdr(find_shim, NULL);
    dl_iterate_phdr(search_module, dlopen(library, RTLD_NOW | RTLD_NOLOAD));
    return count;
}

void use_shim(bool is_used)
{
    for (struct binding *each = bindings; each < bindings + count; each++)
        *each->place = is_used ? each->shim : each->real;
}
