/* Which failed calls matter. Healthy jobs fail at many things, such as probes, optional downloads
 * and early attempts, so a failure counts only if the job then failed or stalled. */
#ifndef GRAPH_STARTUP_H
#define GRAPH_STARTUP_H

#include "graph/graph.h"
#include "model/hosts.h"

/* Whether the process exited badly, was killed, or got an NCCL error soon after this time. */
bool failed_soon_after(const struct process *process, uint64_t ns);

/* Its last attempt failed, and its process did not go on to anything else. */
bool is_unrecovered(const struct endpoint *endpoint);

/* Whether such a failure, or an attempt that has long had no answer, concerns the network. */
bool has_network_trouble(const struct process *process);
bool is_fatal(const struct graph *graph, const struct endpoint *endpoint);

/* The job's fatal endpoints of one kind, those of its rendezvous first. */
GPtrArray *fatal_endpoints(const struct graph *graph, enum nw_endpoint_kind kind);

/* Whether the other end's hanging up is what made the process fail. */
bool is_cut_off(const struct endpoint *endpoint);
bool was_cut_off(const struct process *process);
bool dialled_store_in_vain(const struct process *process);

/* The store or gloo wait that the process is in, or died in. */
const struct endpoint *open_peer_wait(const struct process *process);

/* Such a wait that passed its deadline, or that the job's own timeout ended. */
const struct endpoint *failed_peer_wait(const struct job *job);

/* A connect of ZeroMQ's that has failed for a whole deadline while its listener was up, in a job
 * that has got nothing done since. */
bool misses_its_listener(const struct graph *graph, const struct endpoint *dial);

#endif
