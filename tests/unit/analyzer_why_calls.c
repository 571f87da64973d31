/* Why ranks made different calls, as their sites and the script's source tell it. */
#include "scripts.h"

static const struct nw_args barrier = {.call = NW_ID_barrier};
static const struct nw_args small = {1, .call = NW_ID_ncclAllReduce};

/* Rank 0 is still at the loop's line 4, and rank 1 at the barrier on line 6. */
static struct scripted_job left_loop(const char *header, const char *condition, const char *jump,
                                     const char *last)
{
    struct scripted_job job =
        scripted_job(2, GROUP_GLOO, "%s\n  if %s:\n    %s\n  step()\n  pass\nbarrier()\n%s\n",
                     header, condition, jump, last);
    all_complete(&job, 5, all_reduce, "<module>:4");
    hang_at(&job, 0, all_reduce, "<module>:4");
    hang_at(&job, 1, barrier, "<module>:6");
    return job;
}

TEST(a_jump_in_a_loop_over_data_may_not_be_the_reason)
{
    struct scripted_job job = left_loop("for batch in loader:", "is_bad(batch)", "continue", "");
    assert_tells(&job, "call-mismatch: rank 1 [likely]", "or had less data");
    job = left_loop("for i in range(len(shard)):", "is_done", "break",
                    "def other(): DistributedSampler(d)");
    assert_tells(&job, "call-mismatch: rank 1 [likely]", "or had less data");
}

TEST(a_jump_is_the_reason_where_no_rank_has_less_data)
{
    struct scripted_job job =
        left_loop("for i in range(1, args.steps + 1):", "bad", "continue", "");
    assert_tells(&job, "call-mismatch: rank 1 [likely] skipped-call",
                 "skipped a step through the `continue` at train.py:3", "!less data");
    job = left_loop("for batch in load(DistributedSampler(data)):", "done", "break", "");
    assert_tells(&job, "call-mismatch: rank 1 [likely] skipped-call",
                 "stopped early through the `break` at train.py:3", "!less data");
}

TEST(a_jump_that_depends_on_the_rank_is_the_reason)
{
    struct scripted_job job = left_loop("for b in loader:", "args.local_rank and x", "break", "");
    assert_tells(&job, "call-mismatch: rank 1 [likely] skipped-call", "the `break` at train.py:3");
    job = left_loop("for b in loader:", "ranking > 3", "break", "");
    assert_tells(&job, "call-mismatch: rank 1 [likely]", "or had less data");
}

TEST(a_continue_after_the_calls_of_a_step_skips_none)
{
    struct scripted_job job = scripted_job(
        2, GROUP_GLOO, "for b in loader:\n  step()\n  if rank: continue\n  print(b)\nbarrier()\n");
    all_complete(&job, 5, all_reduce, "<module>:2");
    hang_at(&job, 0, all_reduce, "<module>:2");
    hang_at(&job, 1, barrier, "<module>:5");
    assert_tells(&job, "call-mismatch: rank 1 [likely] out-of-data", "ran out of data");
}

/* Rank 0 is in the barrier of save(), and rank 1 in the next epoch. */
static struct scripted_job saving(const char *guard, const char *condition)
{
    struct scripted_job job = scripted_job(2, GROUP_GLOO,
                                           "def save():\n  %s\n  barrier()\n"
                                           "for epoch in epochs:\n"
                                           "  for b in loader:\n    step()\n"
                                           "  %s\n    save()\n",
                                           guard, condition);
    all_complete(&job, 5, all_reduce, "<module>:6");
    hang_at(&job, 0, barrier, "<module>:8 save:3");
    hang_at(&job, 1, all_reduce, "<module>:6");
    return job;
}

/* Rank 1 has gone on to the next step's first call, while the others are in mid-step. */
static struct scripted_job out_of_step(const char *platform)
{
    struct scripted_job job = scripted_job(3, GROUP_GLOO, "while True:\n  embed()\n  layer()\n");
    for (int step = 0; step < 4; step++) {
        all_complete(&job, 1, small, "<module>:2");
        all_complete(&job, 1, all_reduce, "<module>:3");
    }
    all_complete(&job, 1, small, "<module>:2");
    hang_at(&job, 0, all_reduce, "<module>:3");
    hang_at(&job, 1, small, "<module>:2");
    hang_at(&job, 2, all_reduce, "<module>:3");
    add_fact(job.job.ranks[0], "platforms", platform);
    return job;
}

TEST(a_servers_worker_that_skips_calls_has_met_an_exception)
{
    struct scripted_job job = out_of_step("slurm");
    assert_tells(&job, "call-mismatch: rank 1 [likely] skipped-call", "!after an exception");
    job = out_of_step("vllm");
    assert_tells(&job, "call-mismatch: rank 1 [likely]", "after an exception", "!bad batch");
}

