/* Every job in the traces, one line each. */
#include "diagnose/phrases.h"
#include "render/render.h"

void render_list_text(const GPtrArray *reports, const struct report *chosen, GString *out)
{
    g_string_append_printf(out, "  %-12s  %-19s  %5s  %-12s  %s\n", "JOB", "BEGAN (UTC)", "RANKS",
                           "VERDICT", "WHAT");
    EACH (struct report, report, reports) {
        const struct world *world = report->world;
        g_string_append_printf(out, "%c %-12s  %-19s  %5d  %-12s  %s%s%s\n",
                               report == chosen ? '*' : ' ', world->id,
                               name_time(world->began, "%F %T").text, world->ranks_expected,
                               verdict_name(report->verdict), world->label ? world->label : "",
                               world->label ? ": " : "", report_summary(report));
    }
}
