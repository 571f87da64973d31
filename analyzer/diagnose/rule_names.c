/* name-resolution, and wrong-interface where the filter matches none. */
#include "diagnose/startup.h"

#include <string.h>

#include "diagnose/errors.h"

/* gloo gives up right after the store's connect. */
#define AT_ONCE (10 * NW_SECOND)

void rule_name_resolution(struct report *report, struct wait_graph *graph)
{
    g_autoptr(GPtrArray) fatal = fatal_endpoints(report, graph, NW_ENDPOINT_LOOKUP);
    if (!fatal->len)
        return;
    const struct endpoint *first = fatal->pdata[0];
    const struct process *master = first->counterpart ? first->counterpart->process : NULL;
    struct finding *finding = add_startup_finding(report, graph, CAUSE_NAME_RESOLUTION,
                                                  first->rendezvous ? PROVED : LIKELY);
    EACH (struct endpoint, lookup, fatal)
        if (strcmp(lookup->entry.name, first->entry.name) == 0)
            blame_process(finding, lookup->process);
    summarize(finding, "%s can't resolve \"%s\"", name_culprits(finding->culprits).text,
              first->entry.name);
    say_attempts(finding, first);
    if (master) {
        say(finding->evidence, "%s listens on port %u, on %s", name_process(master).text,
            first->counterpart->entry.address.port, name_host(master, first->process).text);
        advise_master_address(finding, first->process, master);
    }
    say(finding->fix,
        "%s the name to DNS or /etc/hosts, and check on %s with `getent hosts '%s'`.%s",
        master ? "Or add" : "Add", first->process->info.host, first->entry.name,
        process_uses(first->process, "kubernetes") ? " A pod's name needs a headless Service."
                                                   : "");
}

/* NCCL: a list of prefixes; "^" negates it and "=" makes it exact. gloo: a list of exact names. */
static bool filter_takes(const char *filter, enum nw_origin origin, const char *interface)
{
    bool negated = origin == NW_ORIGIN_NCCL && filter[0] == '^';
    filter += negated;
    bool marked_exact = origin == NW_ORIGIN_NCCL && filter[0] == '=';
    g_auto(GStrv) names = g_strsplit(filter + marked_exact, ",", 0);
    bool listed = false;
    for (char **name = names; *name; name++)
        listed |= marked_exact || origin == NW_ORIGIN_GLOO
                      ? strcmp(interface, *name) == 0
                      : **name && g_str_has_prefix(interface, *name);
    return listed != negated;
}

static const char *filter_of(const struct process *process, enum nw_origin origin)
{
    return process_setting(process,
                           origin == NW_ORIGIN_GLOO ? "GLOO_SOCKET_IFNAME" : "NCCL_SOCKET_IFNAME");
}

static bool matches_none(const struct process *process, enum nw_origin origin)
{
    const char *filter = filter_of(process, origin);
    if (!filter || strlen(filter) < 2 || !process_fact(process, "addresses") ||
        filter_takes(filter, origin, "lo"))
        return false;
    g_autoptr(GArray) interfaces = host_interfaces(process);
    EACH_ENTRY (const struct interface, interface, interfaces)
        if (filter_takes(filter, origin, interface->name))
            return false;
    return true;
}

/* Having listened, it did find an interface. */
static bool failed_before_listening(const struct process *process, enum nw_origin origin)
{
    bool just_connected = false;
    EACH_ENTRY (const struct endpoint, endpoint, process->endpoints) {
        if (endpoint->entry.origin == origin && endpoint->entry.kind == NW_ENDPOINT_LISTEN)
            return false;
        just_connected |= is_store_client(endpoint) && endpoint->entry.successes &&
                          !endpoint->entry.cuts &&
                          process->info.ended_ns - endpoint->entry.succeeded_ns < AT_ONCE;
    }
    struct error error;
    if (origin == NW_ORIGIN_NCCL)
        return first_error_of(process, &error) && error.incident->result != NW_NCCL_CUDA_ERROR &&
               error.incident->result != NW_NCCL_INVALID_ARGUMENT;
    return just_connected && process->info.exit_status && !process->members->len &&
           !open_peer_wait(process);
}

static void describe_filter(struct finding *finding, const struct process *process,
                            enum nw_origin origin)
{
    const struct process *peer = process;
    EACH (struct process, other, process->world->processes)
        if (!same_host(other, process))
            peer = other;
    struct interface facing = {.name = "lo"};
    interface_facing(process, peer, &facing);
    summarize(finding, "%s_SOCKET_IFNAME=\"%s\" matches no interface of %s",
              origin == NW_ORIGIN_GLOO ? "GLOO" : "NCCL", filter_of(process, origin),
              process->info.host);
    say(finding->evidence, "Its interfaces with an address: lo %s",
        process_fact(process, "addresses"));
    say_nccl_text(finding, process);
    advise_interface(finding, process, origin, facing.name);
}

void rule_interface_filter(struct report *report, struct wait_graph *graph)
{
    static const enum nw_origin origins[] = {NW_ORIGIN_NCCL, NW_ORIGIN_GLOO};
    for (size_t i = 0; i < G_N_ELEMENTS(origins) && !report->findings->len; i++) {
        struct finding *finding = NULL;
        EACH (struct process, process, graph->world->processes) {
            if (!failed_before_listening(process, origins[i]) || !matches_none(process, origins[i]))
                continue;
            if (!finding) {
                finding = add_startup_finding(report, graph, CAUSE_WRONG_INTERFACE,
                                              origins[i] == NW_ORIGIN_NCCL ? PROVED : LIKELY);
                describe_filter(finding, process, origins[i]);
            }
            blame_process(finding, process);
        }
    }
}
