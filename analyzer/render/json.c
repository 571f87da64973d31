#include <json.h>

#include "diagnose/coverage.h"
#include "diagnose/phrases.h"
#include "diagnose/servers.h"
#include "diagnose/stacks.h"
#include "render/render.h"
#include "symbols/symbols.h"

#define SCHEMA 1
#define MOST_STACKS 256

static json_object *text(const char *value)
{
    return value ? json_object_new_string(value) : NULL;
}

static json_object *rank(int number)
{
    return number >= 0 ? json_object_new_int(number) : NULL;
}

static json_object *sentences(const GPtrArray *list)
{
    json_object *array = json_object_new_array();
    EACH (char, sentence, list)
        json_object_array_add(array, text(sentence));
    return array;
}

static json_object *culprits(const GArray *list)
{
    json_object *array = json_object_new_array();
    EACH_ENTRY (const struct culprit, culprit, list) {
        const struct process *process = culprit->process;
        json_object *object = json_object_new_object();
        json_object_object_add(object, "rank", rank(culprit->rank));
        json_object_object_add(object, "comm_rank", rank(culprit->comm_rank));
        json_object_object_add(object, "host", process ? text(process->info.host) : NULL);
        json_object_object_add(object, "pid", process ? json_object_new_int64(culprit->pid) : NULL);
        json_object_object_add(object, "traced", json_object_new_boolean(process != NULL));
        json_object_array_add(array, object);
    }
    return array;
}

static json_object *chain(const GArray *links)
{
    json_object *array = json_object_new_array();
    EACH_ENTRY (const struct link, link, links) {
        json_object *object = json_object_new_object();
        json_object_object_add(object, "rank", rank(link->waiter->number));
        json_object_object_add(object, "waits_for", rank(link->awaited->number));
        json_object_object_add(object, "call",
                               link->call.call ? text(nw_describe_call(&link->call).text) : NULL);
        json_object_object_add(object, "communicator", text(nw_comm_label(link->comm->key).text));
        json_object_array_add(array, object);
    }
    return array;
}

static json_object *findings(const GPtrArray *list)
{
    json_object *array = json_object_new_array();
    EACH (struct finding, finding, list) {
        json_object *object = json_object_new_object();
        json_object_object_add(object, "cause", text(cause_name(finding->cause)));
        json_object_object_add(object, "confidence", text(confidence_name(finding->confidence)));
        json_object_object_add(object, "summary", text(finding->summary));
        json_object_object_add(object, "communicator",
                               finding->comm ? text(nw_comm_label(finding->comm->key).text) : NULL);
        json_object_object_add(object, "culprits", culprits(finding->culprits));
        json_object_object_add(object, "chain", chain(finding->chain));
        json_object_object_add(object, "evidence", sentences(finding->evidence));
        json_object_object_add(object, "fix", sentences(finding->fix));
        json_object_object_add(object, "ruled_out", sentences(finding->ruled_out));
        json_object_array_add(array, object);
    }
    return array;
}

static json_object *suspect_hosts(const GPtrArray *findings)
{
    json_object *array = json_object_new_array();
    EACH (struct finding, finding, findings)
        EACH (char, host, finding->suspect_hosts)
            json_object_array_add(array, text(host));
    return array;
}

static json_object *frames(const struct frame *innermost)
{
    json_object *array = json_object_new_array();
    for (const struct frame *frame = innermost; frame; frame = frame->caller) {
        EACH_ENTRY (const struct place, place, places_of(frame)) {
            json_object *object = json_object_new_object();
            json_object_object_add(object, "function", text(place->function));
            json_object_object_add(object, "file", text(place->file));
            json_object_object_add(object, "line",
                                   place->file ? json_object_new_int64(place->line) : NULL);
            json_object_array_add(array, object);
            if (frame->file)
                continue;
            json_object_object_add(object, "module",
                                   frame->module ? text(frame->module->path) : NULL);
            json_object_object_add(object, "build_id",
                                   frame->module ? text(frame->module->build_id) : NULL);
            json_object_object_add(object, "address",
                                   text(words("0x%" PRIx64, frame->address).text));
            json_object_object_add(object, "inferred",
                                   json_object_new_boolean(frame->inferred != 0));
        }
    }
    return array;
}