TEST(an_early_return_of_the_others_makes_an_extra_call)
{
    struct scripted_job job = saving("if rank != 0: return", "with timer:");
    assert_tells(&job, "call-mismatch: rank 0 [likely] extra-call", "the `return` at train.py:2");
    job = saving("if rank != 0: return", "if epoch % 5 == 0:");
    assert_tells(&job, "call-mismatch: rank 0 [likely] extra-call", "the `return` at train.py:2",
                 "!train.py:7");
}

TEST(only_the_barrier_is_to_leave_a_function_of_rank_0)
{
    struct scripted_job job = saving("write()", "if rank == 0:");
    assert_tells(&job, "call-mismatch: rank 0 [likely] extra-call",
                 "Take the barrier at train.py:3 out of save");
}

TEST(a_call_from_a_helper_thread_is_not_past_the_loop)
{
    struct scripted_job job =
        scripted_job(2, GROUP_GLOO, "def log():\n  all_reduce()\nfor b in loader:\n  step()\n");
    all_complete(&job, 5, all_reduce, "<module>:4");
    hang_at(&job, 0, small, "threading.py/_bootstrap:1002 log:2");
    stand_at(&job, 0, "<module>:4", (struct stack){.block = NW_BLOCK_LOCK});
    hang_at(&job, 1, barrier, "<module>:4");
    assert_tells(&job, "call-mismatch: rank 0 [likely] extra-call", "from a helper thread");
}

TEST(a_rank_that_got_past_a_broadcast_still_sides_with_its_root)
{
    const struct nw_args broadcast = {8, .call = NW_ID_broadcast};
    struct scripted_job job = scripted_job(
        3, GROUP_GLOO, "def load():\n  if cached: return\n  broadcast()\nload()\nbarrier()\n");
    hang_at(&job, 0, broadcast, "<module>:4 load:3");
    hang_at(&job, 1, barrier, "<module>:5");
    log_call(&job, 2, broadcast, "<module>:4 load:3");
    complete_call(last_member(job.job.ranks[2]), broadcast);
    hang_at(&job, 2, barrier, "<module>:5");
    assert_tells(&job, "call-mismatch: rank 1 [likely] skipped-call", "the `return` at train.py:2");
}

TEST(a_call_by_just_a_subgroup_may_lack_its_group)
{
    struct scripted_job job =
        scripted_job(3, GROUP_GLOO, "if rank < 2:\n  all_reduce()\nbarrier()\n");
    hang_at(&job, 2, barrier, "<module>:3");
    for (int rank = 0; rank < 2; rank++) {
        hang_at(&job, rank, all_reduce, "<module>:2");
        join_group(job.job.ranks[rank], 2, rank, 2)->kind = GROUP_GLOO;
    }
    assert_tells(&job, "call-mismatch: rank 2 [likely] skipped-call", "only for ranks 0,1");
}

TEST(a_script_that_has_ended_has_left_its_loop)
{
    struct scripted_job job =
        scripted_job(2, GROUP_NCCL, "for i in range(9):\n  step()\n  if done: sys.exit(0)\n");
    all_complete(&job, 5, all_reduce, "<module>:2");
    hang_at(&job, 0, all_reduce, "<module>:2");
    stand_at(&job, 1, "threading.py/_shutdown:1590", (struct stack){.block = NW_BLOCK_LOCK});
    assert_tells(&job, "rank-absent: rank 1 [proved] skipped-call", "the `sys.exit` at train.py:3");
}

TEST(stacks_place_the_calls_of_mpi)
{
    struct scripted_job job = scripted_job(
        3, GROUP_MPI,
        "for i in range(9):\n  if bad: continue\n  comm.Allreduce()\ncomm.Barrier()\n");
    const struct nw_args sum = {4, .call = NW_ID_MPI_Allreduce};
    all_complete(&job, 5, sum, "");
    hang_at(&job, 0, sum, "<module>:3");
    hang_at(&job, 1, (struct nw_args){.call = NW_ID_MPI_Barrier}, "<module>:4");
    hang_at(&job, 2, sum, "<module>:3");
    assert_tells(&job, "call-mismatch: rank 1 [proved] skipped-call",
                 "the `continue` at train.py:2", "!PyTorch");
}

