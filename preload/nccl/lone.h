/* A short way through for the call that jobs make most: an eager collective outside any group. It
 * leaves the same state as nw_call_begin() and nw_call_end(), which take over when these return
 * false. */
#ifndef NW_LONE_H
#define NW_LONE_H

#include "nccl/call.h"

bool nw_lone_begin(struct nw_call *call);
bool nw_lone_end(struct nw_call *call, int result);

#endif
