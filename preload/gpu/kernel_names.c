#include "gpu/kernel_names.h"

#include <string.h>

#include "base/system.h"
#include "libs/driver.h"
#include "ncclwatch/digest.h"

#define SLOT_BITS 14
#define SLOTS (1U << SLOT_BITS)
#define PROBES 16
#define NUMBER_BITS 20
#define WORDS (1U << NUMBER_BITS)
#define LONGEST_NAME 4096

/* Free of locks. Only the pages that are used take memory. */
static NW_HOT_DATA struct names {
    uint64_t by_handle[SLOTS]; /* a handle and its number in one word, which can't be torn */
    uint32_t by_content[SLOTS];
    uint32_t words_used;
    bool has_handles;
    uint32_t words[WORDS]; /* a number is the index of a size, which the bytes follow */
} * names;

bool nw_kernel_names_start(void)
{
    names = nw_map_scratch(sizeof *names);
    if (names)
        names->words_used = NW_NCCL_KERNEL + 1;
    return names;
}

const void *nw_interned(uint32_t number, size_t *size)
{
    *size = names->words[number];
    return &names->words[number + 1];
}

static uint32_t append(const void *bytes, size_t size)
{
    uint32_t words = 1 + (uint32_t)((size + sizeof(uint32_t)) / sizeof(uint32_t)); /* ends in 0 */
    uint32_t number;
    do {
        number = NW_LOAD(names->words_used);
        if (words > WORDS - number)
            return NW_UNNAMED;
    } while (!NW_REPLACE(names->words_used, number, number + words));
    names->words[number] = (uint32_t)size;
    if (size)
        memcpy(&names->words[number + 1], bytes, size);
    return number;
}

uint32_t nw_intern(const void *bytes, size_t size)
{
    uint64_t hash = size;
    for (size_t i = 0; i < size; i++)
        hash = hash * 31 + ((const uint8_t *)bytes)[i];
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        uint32_t *slot = &names->by_content[(nw_mix(0, hash) + probe) % SLOTS];
        if (!NW_LOAD(*slot))
            NW_REPLACE(*slot, NW_UNNAMED, append(bytes, size));
        uint32_t number = NW_LOAD(*slot);
        if (number == NW_UNNAMED || (names->words[number] == size &&
                                     (!size || !memcmp(&names->words[number + 1], bytes, size))))
            return number;
    }
    return NW_UNNAMED;
}

/* ncclKernel_..., ncclDevKernel_... or ncclSymkDevKernel_..., mangled or not. */
static bool is_nccl_kernel(const char *name)
{
    if (nw_starts_with(name, "_Z"))
        name += 2 + strspn(name + 2, "0123456789");
    return nw_starts_with(name, "nccl") && strstr(name, "Kernel_");
}

/* A launch takes either kind of handle, and each of the two calls refuses the other's. */
static uint32_t ask_driver(const void *handle)
{
    const struct nw_driver *driver = nw_driver();
    const char *name = NULL;
    if (!driver->function_name || !driver->kernel_name ||
        (driver->function_name(&name, (nw_function)handle) != NW_CU_SUCCESS &&
         driver->kernel_name(&name, (nw_kernel)handle) != NW_CU_SUCCESS) ||
        !name)
        return NW_UNNAMED;
    return is_nccl_kernel(name) ? NW_NCCL_KERNEL : nw_intern(name, strnlen(name, LONGEST_NAME));
}

/* A handle is an aligned address below 2^47, so no bit of it is lost. */
static uint64_t key_of(const void *handle)
{
    return (uintptr_t)handle >> 3 << NUMBER_BITS;
}

static uint64_t *slot_of(uint64_t key, uint64_t probe)
{
    return &names->by_handle[((key * NW_DIGEST_BASE >> (64 - SLOT_BITS)) + probe) % SLOTS];
}

NW_COLD static uint32_t add_handle(const void *handle, uint64_t *slot)
{
    int saved_errno = errno;
    uint32_t number = ask_driver(handle);
    NW_STORE(names->has_handles, true);
    NW_STORE(*slot, key_of(handle) | number);
    errno = saved_errno;
    return number;
}

uint32_t nw_kernel_number(const void *handle)
{
    uint64_t key = key_of(handle);
    for (uint64_t probe = 0; NW_USUALLY(key); probe++) {
        uint64_t *slot = slot_of(key, probe);
        uint64_t entry = NW_LOAD(*slot);
        if (NW_USUALLY((entry ^ key) < WORDS))
            return (uint32_t)(entry ^ key);
        if (!entry || probe == PROBES)
            return add_handle(handle, slot);
    }
    return NW_UNNAMED;
}

void nw_forget_kernel_handles(void)
{
    if (!names || !NW_SWAP(names->has_handles, false))
        return;
    for (uint64_t *slot = names->by_handle; slot < names->by_handle + SLOTS; slot++)
        if (NW_LOAD(*slot))
            NW_STORE(*slot, 0);
}