TEST(a_rank_that_finalizes_mpi_at_exit_may_have_failed)
{
    struct scripted_job job = scripted_job(3, GROUP_MPI, "for b in data:\n  comm.Allreduce()\n");
    static const struct frame exiting = {.function = "Py_FinalizeEx"};
    static const struct stack stack = {&exiting, .name = "python", .flags = NW_THREAD_MAIN};
    const struct nw_args sum = {4, .call = NW_ID_MPI_Allreduce};
    all_complete(&job, 5, sum, "");
    hang_at(&job, 0, sum, "<module>:2");
    hang_at(&job, 1, (struct nw_args){.call = NW_ID_MPI_Finalize}, "");
    stand_at(&job, 1, "", (struct stack){0})->stack = &stack;
    hang_at(&job, 2, sum, "<module>:2");
    assert_tells(&job, "call-mismatch: rank 1 [proved]", "`python -m mpi4py SCRIPT`", "!data");
}

static struct scripted_job receiving(const char *line)
{
    struct scripted_job job = scripted_job(
        2, GROUP_GLOO, "def work():\n  for b in data:\n    recv()\n%s\nbarrier()\n", line);
    struct nw_args call = nw_unknown_args(NW_ID_dist_recv);
    call.peer = 0;
    hang_at(&job, 0, barrier, "<module>:5");
    *claim_wait(last_member(job.job.ranks[1]), WAIT_FOR_PEER) = overdue_wait(call);
    stand_at(&job, 1, "<module>:4 work:3", (struct stack){.block = NW_BLOCK_LOCK});
    return job;
}

TEST(a_rank_with_another_role_has_not_left_the_workers_loop)
{
    struct scripted_job job = receiving("work()");
    assert_tells(&job, "deadlock: rank 0 [likely] out-of-data", "ran out of data");
    job = receiving("work() if rank else lead()");
    assert_tells(&job, "deadlock: ranks 0,1 [likely]", "without sending what its peer waits for");
}

/* As `inspect` sees a rank: by its stack alone. */
static void see_waiting(struct scripted_job *job, int rank, const char *call, const char *place)
{
    struct process *process = job->job.ranks[rank];
    struct wait wait = overdue_wait((struct nw_args){0});
    wait.seen_in = IN_COLLECTIVE;
    wait.function = call;
    stand_at(job, rank, place, (struct stack){.block = NW_BLOCK_LOCK});
    add_endpoint(process, MAKE(struct endpoint, .kind = NW_ENDPOINT_WAITER, .caller = NW_FROM_GLOO,
                               .name = call, .wait = wait));
}

static struct scripted_job seen_after_loop(const char *block)
{
    struct scripted_job job = scripted_job(
        2, GROUP_GLOO, "try:\n  for b in loader:\n    step()\n%s\n  barrier()\n", block);
    see_waiting(&job, 0, "barrier", "<module>:5");
    see_waiting(&job, 1, "all_reduce", "<module>:3");
    return job;
}

TEST(stacks_alone_show_who_left_a_loop_or_is_in_a_handler)
{
    struct scripted_job job = seen_after_loop("finally:");
    assert_tells(&job, "call-mismatch: rank 0 [possible]", "the `finally` at train.py:4");
    job = seen_after_loop("with timer:");
    assert_tells(&job, "call-mismatch: rank 0 [possible]", "left the loop at train.py:2");
    job = seen_after_loop("if rank == 0:");
    assert_tells(&job, "call-mismatch: no rank [likely]", "in different calls");
}

RUN_TESTS(cmocka_unit_test(a_jump_in_a_loop_over_data_may_not_be_the_reason),
          cmocka_unit_test(a_jump_is_the_reason_where_no_rank_has_less_data),
          cmocka_unit_test(a_jump_that_depends_on_the_rank_is_the_reason),
          cmocka_unit_test(a_continue_after_the_calls_of_a_step_skips_none),
          cmocka_unit_test(a_servers_worker_that_skips_calls_has_met_an_exception),
          cmocka_unit_test(an_early_return_of_the_others_makes_an_extra_call),
          cmocka_unit_test(only_the_barrier_is_to_leave_a_function_of_rank_0),
          cmocka_unit_test(a_call_from_a_helper_thread_is_not_past_the_loop),
          cmocka_unit_test(a_rank_that_got_past_a_broadcast_still_sides_with_its_root),
          cmocka_unit_test(a_call_by_just_a_subgroup_may_lack_its_group),
          cmocka_unit_test(a_script_that_has_ended_has_left_its_loop),
          cmocka_unit_test(stacks_place_the_calls_of_mpi),
          cmocka_unit_test(a_rank_that_finalizes_mpi_at_exit_may_have_failed),
          cmocka_unit_test(a_rank_with_another_role_has_not_left_the_workers_loop),
          cmocka_unit_test(stacks_alone_show_who_left_a_loop_or_is_in_a_handler))
