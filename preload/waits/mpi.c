#include "waits/mpi.h"

#include <dlfcn.h>
#include <string.h>

#include "base/state.h"
#include "loader/exports.h"
#include "loader/forwards.h"
#include "nccl/caller.h"
#include "ncclwatch/mpi_loops.h"
#include "record/op_log.h"
#include "waits/host_groups.h"
#include "waits/mpi_job.h"
#include "waits/polling.h"
#include "waits/unwinding.h"

#define MOST_GROUPS 256
#define POSTED_BITS 10
#define MPICH_WORLD 0x44000000
#define MPICH_NULL 0x04000000
#define REMEMBERED (2 * NW_LONGEST_MPI_LOOP)

struct known_call {
    struct nw_args args;
    uint64_t hash;
    uint32_t flags;
    /* In a loop, the call after it. A branch at the loop's end would often be mispredicted. */
    const struct known_call *next;
};

/* MPI lets only one thread at a time make collective calls on a communicator, so nothing here
 * needs a lock. A small collective takes under a microsecond, so its path also reads no clock, and
 * goes by the watchdog's heartbeat. */
struct group {
    nw_mpi_word handle; /* 0: free */
    struct nw_comm *entry;
    /* While calls repeat the last few in the log, they are not logged, until the next
     * heartbeat. `expected` goes round those. */
    const struct known_call *expected;
    uint64_t logged_ns;
    uint32_t logged_count; /* in a row, up to REMEMBERED */
    struct nw_live_comm *live;
    struct known_call logged[REMEMBERED];
};

static struct {
    uint32_t count;
    nw_mpi_word handle_mask;
    struct group groups[MOST_GROUPS]; /* MPI_COMM_WORLD first */
    struct nw_live_comm *starting;
    nw_mpi_word world, null;
    int (*comm_rank)(nw_mpi_word comm, int *rank);
    int (*comm_size)(nw_mpi_word comm, int *size);
    int (*comm_group)(nw_mpi_word comm, nw_mpi_word *group);
    int (*translate)(nw_mpi_word from, int count, const int *ranks, nw_mpi_word to, int *results);
    int (*group_free)(nw_mpi_word *group);
} mpi;

static const struct known_call no_call;

/* A wait names only its requests. */
static struct posted {
    nw_mpi_word request;
    struct group *group;
    int peer;
    bool sends;
} posted[1 << POSTED_BITS];

static NW_THREAD_LOCAL struct {
    struct nw_wait *wait;
    struct nw_comm *entry;
    struct group *last_group; /* of its collectives */
} own;

void nw_mpi_after_fork(void)
{
    mpi.count = 0;
    mpi.starting = NULL;
    own.wait = NULL;
    own.last_group = NULL;
}

static nw_mpi_word handle_at(const void *handles, int index)
{
    return mpi.handle_mask == UINT32_MAX ? ((const uint32_t *)handles)[index]
                                         : ((const nw_mpi_word *)handles)[index];
}

static struct group *find_group(nw_mpi_word handle)
{
    handle &= mpi.handle_mask;
    struct group *group = mpi.groups;
    for (uint32_t left = NW_LOAD(mpi.count); NW_USUALLY(left && handle); left--, group++)
        if (NW_USUALLY(NW_LOAD(group->handle) == handle))
            return group;
    return NULL;
}

static void end_group(struct group *group)
{
    if (!group)
        return;
    group->expected = &no_call;
    if (NW_SWAP(group->handle, 0))
        nw_host_group_end(group->live);
}

static void watch_group(struct nw_live_comm *live, nw_mpi_word handle)
{
    const nw_mpi_word claimed = UINTPTR_MAX;
    nw_host_group_ready(live);
    end_group(find_group(handle)); /* one that was freed past the shim had this handle */
    for (uint32_t i = 0; i < MOST_GROUPS; i++) {
        struct group *group = &mpi.groups[i];
        if (!NW_REPLACE(group->handle, 0, claimed))
            continue;
        group->entry = live->entry;
        group->live = live;
        group->logged_ns = 0;
        group->logged_count = 0;
        group->expected = &no_call;
        NW_STORE(group->handle, handle);
        for (uint32_t count; (count = NW_LOAD(mpi.count)) <= i;)
            NW_REPLACE(mpi.count, count, i + 1);
        return;
    }
    nw_record_gap(NW_GAP_UNKNOWN_COMM);
    NW_SET_BITS(live->entry->flags, NW_COMM_UNTRACKED);
}

