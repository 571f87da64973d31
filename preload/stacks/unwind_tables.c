/* Reads .eh_frame, for machines with no libunwind. The compiler's own unwinder reads the same
 * tables, but walks only the thread that calls it, and a parked thread must not be woken. */
#include "stacks/unwinders.h"

#define SIGNED_4_FROM_INDEX 0x3b /* the one encoding that linkers use for the index */
#define MOST_REMEMBERED 4
#define LONGEST_ENTRY (1 << 16)

struct reader {
    uintptr_t at;
    bool failed;
};

struct rule {
    enum {
        UNCHANGED,
        UNDEFINED,
        SAVED,
        UNSUPPORTED
    } kind;
    int64_t offset;
};

/* Where the caller's stack pointer (the CFA), frame pointer and return address are. */
struct row {
    uint64_t cfa_register;
    int64_t cfa_offset;
    struct rule fp;
    struct rule return_address;
};

struct program {
    uint64_t code_unit;
    int64_t data_unit;
    uint8_t encoding;
    bool augmented;
    uintptr_t instructions;
    uintptr_t end;
    uintptr_t location;
    struct row row;
    struct row initial;
    struct row remembered[MOST_REMEMBERED];
    size_t remembered_count;
};

static uint64_t fixed(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    reader->failed |= !nw_read_constant(&value, reader->at, size);
    reader->at += size;
    return value;
}

static uint64_t variable(struct reader *reader, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 63;) {
        uint64_t byte = fixed(reader, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
        if (!(byte & 0x80))
            return is_signed && byte & 0x40 ? value | UINT64_MAX << shift : value;
    }
    reader->failed = true;
    return 0;
}

/* Only its size matters, or that it is a length. */
static uint64_t encoded(struct reader *reader, uint8_t encoding)
{
    static const uint8_t sizes[8] = {8, 0, 2, 4, 8};
    size_t size = sizes[encoding & 7];
    return size ? fixed(reader, size) : variable(reader, false);
}

static void skip_block(struct reader *reader)
{
    uint64_t size = variable(reader, false);
    reader->at += size % LONGEST_ENTRY;
}

static void read_common_entry(struct reader *reader, struct program *program)
{
    char letters[8] = "";
    program->end = reader->at + 4;
    program->end += fixed(reader, 4) % LONGEST_ENTRY;
    reader->at += 5; /* its id and version */
    for (size_t i = 0; i < sizeof letters - 1 && (letters[i] = (char)fixed(reader, 1));)
        i++;
    program->code_unit = variable(reader, false);
    program->data_unit = (int64_t)variable(reader, true);
    variable(reader, false); /* the return address's column */
    program->augmented = letters[0] == 'z';
    uint64_t size = program->augmented ? variable(reader, false) : 0;
    program->instructions = reader->at + size % LONGEST_ENTRY;
    for (const char *letter = letters + 1; program->augmented && *letter; letter++) {
        if (*letter == 'R')
            program->encoding = (uint8_t)fixed(reader, 1);
        else if (*letter == 'P')
            encoded(reader, (uint8_t)fixed(reader, 1));
        else if (*letter == 'L')
            reader->at++;
    }
}

/* Leaves the reader at the function's instructions. Returns the function's length. */
static uint64_t read_entry(struct reader *reader, uintptr_t *end, struct program *program)
{
    *end = reader->at + 4;
    *end += fixed(reader, 4) % LONGEST_ENTRY;
    struct reader common = {.at = reader->at};
    common.at -= fixed(reader, 4);
    read_common_entry(&common, program);
    reader->failed |= common.failed;
    encoded(reader, program->encoding);
    uint64_t length = encoded(reader, program->encoding);
    if (program->augmented)
        skip_block(reader);
    return reader->failed ? 0 : length;
}

bool nw_find_unwind_entry(uintptr_t pc, struct nw_unwind_entry *entry)
{
    const struct nw_image *image = nw_image_at(pc);
    struct {
        uint8_t encodings[4];
        int32_t frames;
        uint32_t length;
    } header;
    if (!image || !nw_read_constant(&header, image->frame_index, sizeof header) ||
        header.encodings[3] != SIGNED_4_FROM_INDEX)
        return false;
    *entry = (struct nw_unwind_entry){.index = image->frame_index, .index_length = header.length};
    for (uint32_t low = 0, high = header.length; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        int32_t pair[2];
        if (!nw_read_constant(pair, entry->index + sizeof header + middle * sizeof pair,
                              sizeof pair))
            return false;
        if (entry->index + (uintptr_t)(intptr_t)pair[0] > pc) {
            high = middle;
            continue;
        }
        low = middle + 1;
        entry->start = entry->index + (uintptr_t)(intptr_t)pair[0];
        entry->address = entry->index + (uintptr_t)(intptr_t)pair[1];
    }
    uintptr_t end;
    return entry->address && pc - entry->start < read_entry(&(struct reader){.at = entry->address},
                                                            &end, &(struct program){0});
}

