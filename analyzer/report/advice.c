#include "report/advice.h"
#include "graph/activity.h"
#include "graph/servers.h"
#include "model/attempt.h"
#include "model/hosts.h"
#include "model/launch.h"
#include "report/phrases.h"
#include "report/settings.h"

#define GIB (UINT64_C(1) << 30)
#define ENOUGH_FILES 65536
#define UNLIMITED G_MAXUINT64

void advise_on_copied_variables(struct finding *finding, const struct process *process)
{
    if (runs_under(process, "ray") && runs_under(process, "vllm"))
        say(finding->fix, "vLLM copies its own NCCL_ variables to Ray's workers, so unset that one "
                          "in the shell that starts vLLM.");
}

void advise_interface(struct finding *finding, const struct process *process,
                      enum nw_calling_library caller, const char *interface)
{
    const char *file = process_fact(process, "conf-file.NCCL_SOCKET_IFNAME");
    const char *ignored = process_fact(process, "conf-ignored.NCCL_SOCKET_IFNAME");
    const char *variable = caller == NW_FROM_GLOO ? "GLOO_SOCKET_IFNAME" : "NCCL_SOCKET_IFNAME";
    if (is_set_by_program(process, variable) && !file_that_sets(process, variable))
        say(finding->fix, "The program sets %s itself, so change it there: `%s=%s` suits %s.",
            variable, variable, interface, process->host);
    else
        say(finding->fix, "Set `%s=%s` on %s, and likewise on each host%s.", variable, interface,
            process->host, runs_under(process, "ray") ? ", before `ray start`" : "");
    if (caller == NW_FROM_NCCL)
        advise_on_copied_variables(finding, process);
    if (caller == NW_FROM_NCCL && file)
        say(finding->fix, "%s sets it too, and the environment overrides that.", file);
    else if (caller == NW_FROM_NCCL && ignored)
        say(finding->fix,
            "NCCL ignores its line in %s: it takes only NAME=VALUE, with no `export`, "
            "spaces or byte order mark.",
            ignored);
}

void advise_shm_size(struct finding *finding, const struct process *process, uint64_t wanted)
{
    uint64_t gib = 1;
    while (gib < 4096 && gib * GIB / 2 < wanted)
        gib *= 2;
    bool kubernetes = process_uses(process, "kubernetes");
    bool docker = process_uses(process, "docker") && !kubernetes;
    if (!docker)
        say(finding->fix,
            kubernetes
                ? "Mount an emptyDir at /dev/shm, with `medium: Memory` and `sizeLimit: %" PRIu64
                  "Gi`."
                : "Enlarge it: `mount -o remount,size=%" PRIu64 "g /dev/shm`",
            gib);
    if (!kubernetes)
        say(finding->fix, "%s with `--shm-size=%" PRIu64 "g` or `--ipc=host`.",
            docker ? "Start the container" : "In Docker, start it", gib);
}

void advise_on_leftovers(struct finding *finding)
{
    say(finding->fix, "See what is there with `ls -lt /dev/shm`, and remove the files of jobs that "
                      "have ended. `fuser -v /dev/shm/*` shows which are in use.");
}

void advise_writable_shm(struct finding *finding)
{
    say(finding->fix, "Mount a writable tmpfs there: `mount -o remount,rw /dev/shm` and `chmod "
                      "1777 /dev/shm`");
}

static guint64 read_limit(const struct process *process, const char *kind, const char *name)
{
    const char *text = process_fact(process, words("%s.%s", kind, name).text);
    return text && g_ascii_isdigit(text[0]) ? g_ascii_strtoull(text, NULL, 10) : UNLIMITED;
}

static struct nw_words name_limit(guint64 amount, guint64 unit, const char *unlimited)
{
    return amount == UNLIMITED ? words("%s", unlimited) : words("%" PRIu64, amount / unit);
}

void advise_limit(struct finding *finding, const struct process *process, enum limit limit)
{
    static const struct {
        const char *name;
        char option;
        unsigned unit; /* of the shell's and of limits.conf */
    } limits[] = {[LIMIT_FILES] = {"nofile", 'n', 1},
                  [LIMIT_THREADS] = {"nproc", 'u', 1},
                  [LIMIT_LOCKED_MEMORY] = {"memlock", 'l', 1024}};
    const char *name = limits[limit].name;
    const char *seen = process_fact(process, words("limit.%s", name).text);
    guint64 soft = read_limit(process, "limit", name);
    guint64 hard = read_limit(process, "hard-limit", name);
    guint64 wanted = limit != LIMIT_FILES ? UNLIMITED
                     : soft == UNLIMITED  ? ENOUGH_FILES
                                          : MAX(ENOUGH_FILES, 2 * soft);
    bool is_at_hard_limit = hard != UNLIMITED && hard <= soft;
    if (seen)
        say(finding->evidence, "Inside that process, the %s limit was %s%s", name, seen,
            is_at_hard_limit ? ", which is also its hard limit" : "");
    if (process_uses(process, "docker") && (is_at_hard_limit || limit != LIMIT_FILES))
        say(finding->fix, "Start the container with `--ulimit %s=%s`.", name,
            name_limit(wanted, 1, "-1").text);
    if (is_at_hard_limit)
        say(finding->fix,
            "Only root can raise a hard limit: put `* - %s %s` in /etc/security/limits.conf, or "
            "raise it for the service that starts the job.",
            name, name_limit(wanted, limits[limit].unit, "unlimited").text);
    say(finding->fix, "%s `ulimit -%c %s` in the shell that starts the ranks%s.",
        is_at_hard_limit ? "After that, run" : "Run", limits[limit].option,
        name_limit(is_at_hard_limit ? wanted : MIN(wanted, hard), limits[limit].unit, "unlimited")
            .text,
        process_uses(process, "slurm") ? ", and pass it on with `srun --propagate`"
        : runs_under(process, "ray")   ? ", before `ray start`"
                                       : "");
}

