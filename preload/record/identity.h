/* Who this process is: its host, its pid, and what its launcher told it. */
#ifndef NW_IDENTITY_H
#define NW_IDENTITY_H

#include "base/base.h"

void nw_identify_process(struct nw_process *process);
void nw_record_process_facts(void);

#endif
