#include "sources/flight_recorder/operations.h"

#include "model/process.h"

static const struct {
    const char *name;
    uint16_t call;
    enum sized_by sized_by;
} operations[] = {
    {"all_reduce", NW_ID_all_reduce, BY_INPUT},
    {"allreduce_coalesced", NW_ID_all_reduce, BY_INPUT},
    {"sparse_all_reduce", NW_ID_all_reduce, BY_NEITHER},
    {"reduce", NW_ID_reduce, BY_INPUT},
    {"_reduce_oop", NW_ID_reduce_scatter, BY_NEITHER}, /* a part of one with uneven sizes */
    {"reduce_scatter", NW_ID_reduce_scatter, BY_OUTPUT},
    {"_reduce_scatter_base", NW_ID_reduce_scatter, BY_OUTPUT},
    {"reduce_scatter_tensor_coalesced", NW_ID_reduce_scatter, BY_OUTPUT},
    {"broadcast", NW_ID_broadcast, BY_INPUT},
    {"_broadcast_oop", NW_ID_all_gather, BY_NEITHER}, /* likewise */
    {"all_gather", NW_ID_all_gather, BY_INPUT},
    {"_all_gather_base", NW_ID_all_gather, BY_INPUT},
    {"all_gather_into_tensor_coalesced", NW_ID_all_gather, BY_INPUT},
    {"allgather_coalesced", NW_ID_all_gather, BY_INPUT},
    {"all_to_all", NW_ID_all_to_all, BY_NEITHER},
    {"all_to_all_single", NW_ID_all_to_all, BY_NEITHER},
    {"gather", NW_ID_gather, BY_NEITHER},
    {"scatter", NW_ID_scatter, BY_NEITHER},
    {"barrier", NW_ID_barrier, BY_NEITHER},
    {"all_reduce_barrier", NW_ID_barrier, BY_NEITHER},
};

static int peer_after(const char *name, const char *arrow)
{
    const char *found = strstr(name, arrow);
    gint64 peer;
    return found && g_ascii_string_to_signed(found + strlen(arrow), 10, 0, MOST_RANKS, &peer, NULL)
               ? (int)peer
               : UNKNOWN_RANK;
}

struct operation operation_named(const char *name)
{
    struct operation operation = {
        NW_ID_collective, .peer = UNKNOWN_RANK, .is_gloo = g_str_has_prefix(name, "gloo:"),
        .is_nccl2 = g_str_has_prefix(name, "nccl2:") || g_str_has_prefix(name, "nccl-lazy:")};
    name = strchr(name, ':') ? strchr(name, ':') + 1 : name;
    operation.takes_a_list = strcmp(name, "all_gather") == 0 || strcmp(name, "reduce_scatter") == 0;
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++) {
        if (strcmp(name, operations[i].name) == 0) {
            operation.call = operations[i].call;
            operation.sized_by = operations[i].sized_by;
            return operation;
        }
    }
    bool sends = g_str_has_prefix(name, "send");
    if (sends || g_str_has_prefix(name, "recv")) {
        operation.call = sends ? NW_ID_dist_send : NW_ID_dist_recv;
        operation.sized_by = sends ? BY_INPUT : BY_OUTPUT;
        operation.peer = peer_after(name, sends ? "->" : "<-");
    }
    operation.ends_batch = g_str_has_suffix(name, "coalesced");
    return operation;
}

uint8_t datatype_named(const char *name)
{
    /* In the order of NCCL's numbers. */
    static const char *const names[] = {"Char",   "Byte",     "Int",           "UInt32",
                                        "Long",   "UInt64",   "Half",          "Float",
                                        "Double", "BFloat16", "Float8_e4m3fn", "Float8_e5m2"};
    name = strcmp(name, "Bool") == 0 ? "Byte" : name;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (uint8_t)i;
    return NW_UNKNOWN_DATATYPE;
}
