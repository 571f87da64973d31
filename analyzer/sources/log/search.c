/* One regular expression for the whole table would read some 50 MB a second. So the keys are found
 * first, by looking up four bytes at every third place: any key covers one of those. */
#include "sources/log/search.h"

#define GRAM sizeof(uint32_t)
#define STRIDE (SHORTEST_KEY - GRAM + 1)
#define HASH_BITS 15
#define LONGEST_LEAD 200
#define END_OF_PREFIX "[:\\])|] "

struct row {
    char *key;
    size_t key_length;
    struct pattern *pattern, *lead; /* compiled when first needed */
};

/* The four bytes at `offset` of a row's key. */
struct gram {
    uint16_t row;
    uint16_t offset;
    uint16_t next; /* with the same hash; 0 ends the list */
};

static struct row *rows;
static struct gram *grams;
static uint16_t first_gram[1 << HASH_BITS];

static size_t hash_at(const char *text)
{
    uint32_t gram;
    memcpy(&gram, text, GRAM);
    return gram * UINT32_C(0x9e3779b1) >> (32 - HASH_BITS);
}

/* Each list comes out with the largest offsets first, which are the keys that begin earliest, and
 * then in the table's order. */
static void index_keys(void)
{
    rows = g_new0(struct row, message_count);
    grams = g_new0(struct gram, message_count * STRIDE + 1);
    for (size_t row = 0; row < message_count; row++) {
        rows[row].key = leading_literal(messages[row].pattern);
        rows[row].key_length = strlen(rows[row].key);
        if (rows[row].key_length < SHORTEST_KEY)
            g_error("the log pattern %s begins with too few letters", messages[row].pattern);
    }
    uint16_t count = 0;
    for (size_t offset = 0; offset < STRIDE; offset++) {
        for (size_t row = message_count; row-- > 0;) {
            uint16_t *first = &first_gram[hash_at(rows[row].key + offset)];
            grams[++count] = (struct gram){(uint16_t)row, (uint16_t)offset, *first};
            *first = count;
        }
    }
}

static bool has_key(const struct row *row, const char *at, const char *end)
{
    return (size_t)(end - at) >= row->key_length && *at == row->key[0] &&
           at[SHORTEST_KEY - 1] == row->key[SHORTEST_KEY - 1] &&
           memcmp(at, row->key, row->key_length) == 0;
}

const char *find_key(struct slice text)
{
    if (!rows)
        index_keys();
    size_t length = slice_length(text);
    for (size_t at = STRIDE - 1; at + GRAM <= length; at += STRIDE) {
        for (unsigned i = first_gram[hash_at(text.start + at)]; G_UNLIKELY(i); i = grams[i].next) {
            const char *key = text.start + at - grams[i].offset;
            if (has_key(&rows[grams[i].row], key, text.end))
                return key;
        }
    }
    return NULL;
}

static bool match_row(size_t number, struct slice line, const char *key, struct match *match)
{
    struct row *row = &rows[number];
    const struct message *message = &messages[number];
    if (!row->pattern) {
        g_autofree char *lead = message->lead ? g_strdup_printf("(%s)$", message->lead) : NULL;
        row->pattern = pattern_new(message->pattern, true);
        row->lead = lead ? pattern_new(lead, false) : NULL;
    }
    *match = (struct match){message, .key = key};
    struct slice after = {key, key + MIN(line.end - key, LONGEST_MESSAGE)};
    match->whole = pattern_match(row->pattern, after, key, &match->fields);
    if (match->whole.start && row->lead) {
        struct slice before = {key - MIN(key - line.start, LONGEST_LEAD), key};
        match->whole.start = pattern_match(row->lead, before, before.start, &match->fields).start;
    }
    return match->whole.start != NULL;
}

bool match_message(struct slice line, const char *key, struct match *match)
{
    for (unsigned i = first_gram[hash_at(key)]; i; i = grams[i].next)
        if (!grams[i].offset && has_key(&rows[grams[i].row], key, line.end) &&
            match_row(grams[i].row, line, key, match))
            return true;
    return false;
}

bool match_bare_exception(struct slice line, struct match *match)
{
    /* One pattern for both places would be tried at every byte. */
    static struct pattern *at_start, *after_prefix;
    if (!at_start) {
        g_autofree char *source = g_strconcat(END_OF_PREFIX, bare_exception.pattern, NULL);
        at_start = pattern_new(bare_exception.pattern, true);
        after_prefix = pattern_new(source, false);
    }
    line.end = line.start + MIN(slice_length(line), LONGEST_MESSAGE);
    *match = (struct match){.message = &bare_exception};
    if (!pattern_match(at_start, line, line.start, &match->fields).start &&
        !pattern_match(after_prefix, line, line.start, &match->fields).start)
        return false;
    match->whole = match->fields.of[FIELD_NAME];
    match->key = match->whole.end;
    return true;
}
