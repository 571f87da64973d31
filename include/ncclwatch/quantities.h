/* Numbers with units, so that the shim's variables and the commands' options take the same ones.
 * The text is trimmed and in lower case. */
#ifndef NCCLWATCH_QUANTITIES_H
#define NCCLWATCH_QUANTITIES_H

#include <stdbool.h>
#include <string.h>

#include "ncclwatch/trace.h"

#define NW_MILLION UINT64_C(1000000)

/* A word and what it stands for. Lists end with a null word. */
struct nw_choice {
    const char *word;
    uint64_t value;
};

static inline bool nw_is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Reads digits and moves *text past them. Saturates. */
static inline uint64_t nw_parse_digits(const char **text)
{
    uint64_t value = 0;
    for (; **text >= '0' && **text <= '9'; ++*text)
        value = value > (UINT64_MAX - 9) / 10 ? UINT64_MAX : value * 10 + (uint64_t)(**text - '0');
    return value;
}

static inline bool nw_choose(const char *text, const struct nw_choice *choices, uint64_t *value)
{
    for (; choices->word; choices++) {
        if (strcmp(text, choices->word) == 0) {
            *value = choices->value;
            return true;
        }
    }
    return false;
}

/* By hand, since strtod follows the job's locale. */
static inline bool nw_parse_quantity(const char *text, const struct nw_choice *units,
                                     uint64_t *result)
{
    const char *start = text;
    uint64_t whole = nw_parse_digits(&text);
    uint64_t millionths = 0;
    bool has_digits = text != start;
    if (*text == '.') {
        uint64_t place = NW_MILLION;
        for (text++; *text >= '0' && *text <= '9'; text++) {
            place /= 10;
            millionths += place * (uint64_t)(*text - '0');
            has_digits = true;
        }
    }
    while (nw_is_space(*text))
        text++;
    uint64_t unit;
    if (!has_digits || !nw_choose(text, units, &unit) || whole >= INT64_MAX / unit)
        return false;
    *result = whole * unit + millionths * unit / NW_MILLION;
    return true;
}

static inline bool nw_parse_duration(const char *text, uint64_t *ns)
{
    static const struct nw_choice none[] = {{"off", 0}, {0}};
    static const struct nw_choice units[] = {{"", NW_SECOND},
                                             {"s", NW_SECOND},
                                             {"ms", NW_MILLISECOND},
                                             {"m", 60 * NW_SECOND},
                                             {"min", 60 * NW_SECOND},
                                             {"h", 3600 * NW_SECOND},
                                             {0}};
    return nw_choose(text, none, ns) || nw_parse_quantity(text, units, ns);
}

#endif
