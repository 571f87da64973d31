#include "sources/log/patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define LARGEST_NUMBER (INT64_C(1) << 48)

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    uint8_t *field_of_group;
    bool is_compiled; /* to machine code; else matching is only slower */
};

static enum field field_named(const char *name)
{
#define FIELD_NAME_ENTRY(enumerator, name) name,
    static const char *const names[] = {FIELDS(FIELD_NAME_ENTRY)};
#undef FIELD_NAME_ENTRY
    for (enum field field = 0; field < FIELD_LIMIT; field++)
        if (strcmp(names[field], name) == 0)
            return field;
    g_error("a log pattern has the unknown field \"%s\"", name);
}

static void find_fields(struct pattern *pattern)
{
    uint32_t count, entry_size;
    const unsigned char *entry;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_NAMECOUNT, &count);
    pcre2_pattern_info(pattern->code, PCRE2_INFO_NAMEENTRYSIZE, &entry_size);
    pcre2_pattern_info(pattern->code, PCRE2_INFO_NAMETABLE, &entry);
    pattern->field_of_group = g_malloc0(count + 1);
    for (; count--; entry += entry_size)
        pattern->field_of_group[entry[0] << 8 | entry[1]] = field_named((const char *)entry + 2);
}

struct pattern *pattern_new(const char *source, bool anchored)
{
    int error;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_DUPNAMES | PCRE2_NO_AUTO_CAPTURE | (anchored ? PCRE2_ANCHORED : 0);
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, options, &error, &offset, NULL);
    if (!code)
        g_error("error %d at offset %zu of the log pattern %s", error, offset, source);
    struct pattern *pattern =
        NEW(struct pattern, code, .match = pcre2_match_data_create_from_pattern(code, NULL),
            .is_compiled = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0);
    find_fields(pattern);
    return pattern;
}

struct slice pattern_match(const struct pattern *pattern, struct slice text, const char *from,
                           struct fields *fields)
{
    int groups = (pattern->is_compiled ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.start, slice_length(text), (size_t)(from - text.start), 0,
        pattern->match, NULL);
    if (groups <= 0)
        return (struct slice){0};
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(pattern->match);
    for (size_t group = 1; group < (size_t)groups; group++)
        if (offsets[2 * group] != PCRE2_UNSET)
            fields->of[pattern->field_of_group[group]] = (struct slice){
                text.start + offsets[2 * group], text.start + offsets[2 * group + 1]};
    return (struct slice){text.start + offsets[0], text.start + offsets[1]};
}

unsigned pattern_mark(const struct pattern *pattern)
{
    const char *mark = (const char *)pcre2_get_mark(pattern->match);
    return (unsigned)slice_number((struct slice){mark, mark + strlen(mark)}, 0);
}

char *leading_literal(const char *source)
{
    GString *literal = g_string_new("");
    for (; *source && !strchr("([{.?*+|^$", *source); source++) {
        if (*source == '\\' && g_ascii_isalnum(*++source))
            break;
        if (source[1] && strchr("?*{", source[1]))
            break;
        g_string_append_c(literal, *source);
    }
    return g_string_free(literal, false);
}

int64_t slice_number(struct slice slice, int64_t otherwise)
{
    if (!slice.start || slice.start == slice.end)
        return otherwise;
    bool is_negative = *slice.start == '-';
    int64_t number = 0;
    for (const char *c = slice.start + is_negative; c < slice.end && g_ascii_isdigit(*c); c++)
        number = MIN(number * 10 + (*c - '0'), LARGEST_NUMBER);
    return is_negative ? -number : number;
}

const char *slice_text(struct slice slice)
{
    if (!slice.start)
        return NULL;
    g_autofree char *text = g_strndup(slice.start, slice_length(slice));
    make_plain(text);
    return intern_text(g_strstrip(text));
}
