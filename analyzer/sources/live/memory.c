#include "sources/live/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "common/paths.h"
#include "sources/live/proc.h"

#define BLOCK_SIZE 1024 /* divides every page size, so a block is readable whole or not at all */
#define BLOCKS 1024

static struct {
    uint32_t pid;
    GArray *mappings;
    Dwfl *modules;
    Dwfl_Module *program;
    GPtrArray *libraries;
    uint64_t generation;
    struct block {
        uintptr_t start;
        uint64_t generation;
        char bytes[BLOCK_SIZE];
    } * blocks;
} inspected;

bool read_uncached(void *to, uintptr_t from, size_t size)
{
    struct iovec here = {to, size};
    struct iovec there = {(void *)from, size};
    return process_vm_readv((pid_t)inspected.pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

static bool fetch(void *to, uintptr_t from, size_t size)
{
    const struct mapping *mapping = mapping_at(from);
    if (mapping && g_str_has_prefix(mapping->path, "/dev/")) /* a GPU's driver acts on a read */
        return false;
    return read_uncached(to, from, size);
}

void refresh_memory(void)
{
    inspected.generation++;
}

bool nw_read_memory(void *to, uintptr_t from, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        size_t offset = (from + done) % BLOCK_SIZE;
        uintptr_t start = from + done - offset;
        struct block *block = &inspected.blocks[start / BLOCK_SIZE % BLOCKS];
        if (block->start != start || block->generation != inspected.generation) {
            block->start = start;
            block->generation = fetch(block->bytes, start, BLOCK_SIZE) ? inspected.generation : 0;
        }
        if (!block->generation)
            return false;
        part = MIN(size - done, BLOCK_SIZE - offset);
        memcpy((char *)to + done, block->bytes + offset, part);
    }
    return true;
}

uintptr_t nw_word_at(uintptr_t address)
{
    uintptr_t word = 0;
    return nw_read_memory(&word, address, sizeof word) ? word : 0;
}

void read_c_string(uintptr_t address, char *text, size_t size)
{
    size_t length = 0;
    while (length < size - 1 && nw_read_memory(text + length, address + length, 1) && text[length])
        length++;
    text[length] = '\0';
}

static int holds_address(const void *address, const void *mapping)
{
    const struct mapping *range = mapping;
    return (*(const uintptr_t *)address >= range->end) -
           (*(const uintptr_t *)address < range->start);
}

const struct mapping *mapping_at(uintptr_t address)
{
    const GArray *all = inspected.mappings;
    return all->len ? bsearch(&address, all->data, all->len, sizeof(struct mapping), holds_address)
                    : NULL;
}

const GArray *all_mappings(void)
{
    return inspected.mappings;
}

const struct mapping *mapping_named(const char *path)
{
    EACH_ENTRY (const struct mapping, mapping, inspected.mappings)
        if (strcmp(mapping->path, path) == 0)
            return mapping;
    return NULL;
}

/* "7f10-7f20 r-xp 00001000 fe:00 1234    /usr/lib/libc.so.6" */
static GArray *read_mappings(uint32_t pid)
{
    GArray *mappings = new_array(struct mapping);
    g_auto(GStrv) lines = read_proc_lines("%u/maps", pid);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", 6);
        if (g_strv_length(fields) < 5)
            continue;
        char *end;
        uintptr_t start = strtoull(fields[0], &end, 16);
        APPEND(mappings, struct mapping, start, strtoull(end + 1, NULL, 16),
               strchr(fields[1], 'x') != NULL, intern_text(fields[5] ? g_strchug(fields[5]) : ""));
    }
    return mappings;
}

/* elfutils' own callback for processes would attach with ptrace to read a deleted file. */
static int open_module(Dwfl_Module *module, void **unused_data, const char *name,
                       Dwarf_Addr unused_base, char **unused_file_name, Elf **unused_elf)
{
    (void)unused_data, (void)unused_base, (void)unused_file_name, (void)unused_elf;
    g_autofree char *path = module == inspected.program
                                ? g_strdup_printf("/proc/%u/exe", inspected.pid)
                                : g_strdup_printf("/proc/%u/root%s", inspected.pid, name);
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

/* Unwinding needs none, and unpacking one takes longer than all the rest. */
static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word checksum, char **found)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)checksum,
        (void)found;
    return -1;
}

/* A module is a run of mappings of one file, of which one holds code. */
static void report_modules(void)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = open_module,
                                             .find_debuginfo = find_no_debug_file};
    g_autofree char *program = read_proc_link("%u/exe", inspected.pid);
    const struct mapping *all = (const struct mapping *)inspected.mappings->data;
    guint count = inspected.mappings->len;
    inspected.modules = dwfl_begin(&callbacks);
    inspected.libraries = g_ptr_array_new();
    for (guint first = 0, next; first < count; first = next) {
        const char *path = all[first].path;
        uintptr_t end = 0;
        bool has_code = false;
        for (next = first; next < count && (all[next].path == path || !all[next].path[0]); next++) {
            has_code |= all[next].path == path && all[next].is_code;
            end = all[next].path == path ? all[next].end : end;
        }
        Dwfl_Module *module =
            has_code && path[0] == '/'
                ? dwfl_report_module(inspected.modules, path, all[first].start, end)
                : NULL;
        if (module && strcmp(path, program) == 0)
            inspected.program = module;
        else if (module)
            g_ptr_array_add(inspected.libraries, module);
    }
    dwfl_report_end(inspected.modules, NULL, NULL);
}

int open_memory(uint32_t pid)
{
    char byte;
    inspected.pid = pid;
    inspected.generation = 1;
    inspected.blocks = g_new0(struct block, BLOCKS);
    inspected.mappings = read_mappings(pid);
    report_modules();
    /* Nothing lies at address 0, so EFAULT means that reading is allowed. */
    return fetch(&byte, 0, 1) || errno == EFAULT ? 0 : errno;
}

void reread_mappings(void)
{
    g_array_unref(inspected.mappings);
    inspected.mappings = read_mappings(inspected.pid);
}

Dwfl *inspected_modules(void)
{
    return inspected.modules;
}

static uintptr_t find_in_module(Dwfl_Module *module, const char *name, size_t *size)
{
    int count = module ? dwfl_module_getsymtab(module) : 0;
    for (int i = 1; i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr address;
        const char *own = dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);
        /* A copy of a library's variable in the program is named "environ@GLIBC_2.2.5". */
        if (own && symbol.st_shndx != SHN_UNDEF && g_str_has_prefix(own, name) &&
            strchr("@", own[strlen(name)])) {
            if (size)
                *size = symbol.st_size;
            return address;
        }
    }
    return 0;
}

uintptr_t find_symbol(const char *library, const char *name, size_t *size)
{
    uintptr_t address = find_in_module(inspected.program, name, size);
    EACH (Dwfl_Module, module, inspected.libraries) {
        const char *path = dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
        if (!address && g_str_has_prefix(base_name(path), library))
            address = find_in_module(module, name, size);
    }
    return address;
}