/* A program that names the variable has its own copy, which the library then uses too. */
static nw_mpi_word variable(const void *site, const char *name)
{
    void *global = nw_lookup(RTLD_DEFAULT, name);
    return (nw_mpi_word)(global ? global : nw_lookup_for(site, name));
}

/* False for any other ABI, such as MPI 5's standard one, which has no MPIR_Dup_fn. */
static bool learn_library(const void *site)
{
    mpi.comm_rank = nw_lookup_for(site, "PMPI_Comm_rank");
    if (!mpi.comm_rank)
        return false;
    mpi.comm_size = nw_lookup_for(site, "PMPI_Comm_size");
    mpi.comm_group = nw_lookup_for(site, "PMPI_Comm_group");
    mpi.translate = nw_lookup_for(site, "PMPI_Group_translate_ranks");
    mpi.group_free = nw_lookup_for(site, "PMPI_Group_free");
    struct nw_module library;
    if (!mpi.comm_size || !mpi.comm_group || !mpi.translate || !mpi.group_free ||
        !nw_module_of(mpi.comm_rank, &library))
        return false;
    if (nw_export_named(&library, "ompi_mpi_comm_world").size) {
        mpi.handle_mask = UINTPTR_MAX;
        mpi.world = variable(site, "ompi_mpi_comm_world");
        mpi.null = variable(site, "ompi_mpi_comm_null");
    } else if (nw_export_named(&library, "MPIR_Dup_fn").size &&
               !strstr(nw_file_name(library.path), "abi")) {
        mpi.handle_mask = UINT32_MAX;
        mpi.world = MPICH_WORLD;
        mpi.null = MPICH_NULL;
    }
    return mpi.world != 0;
}

static struct nw_live_comm *add_world(int rank, int size)
{
    if (size < 2 || !nw_activate())
        return NULL;
    nw_caller_get();
    return nw_host_group_add(NW_COMM_MPI, NW_ID_MPI_Init, nw_mix(nw_mpi_job_key(), (uint32_t)size),
                             rank, size);
}

void nw_mpi_init_begin(const void *site)
{
    int saved_errno = errno;
    int rank, size;
    if (!nw_disabled() && !mpi.world && learn_library(site) && nw_mpi_place_in_job(&rank, &size) &&
        (mpi.starting = add_world(rank, size)))
        nw_host_group_await(mpi.starting);
    errno = saved_errno;
}

void nw_mpi_init_end(int result)
{
    int saved_errno = errno;
    int rank = 0, size = 0;
    struct nw_live_comm *world = NW_SWAP(mpi.starting, NULL);
    if (!result && mpi.world && !NW_LOAD(mpi.count)) {
        mpi.comm_rank(mpi.world, &rank);
        mpi.comm_size(mpi.world, &size);
    }
    /* A rank's child inherits its variables, and is then a job of its own. */
    if (world && (world->entry->rank != rank || world->entry->size != size)) {
        nw_wait_close(&world->entry->waits[NW_WAIT_HOST]);
        world->entry->key = nw_mix(world->entry->key, nw_self->pid);
        world->entry->rank = world->entry->size = -1;
        nw_host_group_end(world);
        world = NULL;
    }
    world = world ? world : add_world(rank, size);
    if (world)
        watch_group(world, mpi.world);
    errno = saved_errno;
}

static NW_IN_CALLER void end_wait(struct nw_comm *entry, struct nw_wait *wait)
{
    NW_STORE(wait->since_ns, 0);
    NW_STORE(entry->progress_ns, NW_LOAD(nw_self->heartbeat_ns));
}

NW_HOT_APART void nw_mpi_end(void)
{
    if (NW_USUALLY(own.wait))
        end_wait(own.entry, own.wait);
    own.wait = NULL;
}

static void hold(struct nw_comm *entry, struct nw_wait *wait)
{
    own.wait = wait;
    own.entry = entry;
    nw_when_unwound = nw_mpi_end;
}