static struct rule *rule_in(struct row *row, uint64_t column)
{
    static struct rule other;
    return column == NW_DWARF_FP       ? &row->fp
           : column == NW_DWARF_RETURN ? &row->return_address
                                       : &other;
}

static int64_t scaled(struct reader *reader, const struct program *program, bool is_signed)
{
    return (int64_t)(variable(reader, is_signed) * (uint64_t)program->data_unit);
}

static void set_register_rule(struct reader *reader, struct program *program, unsigned operation)
{
    uint64_t column = operation >= 0x80 ? operation & 0x3f : variable(reader, false);
    struct rule rule = {UNSUPPORTED, 0};
    if (operation >= 0xc0 || operation == 0x06) /* restore */
        rule = *rule_in(&program->initial, column);
    else if (operation >= 0x80 || operation == 0x05 || operation == 0x11) /* offset */
        rule = (struct rule){SAVED, scaled(reader, program, operation == 0x11)};
    else if (operation == 0x07 || operation == 0x08)
        rule.kind = operation == 0x07 ? UNDEFINED : UNCHANGED;
    else if (operation == 0x10 || operation == 0x16) /* expressions */
        skip_block(reader);
    else if (operation == 0x09 || operation == 0x14 || operation == 0x15)
        variable(reader, false);
    else
        reader->failed = true;
    *rule_in(&program->row, column) = rule;
}

static void execute(struct reader *reader, struct program *program)
{
    struct row *row = &program->row;
    unsigned operation = (unsigned)fixed(reader, 1);
    switch (operation >> 6 == 1 ? 0x40 : operation) {
    case 0x00: /* nop */
    case 0x2d: /* the return address is signed */
        break;
    case 0x40: /* advance_loc */
        program->location += (operation & 0x3f) * program->code_unit;
        break;
    case 0x02 ... 0x04:
        program->location += fixed(reader, 1U << (operation - 2)) * program->code_unit;
        break;
    case 0x0a: /* remember_state */
        program->remembered[program->remembered_count++ % MOST_REMEMBERED] = *row;
        break;
    case 0x0b: /* restore_state */
        *row = program->remembered[--program->remembered_count % MOST_REMEMBERED];
        break;
    case 0x0c: /* def_cfa, and its parts */
    case 0x0d:
    case 0x12:
        row->cfa_register = variable(reader, false);
        if (operation == 0x0d)
            break;
        /* fall through */
    case 0x0e:
    case 0x13:
        row->cfa_offset =
            operation >= 0x12 ? scaled(reader, program, true) : (int64_t)variable(reader, false);
        break;
    case 0x0f: /* def_cfa_expression */
        row->cfa_register = UINT64_MAX;
        skip_block(reader);
        break;
    case 0x2e: /* GNU_args_size */
        variable(reader, false);
        break;
    default:
        set_register_rule(reader, program, operation);
    }
}

static bool run(struct reader reader, uintptr_t end, uintptr_t pc, struct program *program)
{
    while (reader.at < end && program->location <= pc && !reader.failed)
        execute(&reader, program);
    return !reader.failed;
}

static uintptr_t apply(struct rule rule, uintptr_t cfa, uintptr_t unchanged)
{
    return rule.kind == SAVED       ? nw_word_at(cfa + (uintptr_t)rule.offset)
           : rule.kind == UNCHANGED ? unchanged
                                    : NW_UNKNOWN_REGISTER;
}

enum nw_step nw_step_by_tables(const struct nw_unwind_entry *entry, struct nw_registers *registers)
{
    struct reader reader = {.at = entry->address};
    struct program program = {.location = entry->start};
    uintptr_t end;
    if (!read_entry(&reader, &end, &program) ||
        !run((struct reader){.at = program.instructions}, program.end, registers->pc, &program))
        return NW_STUCK;
    program.initial = program.row;
    if (!run(reader, end, registers->pc, &program))
        return NW_STUCK;

    const struct row *row = &program.row;
    if (row->return_address.kind == UNDEFINED)
        return NW_OUTERMOST;
    if (row->cfa_register != NW_DWARF_SP && row->cfa_register != NW_DWARF_FP)
        return NW_STUCK;
    uintptr_t cfa = (row->cfa_register == NW_DWARF_SP ? registers->sp : registers->fp) +
                    (uintptr_t)row->cfa_offset;
    *registers = (struct nw_registers){
        .pc = apply(row->return_address, cfa, registers->link),
        .sp = cfa,
        .fp = apply(row->fp, cfa, registers->fp),
        .link = NW_UNKNOWN_REGISTER,
    };
    return NW_STEPPED;
}
