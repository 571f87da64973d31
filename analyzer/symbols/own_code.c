#include "symbols/own_code.h"

#define LONGEST_FUNCTION 64

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

enum owner {
    RUNTIME,
    STARTER,
    PACKAGE,
    USER
};

static bool is_in_plumbing(const char *path)
{
    return strstr(path, "-packages/zmq/") || strstr(path, "-packages/uvloop/");
}

/* multiprocessing's `python -c`, or the script that pip writes for a command. */
static bool only_starts_a_package(const struct frame *frame)
{
    const char *name = base_name(frame->file);
    bool is_command = name - frame->file >= 4 && g_str_has_prefix(name - 4, "bin/") &&
                      !g_str_has_suffix(name, ".py");
    return g_strcmp0(frame->function, "<module>") == 0 &&
           (is_command || strcmp(name, "<string>") == 0);
}

static enum owner owner_of(const struct frame *frame)
{
    const char *file = frame->file;
    const char *package = strstr(file, "-packages/");
    if (package)
        return g_str_has_prefix(package, "-packages/torch/") || is_in_plumbing(file) ? RUNTIME
                                                                                     : PACKAGE;
    if (only_starts_a_package(frame))
        return STARTER;
    return strstr(file, "/lib/python3") || strstr(file, "/lib64/python3") ||
                   g_str_has_prefix(file, "<frozen")
               ? RUNTIME
               : USER;
}

const struct frame *own_python_frame(const struct stack *stack)
{
    const struct frame *best = stack->python;
    for (const struct frame *frame = best; frame; frame = frame->caller)
        if (owner_of(frame) > owner_of(best))
            best = frame;
    return best;
}

const struct frame *interpreter_frame(const struct stack *stack)
{
    const struct frame *frame = stack->python ? stack->native : NULL;
    while (frame && !(frame->function && g_str_has_prefix(frame->function, "_PyEval_EvalFrame")))
        frame = frame->caller;
    return frame;
}

static bool is_runtime(const struct module *module)
{
    static const char *const folders[] = {"/usr/lib/x86_64", "/usr/lib/aarch64", "/usr/lib64/lib",
                                          "/lib/",           "/lib64/",          "["};
    static const char *const names[] = {"ld-",   "libc-",    "libpthread", "libc.so",   "libc10",
                                        "libcu", "libffi",   "libgcc",     "libgomp",   "libnccl",
                                        "libnv", "libtorch", "libpython",  "libstdc++", "python"};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        if (g_str_has_prefix(module->path, folders[i]))
            return true;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (g_str_has_prefix(base_name(module->path), names[i]))
            return true;
    return strstr(module->path, "/lib-dynload/") || is_in_plumbing(module->path) ||
           strstr(module->path, ".libs/");
}

/* A PLT stub or a stripped function has no name, but its caller in the same module may. */
static const struct frame *nearest_named(const struct frame *innermost)
{
    for (const struct frame *frame = innermost; frame && frame->module == innermost->module;
         frame = frame->caller)
        if (frame->function || g_array_index(places_of(frame), struct place, 0).function)
            return frame;
    return innermost;
}

const struct frame *own_native_frame(const struct stack *stack)
{
    const struct frame *end = interpreter_frame(stack);
    for (const struct frame *frame = stack->native; frame != end; frame = frame->caller)
        if (frame->module && !is_runtime(frame->module))
            return nearest_named(frame);
    return NULL;
}

struct nw_words name_frame(const struct frame *frame)
{
    const GArray *places = places_of(frame);
    const struct place *place = &g_array_index(places, struct place, 0);
    /* What was inlined from a system header is not the user's. */
    for (guint i = 1; i < places->len && place->file && strstr(place->file, "/include/"); i++)
        place++;
    const char *module = frame->module ? base_name(frame->module->path) : "generated code";
    if (!place->function)
        return words("%s+0x%" PRIx64, module, frame->address);
    const char *parameters = strchr(place->function + 1, '(');
    size_t length = parameters && !g_str_has_prefix(parameters, "(anonymous")
                        ? (size_t)(parameters - place->function)
                        : strlen(place->function);
    struct nw_words function = words("%.*s", (int)MIN(length, LONGEST_FUNCTION), place->function);
    make_plain(function.text);
    return place->file ? words("%s (%s:%u)", function.text, base_name(place->file), place->line)
                       : words("%s (%s)", function.text, module);
}
