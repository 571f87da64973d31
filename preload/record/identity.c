#include "record/identity.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/settings.h"
#include "base/system.h"
#include "ncclwatch/version.h"
#include "record/recorder.h"

/* Only these variables' values enter a trace, since others may hold secrets. */
static const char *const allowed_variables[] = {
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "SLURM_PROCID",
    "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "CUDA_VISIBLE_DEVICES",
    "NCCL_COMM_BLOCKING",
    "NCCL_HOSTID",
    "NCCL_IB_DISABLE",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_IFNAME",
};

/* The link reads "net:[4026531840]". */
static uint64_t namespace_number(const char *link)
{
    char target[64] = "";
    syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof target - 1);
    const char *digits = target + strcspn(target, "0123456789");
    return nw_parse_digits(&digits);
}

static uint64_t start_ticks(void)
{
    char stat[1024];
    nw_read_file("/proc/self/stat", stat, sizeof stat);
    const char *field = strrchr(stat, ')'); /* the name before it may hold spaces */
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    if (!field)
        return 0;
    field++;
    return nw_parse_digits(&field);
}

void nw_identify_process(struct nw_process *process)
{
    struct utsname system = {0};
    uname(&system);
    nw_copy_text(process->host, sizeof process->host, system.nodename);
    nw_read_file("/proc/sys/kernel/random/boot_id", process->boot_id, sizeof process->boot_id);
    process->boot_id[strcspn(process->boot_id, "\n")] = '\0';
    process->pid = (uint32_t)getpid();
    process->parent_pid = (uint32_t)getppid();
    process->pid_namespace = namespace_number("/proc/self/ns/pid");
    process->net_namespace = namespace_number("/proc/self/ns/net");
    process->start_ticks = start_ticks();
    process->opened_ns = process->heartbeat_ns = nw_now();
    process->wall_offset_ns = (int64_t)(nw_clock(CLOCK_REALTIME) - process->opened_ns);
    memcpy(process->deadlines_ns, nw_settings.deadlines_ns, sizeof nw_settings.deadlines_ns);
}

void nw_record_process_facts(void)
{
    char program[PATH_MAX] = "";
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1);
    nw_record_fact("shim.version", NW_VERSION);
    nw_record_fact("program", program);
    if (nw_settings.run[0])
        nw_record_fact("run", nw_settings.run);
    for (size_t i = 0; i < NW_COUNT(allowed_variables); i++) {
        const char *value = nw_environment(allowed_variables[i]);
        char key[64];
        snprintf(key, sizeof key, "env.%s", allowed_variables[i]);
        if (value)
            nw_record_fact(key, value);
    }
}
