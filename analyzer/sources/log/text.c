#include "sources/log/text.h"

#include "sources/stacks/reader.h"

#define ESCAPE '\x1b'
#define NARROWEST_TERMINAL 60
#define WIDEST_TERMINAL 400

struct text {
    struct input_file *file;
    uint64_t offset;
    GIConv from_utf16; /* NULL for any other file */
    char *rest;        /* the start of a line, left over from the last block */
    size_t rest_length;
    const char *counted; /* `line` is the number of the line at this place */
    uint64_t line;
    GArray *joins; /* offsets in the block at which a line break was taken out */
    guint joins_counted;
    bool is_at_end;
    char block[TEXT_BLOCK];
};

static bool is_utf16(const struct input_file *file)
{
    return input_starts_with(file, "\xff\xfe") || input_starts_with(file, "\xfe\xff");
}

/* A log may have stray zeros, and a run of them at its start if it was truncated under its writer.
 * A zip that stores its files as they are would pass for text too. */
bool is_text(const struct input_file *file)
{
    size_t from = 0, controls = 0;
    while (from < file->head_size && !file->head[from])
        from++;
    for (size_t at = from; at < file->head_size; at++)
        controls += (unsigned char)file->head[at] < '\a';
    return file->head_size && !input_starts_with(file, "PK\3\4") &&
           (is_utf16(file) || controls <= 1 + (file->head_size - from) / 100);
}

struct text *text_new(struct input_file *file)
{
    struct text *text = g_malloc(sizeof *text);
    memset(text, 0, offsetof(struct text, block));
    text->file = file;
    text->from_utf16 = is_utf16(file) ? g_iconv_open("UTF-8", "UTF-16") : NULL;
    text->rest = text->block;
    text->counted = text->block;
    text->line = 1;
    text->joins = new_array(size_t);
    return text;
}

void text_free(struct text *text)
{
    if (text->from_utf16)
        g_iconv_close(text->from_utf16);
    g_array_unref(text->joins);
    g_free(text);
}

static size_t read_bytes(struct text *text, char *to, size_t room)
{
    size_t size = input_read(text->file, to, room, text->offset);
    text->offset += size;
    return size;
}

/* Two bytes of UTF-16 make at most three of UTF-8. Half a surrogate pair is dropped. */
static size_t read_utf16(struct text *text, char *to, size_t room)
{
    gsize in_left = room / 3 * 2;
    g_autofree char *raw = g_malloc(in_left);
    char *in = raw;
    gsize out_left = room;
    in_left = read_bytes(text, raw, in_left);
    while (in_left >= 2 && g_iconv(text->from_utf16, &in, &in_left, &to, &out_left) == (gsize)-1 &&
           in_left >= 2) {
        in += 2;
        in_left -= 2;
    }
    return room - out_left;
}

/* Colours may stand in the middle of a message. Returns the new end. */
static char *remove_colours(char *start, char *end)
{
    char *to = memchr(start, ESCAPE, (size_t)(end - start));
    if (!to)
        return end;
    for (char *from = to; from < end;) {
        from++;
        if (from < end && *from == '[') {
            char *last = from + 1;
            while (last < end && *last >= '0' && *last <= '?')
                last++;
            bool is_sequence = last < end && g_ascii_isalpha(*last) &&
                               !(last == from + 1 && strchr("EWr", *last)); /* a bare Esc key */
            from = is_sequence ? last + 1 : from;
        }
        char *next = memchr(from, ESCAPE, (size_t)(end - from));
        size_t length = (size_t)((next ? next : end) - from);
        memmove(to, from, length);
        to += length;
        from += length;
    }
    return to;
}

/* Without its line break. `next` is where the following line begins. */
static size_t line_length(const char *line, const char *end, const char **next)
{
    const char *newline = memchr(line, '\n', (size_t)(end - line));
    *next = newline ? newline + 1 : end;
    return (size_t)((newline ? newline : end) - line) - (newline > line && newline[-1] == '\r');
}