static json_object *stack(const struct stack_group *group)
{
    const struct stack *example = group->example->stack;
    g_autofree char *state = describe_state(group->example);
    json_object *ranks = json_object_new_array();
    json_object *pids = json_object_new_array();
    EACH (struct process, process, group->processes) {
        bool numbered = false;
        EACH (struct rank, own, process->ranks)
            if (own->number >= 0)
                numbered = json_object_array_add(ranks, rank(own->number)) == 0;
        if (!numbered)
            json_object_array_add(pids, json_object_new_int64(process->info.pid));
    }
    json_object *object = json_object_new_object();
    json_object_object_add(object, "ranks", ranks);
    json_object_object_add(object, "pids", pids);
    json_object_object_add(object, "role", text(role_of(group->processes->pdata[0])));
    json_object_object_add(object, "threads", json_object_new_int64(group->thread_count));
    json_object_object_add(object, "thread", text(example->name));
    json_object_object_add(object, "main",
                           json_object_new_boolean(example->flags & NW_THREAD_MAIN));
    json_object_object_add(object, "holds_gil",
                           json_object_new_boolean(!!(example->flags & NW_THREAD_HOLDS_GIL)));
    json_object_object_add(object, "state", text(state));
    json_object_object_add(object, "python", frames(example->python));
    json_object_object_add(object, "native", frames(example->native));
    return object;
}

static json_object *stacks(const GPtrArray *groups)
{
    json_object *array = json_object_new_array();
    for (guint i = 0; i < MIN(groups->len, MOST_STACKS); i++)
        json_object_array_add(array, stack(groups->pdata[i]));
    return array;
}

static json_object *copies(const struct world *world)
{
    json_object *array = json_object_new_array();
    EACH (struct rank, own, world->ranks) {
        if (!own->process->copy_interval_ns)
            continue;
        json_object *object = json_object_new_object();
        json_object_object_add(object, "rank", rank(own->number));
        json_object_object_add(
            object, "age_ms",
            json_object_new_int64((int64_t)(age_of_copy(own->process) / NW_MILLISECOND)));
        json_object_array_add(array, object);
    }
    return array;
}

static void write_out(json_object *root, GString *out)
{
    g_string_append_printf(
        out, "%s\n",
        json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                 JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(root);
}

void render_json(const struct report *report, GString *out)
{
    const struct world *world = report->world;
    json_object *about = json_object_new_object();
    json_object_object_add(about, "id", text(world->id));
    json_object_object_add(about, "label", text(world->label));
    json_object_object_add(about, "others", json_object_new_int64(report->others->len));
    json_object_object_add(about, "other_failures", sentences(report->other_failures));

    json_object *coverage = json_object_new_object();
    json_object_object_add(coverage, "ranks_expected", json_object_new_int(world->ranks_expected));
    json_object_object_add(coverage, "ranks_traced", json_object_new_int64(world->ranks->len));
    json_object_object_add(coverage, "gaps", sentences(report->gaps));
    json_object_object_add(coverage, "copies", copies(world));

    json_object *root = json_object_new_object();
    json_object_object_add(root, "schema", json_object_new_int(SCHEMA));
    json_object_object_add(root, "verdict", text(verdict_name(report->verdict)));
    json_object_object_add(root, "summary", text(report_summary(report)));
    json_object_object_add(root, "world", about);
    json_object_object_add(root, "findings", findings(report->findings));
    json_object_object_add(root, "suspect_hosts", suspect_hosts(report->findings));
    json_object_object_add(root, "notes", sentences(report->notes));
    json_object_object_add(root, "coverage", coverage);
    json_object_object_add(root, "where", sentences(report->whereabouts));
    json_object_object_add(root, "stacks", stacks(report->stacks));
    write_out(root, out);
}

void render_list_json(const GPtrArray *reports, const struct report *chosen, GString *out)
{
    json_object *worlds = json_object_new_array();
    EACH (struct report, report, reports) {
        const struct world *world = report->world;
        const struct finding *first = report->findings->len ? report->findings->pdata[0] : NULL;
        json_object *object = json_object_new_object();
        json_object_object_add(object, "id", text(world->id));
        json_object_object_add(object, "label", text(world->label));
        json_object_object_add(object, "began", text(name_time(world->began, "%FT%TZ").text));
        json_object_object_add(object, "ranks", json_object_new_int(world->ranks_expected));
        json_object_object_add(object, "verdict", text(verdict_name(report->verdict)));
        json_object_object_add(object, "cause", first ? text(cause_name(first->cause)) : NULL);
        json_object_object_add(object, "summary", text(report_summary(report)));
        json_object_object_add(object, "chosen", json_object_new_boolean(report == chosen));
        json_object_array_add(worlds, object);
    }
    json_object *root = json_object_new_object();
    json_object_object_add(root, "schema", json_object_new_int(SCHEMA));
    json_object_object_add(root, "worlds", worlds);
    write_out(root, out);
}
