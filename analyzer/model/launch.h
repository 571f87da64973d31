/* How a process was started: by which launcher or framework, with which flags, and for what size.
 */
#ifndef MODEL_LAUNCH_H
#define MODEL_LAUNCH_H

#include "model/model.h"

/* A flag such as "nnodes", from the process's own command or the nearest ancestor's that has it. */
const char *process_flag(const struct process *process, const char *name);

/* The number that the flag begins with, which of "2:4" is 2. */
int flag_number(const struct process *process, const char *name, int if_absent);

/* Whether it or an ancestor uses the platform, or its stack is in a package of that name. */
bool runs_under(const struct process *process, const char *platform);

/* torchrun's c10d rendezvous, in which torchrun picks the master and numbers the nodes itself. */
bool has_c10d_rendezvous(const struct process *process);

/* The variable was not in the environment that the process was started with, or had another value.
 */
bool is_set_by_program(const struct process *process, const char *variable);

/* How many ranks it told its store to wait for. 0 if that is unknown. */
int awaited_size(const struct process *process);

/* Whether it bound this port only to see that it was free. */
bool probed_port(const struct process *process, unsigned port);

/* A launcher's connect to a store on its own loopback, if it is to meet other nodes. */
const struct endpoint *dial_to_own_loopback(const struct process *launcher);

bool dials_a_store(const struct process *process);

/* As Lightning's rank 0 starts the other ranks of its host. */
bool was_started_by_a_fellow_rank(const struct process *child);

/* Equal for the workers that one process spawned or forked; empty for any other process. */
struct nw_words siblings_key(const struct process *process);
void link_spawned_siblings(struct model *model);

/* SGLang 1.0 refuses to start with the older flag. */
#define SGLANG_WITHOUT_GRAPHS                                                         \
    "`--disable-decode-cuda-graph --disable-prefill-cuda-graph` (before SGLang 1.0, " \
    "`--disable-cuda-graph`)"

#endif
