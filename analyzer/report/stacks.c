#include "report/stacks.h"

#include "graph/servers.h"
#include "model/own_code.h"
#include "model/prefetch.h"
#include "report/phrases.h"

#define PLACES_SHOWN 4

/* PyTorch's call in which a thread waits for its peers or for autograd; NULL if it is in none. */
static const char *awaited_in_torch(const struct stack *stack)
{
    const struct frame *frame = stack->python;
    if (stack->block != NW_BLOCK_LOCK || !frame || !is_in_package(frame->file, "torch"))
        return NULL;
    if (g_str_has_suffix(frame->function, "backward"))
        return "the backward pass";
    if (g_str_has_suffix(frame->file, "/distributed_c10d.py"))
        return frame->function;
    for (frame = stack->native; frame; frame = frame->caller)
        if (frame->function && strstr(frame->function, "c10d") && strstr(frame->function, "Work"))
            return "a collective";
    return NULL;
}

char *describe_state(const struct thread *thread)
{
    const struct stack *stack = thread->stack;
    GString *text = g_string_new("");
    if (stack->state == 'T')
        g_string_append(text, "stopped");
    else if (stack->block == NW_BLOCK_GIL)
        g_string_append(text, "waiting for the GIL");
    else if (stack->block == NW_BLOCK_SLEEP)
        g_string_append(text, "asleep");
    else if (awaited_in_torch(stack))
        g_string_append_printf(text, "waiting in %s", awaited_in_torch(stack));
    else if (stack->block == NW_BLOCK_LOCK)
        g_string_append(text, "waiting on a lock or a condition");
    else if (stack->call)
        g_string_append_printf(text, "blocked in %s", stack->call);
    else
        g_string_append(text, stack->state == 'R' ? "running"
                              : stack->state      ? "parked"
                                                  : "running or parked");
    if (stack->object)
        g_string_append_printf(text, " on %s", stack->object);
    if (thread->holder)
        g_string_append_printf(text, ", which %s %u holds",
                               stack->block == NW_BLOCK_LOCK ? "thread" : "pid", thread->holder);
    if (stack->state == 'D')
        g_string_append(text, ", uninterruptibly");
    if (stack->flags & NW_THREAD_HOLDS_GIL)
        g_string_append(text, ", holding the GIL");
    if (stack->flags & NW_THREAD_BLOCKS_SIGNALS)
        g_string_append(text, ", with signals blocked");
    return g_string_free(text, false);
}

/* Ranks that spin in a library are each caught at another address, so what counts is where they
 * entered it. */
static const struct frame *steady_native_frame(const struct stack *stack)
{
    const struct frame *frame = own_native_frame(stack);
    if (frame || stack->python)
        return frame;
    for (frame = stack->native; stack->state == 'R' && frame && frame->caller;
         frame = frame->caller)
        if (frame->module && frame->caller->module != frame->module && frame != stack->native &&
            !g_str_has_prefix(base_name(frame->module->path), "libc.so"))
            break;
    return frame;
}

static bool is_launcher(const struct stack_group *group)
{
    const struct process *process = group->processes->pdata[0];
    return !process->ranks->len && !(is_service(process));
}

static int odd_ones_first(const void *a, const void *b)
{
    const struct stack_group *first = *(struct stack_group *const *)a;
    const struct stack_group *second = *(struct stack_group *const *)b;
    if (first->is_leading != second->is_leading)
        return ORDER(second->is_leading, first->is_leading);
    if (first->has_culprit != second->has_culprit)
        return ORDER(second->has_culprit, first->has_culprit);
    if (first->is_child != second->is_child)
        return ORDER(first->is_child, second->is_child);
    if (!first->example->stack->python != !second->example->stack->python)
        return ORDER(!first->example->stack->python, !second->example->stack->python);
    if (is_launcher(first) != is_launcher(second))
        return ORDER(is_launcher(first), is_launcher(second));
    return ORDER(first->processes->len, second->processes->len);
}

