/* /proc gives a parked thread's SP and PC, and no frame pointer. Where the tables need one, this
 * looks up the stack for the frame record: a saved frame pointer, and then a return address. Dead
 * frames leave such records too, so the call before that address is checked. */
#include "stacks/unwinders.h"

#define SCAN_BYTES (64 * 1024)

enum call {
    NO_CALL,
    CALL_ELSEWHERE, /* which may have ended in a tail call to the function */
    CALL_UNKNOWN,
    CALL_HERE,
};

#if defined(__x86_64__)
static uintptr_t relative(uintptr_t next_instruction, const uint8_t *operand)
{
    int32_t distance;
    memcpy(&distance, operand, sizeof distance);
    return next_instruction + (uintptr_t)(intptr_t)distance;
}

/* A PLT entry is `jmp *slot(%rip)`, perhaps after endbr64 and a bnd prefix. */
static uintptr_t through_plt(uintptr_t target)
{
    uint8_t code[11];
    if (!nw_read_constant(code, target, sizeof code))
        return target;
    size_t at = memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0 ? 4 : 0;
    at += code[at] == 0xf2;
    return code[at] == 0xff && code[at + 1] == 0x25
               ? nw_word_at(relative(target + at + 6, code + at + 2))
               : target;
}

static size_t indirect_call_length(uint8_t modrm)
{
    static const uint8_t displacement[4] = {0, 1, 4, 0};
    bool has_index = (modrm & 7) == 4 && modrm >> 6 != 3;
    return (modrm & 0x38) == 0x10 ? 2U + has_index + displacement[modrm >> 6] : 0;
}

static enum call call_before(uintptr_t return_address, uintptr_t function)
{
    uint8_t code[7];
    if (!nw_read_constant(code, return_address - sizeof code, sizeof code))
        return NO_CALL;
    uintptr_t target = relative(return_address, code + 3);
    if (code[2] == 0xe8 && nw_image_at(target))
        return through_plt(target) == function ? CALL_HERE : CALL_ELSEWHERE;
    if (code[1] == 0xff && code[2] == 0x15)
        return nw_word_at(target) == function ? CALL_HERE : CALL_ELSEWHERE;
    for (size_t at = 0; at + 1 < sizeof code; at++)
        if (code[at] == 0xff && indirect_call_length(code[at + 1]) == sizeof code - at)
            return CALL_UNKNOWN;
    return NO_CALL;
}

/* What the prologue's `sub $N, %rsp` sets aside, which is where dead frames show through. */
static uintptr_t size_of_locals(uintptr_t function)
{
    uint8_t code[64];
    if (!function || !nw_read_constant(code, function, sizeof code))
        return 0;
    const uint8_t *at = memmem(code, 24, "\x48\x89\xe5", 3); /* mov %rsp, %rbp */
    for (; at && at + 7 <= code + sizeof code && *at != 0xc3; at++) {
        if (memcmp(at, "\x48\x83\xec", 3) == 0)
            return at[3] & 0x78;
        if (memcmp(at, "\x48\x81\xec", 3) == 0)
            return relative(0, at + 3) & 0xffff8;
    }
    return 0;
}

static uintptr_t stack_pointer_above(uintptr_t record)
{
    return record + 16;
}
#else
static enum call call_before(uintptr_t return_address, uintptr_t function)
{
    uint32_t code = 0;
    nw_read_constant(&code, return_address - sizeof code, sizeof code);
    if (code >> 26 == 0x25) { /* bl */
        uintptr_t target = return_address - 4 + (uintptr_t)((int32_t)(code << 6) / 16);
        return target == function ? CALL_HERE : CALL_UNKNOWN;
    }
    return (code & 0xfffffc1f) == 0xd63f0000 ? CALL_UNKNOWN : NO_CALL; /* blr */
}

static uintptr_t size_of_locals(uintptr_t function)
{
    (void)function;
    return 0;
}

/* GCC puts the record at the bottom of each frame. */
static uintptr_t stack_pointer_above(uintptr_t record)
{
    return nw_word_at(record);
}
#endif

bool nw_step_by_scan(uintptr_t function, struct nw_registers *registers,
                     bool (*leads_on)(struct nw_registers))
{
    uintptr_t start = registers->sp + size_of_locals(function) - sizeof(uintptr_t);
    struct nw_registers best = {0};
    uintptr_t record[2];
    for (uintptr_t at = start; at < start + SCAN_BYTES && nw_read_memory(record, at, sizeof record);
         at += sizeof *record) {
        /* A record inside the frames of the one in hand can't be this function's. */
        if (best.pc && best.fp > best.sp && at >= best.fp && at >= best.sp + 128)
            break;
        enum call call = nw_image_at(record[1]) ? call_before(record[1], function) : NO_CALL;
        struct nw_registers caller = {record[1], stack_pointer_above(at), record[0],
                                      NW_UNKNOWN_REGISTER};
        if (call == NO_CALL || (best.pc && call == CALL_ELSEWHERE) || !leads_on(caller))
            continue;
        best = caller;
        if (call != CALL_ELSEWHERE)
            break;
    }
    if (best.pc)
        *registers = best;
    return best.pc != 0;
}
