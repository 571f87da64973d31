#include "record/recorder.h"

#include <string.h>

struct nw_header *nw_trace;
struct nw_process *nw_self;

#define CACHE_LINE UINT64_C(64)

/* Each section's part of the file, so that no kind of record can push out another. They lie in
 * order of worth, for the sake of a copy that was cut short. The last takes what is left. */
static const struct {
    uint32_t entry_size;
    uint32_t share; /* of 256 */
    uint32_t most;  /* entries, or 0 */
    bool keeps_first_half;
} layout[NW_SECTION_LIMIT] = {
    [NW_SECTION_PROCESS] = {sizeof(struct nw_process), 1, 1, false},
    [NW_SECTION_FACTS] = {1, 16, 32768, false},
    [NW_SECTION_THREADS] = {sizeof(struct nw_thread), 4, UINT8_MAX, false},
    [NW_SECTION_COMMS] = {sizeof(struct nw_comm), 32, 8192, false},
    [NW_SECTION_LANES] = {sizeof(struct nw_lane), 16, 0, false},
    [NW_SECTION_INCIDENTS] = {sizeof(struct nw_incident), 16, 128, true},
    [NW_SECTION_SETUP] = {sizeof(struct nw_op), 8, 0, true},
    [NW_SECTION_GRAPHS] = {sizeof(struct nw_graph_run), 16, 0, false},
    [NW_SECTION_OPS] = {sizeof(struct nw_op), 0, 0, false},
};

void nw_recorder_start(void *memory, uint64_t size)
{
    nw_trace = memory;
    nw_trace->version = NW_TRACE_VERSION;
    nw_trace->byte_order = NW_BYTE_ORDER;
    nw_trace->file_size = size;
    nw_trace->section_count = NW_SECTION_LIMIT - 1;

    uint64_t offset = sizeof(struct nw_header);
    for (enum nw_section_kind kind = 1; kind < NW_SECTION_LIMIT; kind++) {
        uint64_t bytes = layout[kind].share ? size / 256 * layout[kind].share : size - offset;
        uint64_t capacity = bytes / layout[kind].entry_size;
        if (layout[kind].most && capacity > layout[kind].most)
            capacity = layout[kind].most;
        *nw_section(kind) = (struct nw_section){
            .kind = kind,
            .entry_size = layout[kind].entry_size,
            .offset = offset,
            .capacity = capacity,
            .pinned = layout[kind].keeps_first_half ? capacity / 2 : 0,
        };
        offset += (capacity * layout[kind].entry_size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    }
    nw_self = nw_table_add(NW_SECTION_PROCESS);
}

void nw_recorder_publish(void)
{
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(nw_trace->magic, NW_TRACE_MAGIC, sizeof nw_trace->magic);
}

static void *reserve(enum nw_section_kind kind, uint64_t entries)
{
    struct nw_section *section = nw_section(kind);
    for (;;) {
        uint64_t used = NW_LOAD(section->used);
        if (used + entries > section->capacity)
            return NULL;
        if (NW_REPLACE(section->used, used, used + entries))
            return nw_entry(kind, used);
    }
}

void *nw_table_add(enum nw_section_kind kind)
{
    return reserve(kind, 1);
}

/* The sequence is cleared first and written last, so a kill in between leaves no half entry. */
static inline void *fill(enum nw_section_kind log, uint64_t sequence, const void *entry,
                         size_t size)
{
    uint64_t *place = nw_entry(log, nw_log_slot(nw_section(log), sequence));
    NW_STORE(*place, 0);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(place + 1, (const uint64_t *)entry + 1, size - sizeof *place);
    NW_STORE(*place, sequence);
    return place;
}

static uint64_t next_sequence(enum nw_section_kind log)
{
    return NW_ADD(nw_section(log)->used, 1);
}

struct nw_op *nw_record_op(enum nw_section_kind log, struct nw_op *op)
{
    op->sequence = next_sequence(log);
    op->check = nw_op_check(op, op->sequence);
    return fill(log, op->sequence, op, sizeof *op);
}

void nw_record_graph_run(const struct nw_graph_run *run)
{
    fill(NW_SECTION_GRAPHS, next_sequence(NW_SECTION_GRAPHS), run, sizeof *run);
}

void nw_record_incident(const struct nw_incident *incident)
{
    fill(NW_SECTION_INCIDENTS, next_sequence(NW_SECTION_INCIDENTS), incident, sizeof *incident);
}

void nw_record_fact(const char *key, const char *value)
{
    size_t key_size = strlen(key) + 1;
    size_t value_length = strnlen(value, 1024);
    char *place = reserve(NW_SECTION_FACTS, key_size + value_length + 1);
    if (!place)
        return;
    memcpy(place, key, key_size);
    memcpy(place + key_size, value, value_length);
}