static struct stack_group *group_for(GPtrArray *groups, GHashTable *index, const char *key,
                                     const struct thread *thread, const struct process *process)
{
    struct stack_group *group = g_hash_table_lookup(index, key);
    if (!group) {
        group = stack_group_new(thread);
        g_hash_table_insert(index, g_strdup(key), group);
        g_ptr_array_add(groups, group);
    }
    if (!group->example->stack->native && thread->stack->native)
        group->example = thread;
    if (!group->processes->len || group->processes->pdata[group->processes->len - 1] != process)
        g_ptr_array_add(group->processes, (void *)process);
    group->thread_count++;
    return group;
}

/* "save (train.py:212)", and the native function that it is in, if that is the job's too. */
static char *describe_place_at(const struct stack *stack, const struct frame *python)
{
    const struct frame *native = own_native_frame(stack);
    if (python && native)
        return g_strdup_printf("%s, called from %s", name_frame(native).text,
                               name_frame(python).text);
    if (!native && has_script_ended(stack))
        return g_strdup("Python's clean-up at exit");
    const struct frame *only = python ? python : native ? native : stack->native;
    return g_strdup(only ? name_frame(only).text : "native code");
}

static char *describe_place(const struct stack *stack)
{
    return describe_place_at(stack, own_python_frame(stack));
}

struct nw_words name_child(struct awaited_child awaited)
{
    const struct thread *thread = &awaited.child->thread;
    return awaited.is_loader ? words("DataLoader worker (pid %u)", thread->tid)
                             : words("child %s (pid %u)", thread->stack->name, thread->tid);
}

struct nw_words name_stack_group(const struct stack_group *group)
{
    struct nw_words owners = name_processes(group->processes);
    return group->is_child ? words("%s's child %s (pid %u)", owners.text,
                                   group->example->stack->name, group->example->tid)
                           : owners;
}

static void say_where_child_is(struct report *report, const struct stack_group *group, int64_t time)
{
    const struct process *process = group->processes->pdata[0];
    struct awaited_child awaited = awaited_child(snapshot_at(process, time));
    if (!awaited.child)
        return;
    const struct stack *stack = awaited.child->thread.stack;
    g_autofree char *place = describe_place_at(stack, childs_own_frame(stack));
    g_autofree char *state = describe_state(&awaited.child->thread);
    say(report->whereabouts, "%s's %s: in %s, %s", name_process(process).text,
        name_child(awaited).text, place, state);
}

static void add_childs_stack(struct report *report, const struct process *process,
                             const struct snapshot *snapshot, bool is_culprit)
{
    const struct descendant *child = awaited_child(snapshot).child;
    if (!child)
        return;
    struct stack_group *group = stack_group_new(&child->thread);
    g_ptr_array_add(group->processes, (void *)process);
    group->thread_count = 1;
    group->is_leading = group->is_child = true;
    group->has_culprit = is_culprit;
    g_ptr_array_add(report->stacks, group);
}

static void say_where(struct report *report, const char *who, const struct thread *thread)
{
    g_autofree char *place = describe_place(thread->stack);
    g_autofree char *state = describe_state(thread);
    say(report->whereabouts, "%s: in %s, %s", who, place, state);
}

static bool holds_up(const struct thread *other, const struct thread *leader)
{
    if (leader->stack->block == NW_BLOCK_GIL)
        return other->stack->flags & NW_THREAD_HOLDS_GIL;
    if (leader->stack->block != NW_BLOCK_LOCK)
        return false;
    /* Python's locks name no holder, but few threads run the user's own code. */
    const struct frame *place = own_python_frame(other->stack);
    bool runs_users_code = place && !is_runtime_frame(place) && !find_packages(place->file);
    return other->tid == leader->holder ||
           (place && !awaited_in_torch(leader->stack) && (is_own_thread(other) || runs_users_code));
}

const struct thread *thread_holding_up(const struct snapshot *snapshot)
{
    const struct thread *leader = leading_thread(snapshot);
    EACH_ENTRY (const struct thread, other, snapshot->threads)
        if (other != leader && holds_up(other, leader))
            return other;
    return NULL;
}

