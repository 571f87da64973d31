#include "read/inputs.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct walk {
    trace_visitor *visit;
    void *data;
    GPtrArray *skipped;
    GHashTable *folders; /* already entered, since links can form a loop */
    GQueue paths;
};

static void skip(struct walk *walk, const char *path, const char *why)
{
    char *line = g_strdup_printf("%s: %s", path, why);
    make_plain(line);
    g_ptr_array_add(walk->skipped, line);
}

static void visit_file(struct walk *walk, const char *path, bool named_by_user)
{
    g_autoptr(GError) error = NULL;
    struct trace *trace = trace_read(path, &error);
    if (trace) {
        walk->visit(path, trace, walk->data);
        trace_free(trace);
    } else if (named_by_user || error->code != TRACE_FOREIGN ||
               g_str_has_suffix(path, NW_TRACE_SUFFIX)) {
        skip(walk, path, error->message);
    }
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void enter_folder(struct walk *walk, const char *path, const struct stat *status)
{
    if (!g_hash_table_add(walk->folders, g_strdup_printf("%jx:%jx", (uintmax_t)status->st_dev,
                                                         (uintmax_t)status->st_ino)))
        return;
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, by_name);
    if (count < 0)
        skip(walk, path, g_strerror(errno));
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            g_queue_push_tail(&walk->paths, g_build_filename(path, name, NULL));
        free(entries[i]);
    }
    free(entries);
}

void visit_traces(const char *path, trace_visitor *visit, void *data, GPtrArray *skipped)
{
    g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct walk walk = {visit, data, skipped, folders, G_QUEUE_INIT};
    bool named_by_user = true;
    for (char *next = g_strdup(path); next; next = g_queue_pop_head(&walk.paths)) {
        struct stat status;
        if (stat(next, &status) == 0 && S_ISDIR(status.st_mode))
            enter_folder(&walk, next, &status);
        else
            visit_file(&walk, next, named_by_user);
        named_by_user = false;
        g_free(next);
    }
}