/* Whether the line breaks off: it ends in no full stop, and the next has text but no prefix. */
static bool breaks_off(const char *line, size_t length, const char *next, const char *end)
{
    bool ends_a_sentence = line[length - 1] == '.' || memcmp(line + length - 2, ". ", 2) == 0;
    return !ends_a_sentence && end - next > 2 && !strchr("[\r\n", *next) &&
           memcmp(line, next, 2) != 0;
}

/* Text that was copied from a terminal has many lines of one length that break off, and few that
 * are longer. Returns that length, or 0. */
static size_t wrapping_width(const char *line, const char *end)
{
    size_t lines[WIDEST_TERMINAL + 2] = {0}, broken[WIDEST_TERMINAL + 2] = {0};
    for (const char *next; line < end; line = next) {
        size_t length = line_length(line, end, &next);
        size_t width = MIN(length, WIDEST_TERMINAL + 1);
        lines[width]++;
        broken[width] += length >= NARROWEST_TERMINAL && breaks_off(line, length, next, end);
    }
    size_t longer = lines[WIDEST_TERMINAL + 1];
    for (size_t width = WIDEST_TERMINAL; width >= NARROWEST_TERMINAL; longer += lines[width--])
        if (broken[width] * 2 > lines[width] && lines[width] > 2 * longer + 2)
            return width;
    return 0;
}

/* A line may have had just that length. Joining it to the next does little harm, since a message is
 * found anywhere in a line. */
static char *join_wrapped_lines(struct text *text, char *end)
{
    size_t width = wrapping_width(text->block, end);
    char *to = text->block;
    for (const char *line = text->block, *next; width && line < end; line = next) {
        bool is_wrapped = line_length(line, end, &next) == width && next < end &&
                          !(end - next > 5 && memcmp(next, "[rank", 5) == 0);
        is_wrapped = is_wrapped && !ends_like_a_frame(line, width);
        size_t kept = is_wrapped ? width : (size_t)(next - line);
        memmove(to, line, kept);
        to += kept;
        if (is_wrapped)
            APPEND(text->joins, size_t, (size_t)(to - text->block));
    }
    return width ? to : end;
}

static char *end_of_last_line(char *start, char *end)
{
    char *newline = memrchr(start, '\n', (size_t)(end - start));
    char *last = newline ? newline : memrchr(start, '\r', (size_t)(end - start));
    /* Half of the block must be left for reading. */
    return last && end - last < TEXT_BLOCK / 2 ? last + 1 : end;
}

struct slice next_block(struct text *text)
{
    bool is_first = !text->offset;
    memmove(text->block, text->rest, text->rest_length);
    char *end = text->block + text->rest_length;
    size_t room = TEXT_BLOCK - text->rest_length;
    size_t size = (text->from_utf16 ? read_utf16 : read_bytes)(text, end, room);
    end += size;
    if (end == text->block)
        return (struct slice){0};
    bool is_last = !size || (text->from_utf16 ? size < room / 4 : size < room);
    text->is_at_end = is_last;
    text->rest = is_last ? end : end_of_last_line(text->block, end);
    text->rest_length = (size_t)(end - text->rest);
    text->counted = text->block;
    g_array_set_size(text->joins, text->joins_counted = 0);

    end = remove_colours(text->block, text->rest);
    if (is_first && is_last) /* a paste */
        end = join_wrapped_lines(text, end);
    bool has_mark = is_first && end - text->block >= 3 && !memcmp(text->block, "\xef\xbb\xbf", 3);
    return (struct slice){text->block + (has_mark ? 3 : 0), end};
}

uint64_t line_number(struct text *text, const char *place)
{
    for (const char *newline; text->counted < place; text->counted = newline ? newline + 1 : place)
        text->line += (newline = memchr(text->counted, '\n', (size_t)(place - text->counted))) != 0;
    for (; text->joins_counted < text->joins->len &&
           text->block + g_array_index(text->joins, size_t, text->joins_counted) <= place;
         text->joins_counted++)
        text->line++;
    return text->line;
}

bool is_at_end(const struct text *text)
{
    return text->is_at_end;
}

uint64_t lines_counted(const struct text *text)
{
    return text->line;
}
