/* The report for people. Its first screen says who, why and what to do. */
#include "diagnose/phrases.h"
#include "render/render.h"
#include "render/screen.h"

enum {
    EXTRA,
    USEFUL,
    IMPORTANT,
    ESSENTIAL
};

#define CULPRITS_SHOWN 3
#define LINKS_SHOWN 6
#define ESSENTIAL_EVIDENCE 3
#define ESSENTIAL_PLACES 3

static void write_headline(GString *out, const char *opening, const char *summary,
                           const struct finding *finding)
{
    g_autofree char *text = finding ? g_strdup_printf("%s: %s [%s]", opening, summary,
                                                      confidence_name(finding->confidence))
                                    : g_strdup_printf("%s: %s", opening, summary);
    wrap(out, "", 0, text);
}

static void add_culprits(struct screen *screen, const struct finding *finding)
{
    const GArray *culprits = finding->culprits;
    const char *label = is_no_fault(finding) ? "Awaited" : "Culprit";
    if (!culprits->len)
        screen_add(screen, ESSENTIAL, label, "%s",
                   finding->place ? finding->place : "no single rank");
    if (culprits->len > CULPRITS_SHOWN)
        screen_add(screen, ESSENTIAL, label,
                   "%s (%u in all), such as:", name_culprits(culprits).text, culprits->len);
    guint shown = culprits->len > CULPRITS_SHOWN ? 1 : culprits->len;
    for (guint i = 0; i < shown; i++) {
        const struct culprit *culprit = &g_array_index(culprits, struct culprit, i);
        g_autoptr(GString) text = g_string_new("");
        if (culprit->rank >= 0)
            g_string_append_printf(text, "rank %d, ", culprit->rank);
        if (culprit->comm_rank >= 0 && culprit->comm_rank != culprit->rank)
            g_string_append_printf(text, "rank %d of its communicator, ", culprit->comm_rank);
        if (culprit->process)
            g_string_append_printf(text, "host %s, pid %u", culprit->process->info.host,
                                   culprit->pid);
        else
            g_string_append(text, "which has no trace");
        screen_add(screen, i ? IMPORTANT : ESSENTIAL, label, "%s", text->str);
    }
}

static void add_whereabouts(struct screen *screen, const GPtrArray *whereabouts)
{
    for (guint i = 0; whereabouts && i < whereabouts->len; i++)
        screen_add(screen, i < ESSENTIAL_PLACES ? ESSENTIAL : USEFUL, "Where", "%s",
                   (const char *)whereabouts->pdata[i]);
}

/* "rank 0 waits for rank 2 (ncclRecv on 1a2b3c4d), which waits for rank 3 (...)" */
static void add_chain(struct screen *screen, const struct finding *finding)
{
    const GArray *chain = finding->chain;
    g_autoptr(GString) text = g_string_new("");
    guint left_out = chain->len > LINKS_SHOWN ? chain->len - LINKS_SHOWN : 0;
    for (guint i = 0; chain->len > 1 && i < chain->len; i++) {
        const struct link *link = &g_array_index(chain, struct link, i);
        const char *call =
            link->call.call == NW_ID_cuGraphLaunch ? "a graph" : nw_call_name(link->call.call);
        if (i == 1 && left_out) {
            i += left_out - 1;
            g_string_append_printf(text, ", and %u %s on, %s", left_out,
                                   plural(left_out, "step", "steps"),
                                   name_rank(g_array_index(chain, struct link, i).awaited).text);
            continue;
        }
        g_string_append_printf(text, "%s waits for %s (%s on %s)",
                               !i                              ? name_rank(link->waiter).text
                               : i == left_out + 1 && left_out ? ""
                                                               : ", which",
                               name_rank(link->awaited).text, call ? call : "a call",
                               nw_comm_label(link->comm->key).text);
    }
    bool is_cycle = finding->cause == CAUSE_DEADLOCK;
    if (text->len)
        screen_add(screen, is_cycle ? ESSENTIAL : USEFUL, is_cycle ? "Cycle" : "Chain", "%s",
                   text->str);
}