static NW_IN_CALLER bool is_same_call(const struct nw_args *a, const struct nw_args *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

__attribute__((noinline)) static void find_loop(struct group *group)
{
    struct known_call *end = group->logged + REMEMBERED;
    for (size_t length = 1; length <= NW_LONGEST_MPI_LOOP; length++) {
        const struct known_call *call = end - 1;
        while (call >= group->logged + length && is_same_call(&call->args, &(call - length)->args))
            call--;
        if (call < group->logged + length) {
            group->expected = end[-1].next = end - length;
            return;
        }
    }
}

NW_COLD static void note_first_call_since_heartbeat(struct group *group, uint64_t now)
{
    int saved_errno = errno;
    nw_caller_get();
    errno = saved_errno;
    NW_STORE(group->entry->launched_ns, now);
    NW_STORE(group->entry->waits[NW_WAIT_HOST].deadline, NW_DEADLINE_COLLECTIVE);
    group->logged_ns = now;
}

/* The entry point works out the hash and the flags, since most of their inputs are constant there.
 */
NW_HOT_APART static const struct known_call *log_call(struct group *group, struct nw_args args,
                                                      uint64_t hash, uint32_t flags, uint64_t now)
{
    struct nw_comm *entry = group->entry;
    if (NW_RARELY(now != group->logged_ns))
        note_first_call_since_heartbeat(group, now);
    nw_record_numbered_op(&(struct nw_op){.sequence = nw_take_op_number(entry->id, 0, now),
                                          .entered_ns = now,
                                          .position = entry->collective_sequence.issued + 1,
                                          .digest = entry->collective_sequence.digest,
                                          .args = args,
                                          .comm = entry->id,
                                          .thread = UINT8_MAX,
                                          .sequence_kind = NW_SEQUENCE_COLLECTIVE});
    struct known_call *call = &group->logged[group->logged_count++];
    *call = (struct known_call){args, hash, flags, call + 1};
    group->expected = &no_call;
    if (group->logged_count == REMEMBERED) {
        group->logged_count = 0;
        find_loop(group);
    }
    return call;
}

static NW_IN_CALLER void begin_call(struct nw_comm *entry, const struct known_call *call,
                                    uint64_t now)
{
    struct nw_call_sequence *sequence = &entry->collective_sequence;
    struct nw_wait *wait = &entry->waits[NW_WAIT_HOST];
    uint64_t position = sequence->issued + 1;
    uint64_t digest = sequence->digest * NW_DIGEST_BASE + call->hash;
    NW_COPY(wait->args, call->args);
    NW_STORE(wait->flags, call->flags);
    if (NW_RARELY(!(position & (position - 1))) && __builtin_ctzll(position) < NW_CHECKPOINTS)
        entry->checkpoints[__builtin_ctzll(position)] = digest;
    NW_STORE(wait->position, position);
    NW_STORE(wait->since_ns, now);
    NW_STORE(sequence->issued, position);
    NW_STORE(sequence->digest, digest);
    NW_STORE(sequence->seal, nw_sequence_check(position, digest));
}

/* Logs the call, unless it is the one that a loop leads to. */
static NW_IN_CALLER const struct known_call *identify_call(struct group *group, struct nw_args args,
                                                           uint64_t now)
{
    const struct known_call *call = group->expected;
    if (NW_RARELY(now != group->logged_ns || !is_same_call(&args, &call->args)))
        return log_call(group, args, nw_call_hash(&args), nw_idle_flag(&args, group->entry->rank),
                        now);
    group->expected = call->next;
    return call;
}

NW_HOT_APART void nw_mpi_collective_begin(nw_mpi_word comm, struct nw_args args)
{
    struct group *group = find_group(comm);
    if (NW_RARELY(!group))
        return;
    uint64_t now = NW_LOAD(nw_self->heartbeat_ns);
    begin_call(group->entry, identify_call(group, args, now), now);
    hold(group->entry, &group->entry->waits[NW_WAIT_HOST]);
    own.last_group = group;
}

NW_IN_CALLER void nw_mpi_short_path_end(struct nw_comm *entry)
{
    end_wait(entry, &entry->waits[NW_WAIT_HOST]);
}

static void unwind_short_path(void)
{
    if (own.last_group)
        nw_mpi_short_path_end(own.last_group->entry);
}

NW_IN_CALLER struct nw_comm *nw_mpi_short_path_begin(nw_mpi_word comm, struct nw_args args)
{
    struct group *group = own.last_group;
    if (NW_RARELY(!group || NW_LOAD(group->handle) != (comm & mpi.handle_mask)))
        return NULL;
    uint64_t now = NW_LOAD(nw_self->heartbeat_ns);
    struct nw_comm *entry = group->entry;
    begin_call(entry, identify_call(group, args, now), now);
    nw_when_unwound = unwind_short_path;
    return entry;
}

void nw_mpi_finalize_begin(void)
{
    nw_mpi_collective_begin(mpi.world, nw_unknown_args(NW_ID_MPI_Finalize));
}

void nw_mpi_finalize_end(void)
{
    nw_mpi_end();
    for (uint32_t i = 0; i < NW_LOAD(mpi.count); i++)
        end_group(&mpi.groups[i]);
}

static void begin_transfer(struct group *group, uint16_t call, int peer, bool sends)
{
    if (!nw_is_working_thread())
        return;
    struct nw_subject subject = {nw_unknown_args(call), 0, NW_DEADLINE_P2P};
    subject.args.peer = peer < 0 ? -1 : peer;
    nw_wait_open(&group->entry->peer_wait, &subject, sends ? 0 : NW_WAIT_MAY_IDLE,
                 NW_LOAD(nw_self->heartbeat_ns));
    hold(group->entry, &group->entry->peer_wait);
}

NW_HOT_APART void nw_mpi_transfer_begin(nw_mpi_word comm, uint16_t call, int peer, bool sends)
{
    struct group *group = find_group(comm);
    if (group)
        begin_transfer(group, call, peer, sends);
}

static struct posted *place_of(nw_mpi_word request)
{
    return &posted[request * NW_DIGEST_BASE >> (64 - POSTED_BITS)];
}

/* Threads that race for a place can only spoil the peer, which is a hint. */
NW_HOT_APART void nw_mpi_posted(nw_mpi_word comm, const void *request, int peer, bool sends)
{
    if (!NW_LOAD(mpi.count) || !request)
        return;
    nw_mpi_word handle = handle_at(request, 0);
    *place_of(handle) = (struct posted){handle, find_group(comm), peer, sends};
}

/* Requests that the shim did not see made may be for files, so alone they make no wait. */
NW_HOT_APART void nw_mpi_wait_begin(uint16_t call, int count, const void *requests)
{
    struct posted all = {0};
    bool has_others = false;
    for (int i = 0; NW_LOAD(mpi.count) && requests && i < count; i++) {
        struct posted *place = place_of(handle_at(requests, i));
        struct posted each = *place;
        if (each.request != handle_at(requests, i) || !each.group) {
            has_others = true;
            continue;
        }
        if (call != NW_ID_MPI_Waitany)
            place->request = 0;
        if (!all.group)
            all = each;
        has_others |= each.group != all.group || each.peer != all.peer;
        all.sends |= each.sends;
        all.group = each.group == all.group ? all.group : mpi.groups;
    }
    if (all.group && NW_LOAD(all.group->handle))
        begin_transfer(all.group, call, has_others ? -1 : all.peer, all.sends);
}

NW_HOT_APART void nw_mpi_polls(void)
{
    if (NW_LOAD(mpi.count))
        nw_note_poll();
}

/* The first rank's place in the parent tells apart those that one call makes. */
static int first_rank_in(nw_mpi_word comm, nw_mpi_word parent)
{
    nw_mpi_word groups[2] = {0};
    int first = 0;
    mpi.comm_group(comm, &groups[0]);
    mpi.comm_group(parent, &groups[1]);
    mpi.translate(groups[0], 1, &(int){0}, groups[1], &first);
    mpi.group_free(&groups[0]);
    mpi.group_free(&groups[1]);
    return first;
}

void nw_mpi_comm_made(nw_mpi_word parent, uint16_t call, const void *comm)
{
    const struct group *from = find_group(parent);
    if (!from || handle_at(comm, 0) == mpi.null)
        return;
    int saved_errno = errno;
    int rank = 0, size = 0;
    nw_mpi_word handle = handle_at(comm, 0);
    mpi.comm_rank(handle, &rank);
    mpi.comm_size(handle, &size);
    uint64_t key = nw_mix(nw_mix(from->entry->key, from->entry->collective_sequence.issued),
                          (uint32_t)first_rank_in(handle, parent));
    struct nw_live_comm *live =
        size > 1 ? nw_host_group_add(NW_COMM_MPI, call, key, rank, size) : NULL;
    if (live)
        watch_group(live, handle);
    errno = saved_errno;
}

void nw_mpi_comm_ends(const void *comm)
{
    if (NW_LOAD(mpi.count) && comm)
        end_group(find_group(handle_at(comm, 0)));
}