bool is_older_release(unsigned version, unsigned other)
{
    return version && version / 100 < other / 100;
}

void advise_newer_nccl(struct finding *finding, unsigned version)
{
    say(finding->fix, "Have it load NCCL %s or newer.", name_version(version).text);
    advise_on_nccl_packages(finding);
}

void advise_on_nccl_packages(struct finding *finding)
{
    say(finding->fix,
        "With pip, two nvidia-nccl packages overwrite each other: see `pip list | grep "
        "nccl`, uninstall all, and reinstall the one that the framework needs.");
}

bool advise_on_own_all_reduce(struct finding *finding, const struct job *job)
{
    bool is_vllm = job_runs(job, "vllm") && !job_runs(job, "sglang");
    if (!is_vllm && !job_runs(job, "sglang"))
        return false;
    say(finding->fix,
        "%s's own all-reduce ignores NCCL_P2P_DISABLE. To put it through NCCL, rerun with "
        "`--disable-custom-all-reduce`%s.",
        is_vllm ? "vLLM" : "SGLang",
        is_vllm ? ", `--compilation-config '{\"pass_config\":{\"fuse_allreduce_rms\":false}}'`, "
                  "`VLLM_ALLREDUCE_USE_SYMM_MEM=0` and `VLLM_ALLREDUCE_USE_FLASHINFER=0`"
                : ", and in 1.0 also `--enforce-disable-flashinfer-allreduce-fusion`");
    return true;
}

void advise_without_graphs(struct finding *finding, const struct job *job)
{
    say(finding->fix,
        "Rerun without CUDA graphs%s. The report will then name the rank or the call.",
        job_runs(job, "sglang") ? ": " SGLANG_WITHOUT_GRAPHS : " (vLLM: `--enforce-eager`)");
}

void advise_on_unstarted_ranks(struct finding *finding, const struct process *present)
{
    const struct job *job = present->job;
    if (process_uses(present, "kubernetes"))
        say(finding->fix, "See whether a pod is pending or has failed with `kubectl get pods -o "
                          "wide`, and why with `kubectl describe pod NAME`.");
    else if (process_uses(present, "slurm"))
        say(finding->fix, "See how many tasks Slurm started, and how they ended, with `sacct -j "
                          "JOB -o JobID,NTasks,NodeList,State,ExitCode`.");
    else if (job->processes->len == 1 && !present->parent && present->launcher_rank <= 0 &&
             !runs_under(present, "ray") && !runs_under(present, "torchrun"))
        say(finding->fix,
            "A world size starts no processes. If this was the only one, start them all: on one "
            "host, `torchrun --nproc-per-node=%d SCRIPT`.",
            job->ranks_expected);
    else
        say(finding->fix,
            "Check that every rank was started, with `pgrep -af SCRIPT` on each host.");
    say(finding->fix, "If one failed early, add its log: `ncclwatch report TRACES LOG`.");
}

void advise_on_log(struct finding *finding, const struct process *process, int64_t since,
                   int64_t time)
{
    /* By its own host's clock, as its log has it. */
    uint64_t own =
        (uint64_t)since - (uint64_t)job_time(process, 0) + (uint64_t)process->wall_offset_ns;
    enum clock_kind clock = process->attempt ? process->attempt->clock : TIMES_IN_UTC;
    struct nw_words when =
        clock == TIMES_MADE_UP
            ? words("the time of the stall")
            : name_time((int64_t)own, clock == TIMES_IN_UTC ? "%T UTC on %F" : "%T");
    if (awaits_next_step(process, time) || awaits_input(process, time))
        say(finding->fix,
            "It went back to its queue in mid-step, as after an exception that was caught. "
            "Read its log at %s for that.",
            when.text);
    else if (finding->fix->len)
        say(finding->fix, "Read its log around %s too, for an error that it caught.", when.text);
    else
        say(finding->fix,
            "Read its log around %s for an error or an early return, and look for a branch "
            "that only this rank takes.",
            when.text);
}