static void add_finding_to(struct screen *screen, const struct finding *finding,
                           const GPtrArray *whereabouts)
{
    add_culprits(screen, finding);
    screen_add(screen, ESSENTIAL, "Cause", "%s: %s", cause_name(finding->cause),
               cause_meaning(finding->cause));
    add_whereabouts(screen, whereabouts);
    for (guint i = 0; i < finding->evidence->len; i++)
        screen_add(screen, i < ESSENTIAL_EVIDENCE ? IMPORTANT : EXTRA, "Seen", "%s",
                   (const char *)finding->evidence->pdata[i]);
    add_chain(screen, finding);
    for (guint i = 0; i < finding->fix->len; i++)
        screen_add(screen, i ? USEFUL : ESSENTIAL, "Fix", "%s",
                   (const char *)finding->fix->pdata[i]);

    g_autoptr(GString) ruled_out = g_string_new("");
    EACH (char, phrase, finding->ruled_out)
        g_string_append_printf(ruled_out, "%s%s", ruled_out->len ? ", nor " : "", phrase);
    if (ruled_out->len)
        screen_add(screen, USEFUL, "Not", "%s", ruled_out->str);
}

static void add_coverage(struct screen *screen, const struct report *report)
{
    const struct world *world = report->world;
    guint more = report->findings->len > 1 ? report->findings->len - 1 : 0;
    if (more)
        screen_add(screen, ESSENTIAL, "Note", "%u more %s below", more,
                   plural(more, "finding follows", "findings follow"));
    EACH (char, note, report->notes)
        screen_add(screen, IMPORTANT, "Note", "%s", note);
    guint comms = world->comms->len;
    screen_add(
        screen, ESSENTIAL, "Covered", "%s%s%s",
        world->ranks_expected ? words("%u of %d %s", world->ranks->len, world->ranks_expected,
                                      plural(world->ranks_expected, "rank", "ranks"))
                                    .text
                              : words("%u %s and no rank", world->processes->len,
                                      plural(world->processes->len, "process", "processes"))
                                    .text,
        comms ? words(", %u %s", comms, plural(comms, "communicator", "communicators")).text : "",
        world->label
            ? words(", %s %s", world->is_test && strstr(world->label, "::") ? "test" : "run",
                    world->label)
                  .text
            : "");
    guint others = report->others->len;
    if (others)
        screen_add(screen, IMPORTANT, "Covered",
                   "these traces also hold %u other %s; --list shows them", others,
                   plural(others, "job", "jobs"));
    EACH (char, failure, report->other_failures)
        screen_add(screen, USEFUL, "Failed", "%s", failure);
    EACH (char, age, report->copies)
        screen_add(screen, IMPORTANT, "Copies", "%s", age);
    for (guint i = 0; i < report->gaps->len; i++)
        screen_add(screen, i ? EXTRA : IMPORTANT, "Unseen", "%s",
                   (const char *)report->gaps->pdata[i]);
}

void render_text(const struct report *report, GString *out)
{
    const struct finding *root = report->findings->len ? report->findings->pdata[0] : NULL;
    g_autofree char *verdict = g_ascii_strup(verdict_name(report->verdict), -1);
    write_headline(out,
                   root && report->stalled_ns && report->verdict != VERDICT_FAILED
                       ? words("%s %s", verdict, nw_duration(report->stalled_ns).text).text
                       : verdict,
                   report_summary(report), root);
    struct screen *screen = screen_new();
    if (root)
        add_finding_to(screen, root, report->whereabouts);
    else
        add_whereabouts(screen, report->whereabouts);
    add_coverage(screen, report);
    screen_finish(screen, out);

    for (guint i = 1; i < report->findings->len; i++) {
        const struct finding *finding = report->findings->pdata[i];
        g_autoptr(GString) page = g_string_new("\n");
        write_headline(page, words("Finding %u", i + 1).text, finding->summary, finding);
        screen = screen_new();
        add_finding_to(screen, finding, NULL);
        screen_finish(screen, page);
        g_string_append(out, page->str);
    }
}
