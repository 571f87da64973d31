/* The words for calls and durations, so that stderr and the report use the same ones.
 * Nothing here allocates or locks: the watchdog calls it. */
#ifndef NCCLWATCH_DESCRIBE_H
#define NCCLWATCH_DESCRIBE_H

#include <inttypes.h>
#include <stdio.h>

#include "ncclwatch/digest.h"

/* Returned by value, to be used within one expression: printf("%s", nw_duration(t).text). */
struct nw_words {
    char text[128];
};

static inline struct nw_words nw_duration(uint64_t ns)
{
    struct nw_words words;
    uint64_t seconds = ns / NW_SECOND;
    uint64_t tenths = ns % NW_SECOND / (NW_SECOND / 10);
    if (seconds == 0)
        snprintf(words.text, sizeof words.text, "%" PRIu64 " ms", ns / NW_MILLISECOND);
    else if (seconds < 10 && tenths)
        snprintf(words.text, sizeof words.text, "%" PRIu64 ".%" PRIu64 " s", seconds, tenths);
    else if (seconds < 300)
        snprintf(words.text, sizeof words.text, "%" PRIu64 " s", seconds);
    else if (seconds < 7200)
        snprintf(words.text, sizeof words.text, "%" PRIu64 " min", seconds / 60);
    else
        snprintf(words.text, sizeof words.text, "%" PRIu64 " h %" PRIu64 " min", seconds / 3600,
                 seconds / 60 % 60);
    return words;
}

static inline struct nw_words nw_comm_label(uint64_t key)
{
    struct nw_words words;
    snprintf(words.text, sizeof words.text, "%08" PRIx64, key >> 32);
    return words;
}

static inline const char *nw_datatype_name(unsigned datatype)
{
#define NW_DATATYPE_NAME(value, name, bytes, enumerator) [value] = (name),
    static const char *const names[] = {NW_NCCL_DATATYPES(NW_DATATYPE_NAME)};
#undef NW_DATATYPE_NAME
    return datatype < sizeof names / sizeof *names ? names[datatype] : "unknown type";
}

static inline const char *nw_reduction_name(unsigned reduction)
{
    static const char *const names[] = {"sum", "product", "max", "min", "average"};
    return reduction < NW_NCCL_CUSTOM_REDUCTION ? names[reduction] : "custom";
}

/* "ncclReduce(1024 x float32, sum, root 0)" */
static inline struct nw_words nw_describe_call(const struct nw_args *args)
{
    struct nw_words words;
    const char *name = nw_call_name(args->call);
    enum nw_action action = nw_call_action(args->call);
    char other[24] = "";
    if (nw_has_root(action) || nw_has_peer(action))
        snprintf(other, sizeof other, ", %s %d", nw_has_root(action) ? "root" : "peer", args->peer);

    if (!name)
        snprintf(words.text, sizeof words.text, "call %u", args->call);
    else if (action <= NW_RECV)
        snprintf(words.text, sizeof words.text, "%s(%" PRIu64 " x %s%s%s%s)", name, args->count,
                 nw_datatype_name(args->datatype), nw_reduces(action) ? ", " : "",
                 nw_reduces(action) ? nw_reduction_name(args->reduction) : "", other);
    else if (nw_has_peer(action))
        snprintf(words.text, sizeof words.text, "%s(peer %d)", name, args->peer);
    else if (action == NW_GRAPH_LAUNCH)
        snprintf(words.text, sizeof words.text, "a CUDA graph with %" PRIu64 " NCCL call%s",
                 args->count, args->count == 1 ? "" : "s");
    else
        snprintf(words.text, sizeof words.text, "%s", name);
    return words;
}

#endif
