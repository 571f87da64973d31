/* How NCCL and gloo choose an interface. */
#ifndef DIAGNOSE_INTERFACES_H
#define DIAGNOSE_INTERFACES_H

#include "diagnose/report.h"
#include "model/hosts.h"

/* Whether NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME leaves the process with no interface. */
bool matches_none(const struct process *process, enum nw_origin origin);
void describe_filter(struct finding *finding, const struct process *process, enum nw_origin origin);

/* For its bootstrap. */
struct interface interface_that_nccl_takes(const struct process *process);

#endif