static void say_where_culprit_is(struct report *report, const struct stack_group *group,
                                 int64_t time)
{
    const struct snapshot *snapshot = snapshot_at(group->processes->pdata[0], time);
    const struct thread *leader = leading_thread(snapshot);
    say_where(report, name_processes(group->processes).text, leader);
    const struct thread *other = thread_holding_up(snapshot);
    if (other)
        say_where(report, words("its thread %u", other->tid).text, other);
}

static void say_whereabouts(struct report *report, GPtrArray *places, int64_t time)
{
    guint shown[2] = {0};
    g_ptr_array_sort(places, odd_ones_first);
    EACH (struct stack_group, group, places) {
        if (shown[group->has_culprit]++ >= (group->has_culprit ? PLACES_SHOWN / 2 : PLACES_SHOWN))
            continue;
        if (group->has_culprit || (!report->findings->len && group->processes->len == 1)) {
            say_where_culprit_is(report, group, time);
        } else {
            g_autofree char *place = describe_place(group->example->stack);
            say(report->whereabouts, "%s: in %s", name_processes(group->processes).text, place);
        }
        if (group->has_culprit || !report->findings->len)
            say_where_child_is(report, group, time);
    }
}

static GHashTable *culprit_processes(const struct report *report)
{
    GHashTable *culprits = g_hash_table_new(NULL, NULL);
    if (report->findings->len)
        EACH_ENTRY (const struct culprit, culprit,
                    ((struct finding *)report->findings->pdata[0])->culprits)
            g_hash_table_add(culprits, (void *)culprit->process);
    return culprits;
}

static bool waits_as_engine(const struct report *report, const struct process *process)
{
    EACH (struct node, node, report->graph->of_kind[NODE_ENGINE_WAIT])
        if (node->process == process)
            return true;
    return false;
}

void gather_stacks(struct report *report, int64_t time)
{
    g_autoptr(GHashTable) culprits = culprit_processes(report);
    g_autoptr(GHashTable) index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func(stack_group_free);
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    if (report->verdict != VERDICT_FAILED)
        g_ptr_array_extend(processes, report->job->services, NULL, NULL);
    EACH_PREFETCHED (struct process, process, report->job->processes, prefetch_ranks)
        if (process->ranks->len)
            g_ptr_array_add(processes, process);
    EACH (struct process, process, processes) {
        const struct snapshot *snapshot = snapshot_at(process, time);
        if (!snapshot)
            continue;
        bool is_culprit = g_hash_table_contains(culprits, process);
        const struct thread *leader = leading_thread(snapshot);
        EACH_ENTRY (const struct thread, thread, snapshot->threads) {
            const struct stack *stack = thread->stack;
            struct nw_words key =
                words("%p %p %p %d", (const void *)role_of(process), (const void *)stack->python,
                      (const void *)steady_native_frame(stack), thread == leader);
            struct stack_group *group = group_for(report->stacks, index, key.text, thread, process);
            group->has_culprit |= is_culprit;
            group->is_leading = thread == leader;
        }
        if (process->ranks->len)
            add_childs_stack(report, process, snapshot, is_culprit);
        bool is_of_a_server =
            is_service(process) && (!report->findings->len || waits_as_engine(report, process));
        /* A process that was caught on its way out has no frames to tell of. */
        bool has_place = leader && (leader->stack->python || leader->stack->native ||
                                    leader->stack->call || !has_ended(process));
        if (has_place &&
            (process->ranks->len || is_culprit || is_of_a_server || !report->job->ranks->len)) {
            struct nw_words key = words("place %p %p %p %d", (const void *)role_of(process),
                                        (const void *)own_python_frame(leader->stack),
                                        (const void *)own_native_frame(leader->stack), is_culprit);
            group_for(places, index, key.text, leader, process)->has_culprit = is_culprit;
        }
    }
    g_ptr_array_sort(report->stacks, odd_ones_first);
    say_whereabouts(report, places, time);
}
