#include "model/own_code.h"

#define LONGEST_FUNCTION 64

enum owner {
    RUNTIME,
    STARTER,
    PACKAGE,
    USER
};

static bool is_in_plumbing(const char *path)
{
    return is_in_package(path, "torch") || is_in_package(path, "zmq") ||
           is_in_package(path, "uvloop");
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
    if (find_packages(file))
        return is_in_plumbing(file) ? RUNTIME : PACKAGE;
    if (only_starts_a_package(frame))
        return STARTER;
    return find_python_library(file) || g_str_has_prefix(file, "<frozen") ? RUNTIME : USER;
}

bool is_runtime_frame(const struct frame *frame)
{
    return owner_of(frame) < PACKAGE;
}

const struct frame *own_python_frame(const struct stack *stack)
{
    return own_frame_among(stack->python);
}

const struct frame *own_frame_among(const struct frame *innermost)
{
    const struct frame *best = innermost;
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

/* A name counts up to its version or its first dash, so libcuda_ops.so is not libcuda. */
static bool has_a_runtimes_name(const char *path)
{
    static const char *const names[] = {
        "ld",        "libc",         "libc10",          "libcuda",
        "libcudart", "libcupti",     "libcurand",       "libffi",
        "libgcc_s",  "libgomp",      "libnccl",         "libncclwatch",
        "libnvidia", "libnvJitLink", "libnvrtc",        "libnvToolsExt",
        "libnvvm",   "libpthread",   "libpython3",      "libstdc++",
        "libtorch",  "libtorch_cpu", "libtorch_python", "python",
        "python3"};
    static const char *const families[] = {
        "libc10_cuda", "libcublas",   "libcudnn",    "libcufft",   "libcufile",
        "libcusolver", "libcusparse", "libcutensor", "libnvshmem", "libtorch_cuda"};
    const char *name = base_name(path);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (g_str_has_prefix(name, names[i]) && strchr(".-", name[strlen(names[i])]))
            return true;
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
        if (g_str_has_prefix(name, families[i]))
            return true;
    return false;
}

/* A wheel carries others' libraries in NAME.libs. A bare .libs is where libtool builds. */
static bool is_carried_by_a_wheel(const char *path)
{
    return strstr(path, ".libs/") && (find_packages(path) || !strstr(path, "/.libs/"));
}

static bool is_runtime(const struct module *module)
{
    static const char *const folders[] = {"/usr/lib/x86_64", "/usr/lib/aarch64", "/usr/lib64/lib",
                                          "/lib/",           "/lib64/",          "["};
    const char *path = module->path;
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        if (g_str_has_prefix(path, folders[i]))
            return true;
    return has_a_runtimes_name(path) || strstr(path, "/lib-dynload/") || is_in_plumbing(path) ||
           is_in_package(path, "nvidia") || is_in_package(path, "jaxlib") ||
           is_in_package(path, "mpi4py") || is_carried_by_a_wheel(path);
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

bool has_script_ended(const struct stack *stack)
{
    const struct frame *frame = stack->python;
    if (frame) {
        while (frame->caller)
            frame = frame->caller;
        return g_strcmp0(frame->function, "_shutdown") == 0 &&
               g_str_has_suffix(frame->file, "/threading.py");
    }
    for (frame = stack->native; frame; frame = frame->caller) {
        const char *function = frame->function ? frame->function : "";
        if (g_str_has_prefix(function, "_PyEval_EvalFrame"))
            return false;
        if (strcmp(function, "Py_FinalizeEx") == 0 || strcmp(function, "Py_RunMain") == 0)
            return true;
    }
    return false;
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

bool is_mpi_library(const char *path)
{
    const char *name = base_name(path);
    return g_str_has_prefix(name, "libmpi.so") || g_str_has_prefix(name, "libmpich.so");
}

bool is_inside_mpi(const struct stack *stack)
{
    for (const struct frame *frame = stack->native; frame; frame = frame->caller)
        if (frame->module && is_mpi_library(frame->module->path))
            return true;
    return false;
}
