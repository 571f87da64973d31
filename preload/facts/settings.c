/* The job's settings, from its environment and from the files that NCCL reads. */
#include "facts/facts.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "record/recorder.h"

/* Only these values enter a trace, since others may hold secrets. */
static const char *const allowed[] = {
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NCCLWATCH_SUPERVISOR",
    "MASTER_ADDR",
    "MASTER_PORT",
    "SLURM_PROCID",
    "SLURM_NTASKS",
    "SLURM_NNODES",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "CUDA_VISIBLE_DEVICES",
    "GLOO_SOCKET_IFNAME",
    "VLLM_HOST_IP",
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_COLLNET_ENABLE",
    "NCCL_COMM_BLOCKING",
    "NCCL_CROSS_NIC",
    "NCCL_CUMEM_ENABLE",
    "NCCL_CUMEM_HOST_ENABLE",
    "NCCL_HOSTID",
    "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_HCA",
    "NCCL_NET",
    "NCCL_NET_PLUGIN",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_NET_CHUNKSIZE",
    "NCCL_PROTO",
    "NCCL_RUNTIME_CONNECT",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_FAMILY",
    "NCCL_SOCKET_IFNAME",
    "NCCL_TUNER_PLUGIN",
};

struct reading {
    const char *path;
    bool is_set[NW_COUNT(allowed)];
};

/* A stray carriage return or tab is often the whole fault, so it must show. */
static void record(const char *source, const char *name, const char *value)
{
    char key[64];
    char shown[256] = "";
    for (; *value; value++)
        nw_append(shown, sizeof shown,
                  *value == '\r'   ? "\\r"
                  : *value == '\t' ? "\\t"
                                   : "%c",
                  *value);
    snprintf(key, sizeof key, "%s.%s", source, name);
    nw_record_fact(key, shown);
}

/* NCCL takes NAME=VALUE to the letter, and the first value that it meets. A line that only looks
 * like a setting, with `export`, spaces or a byte order mark, is recorded as ignored. */
static bool read_line(char *line, void *data)
{
    struct reading *reading = data;
    const char *name = strstr(line, "NCCL_");
    const char *comment = strchr(line, '#');
    if (!name || (comment && comment < name))
        return true;
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    for (size_t i = 0; i < NW_COUNT(allowed); i++) {
        if (strlen(allowed[i]) != length || strncmp(allowed[i], name, length) != 0 ||
            reading->is_set[i])
            continue;
        reading->is_set[i] = name == line && name[length] == '=';
        if (reading->is_set[i])
            record("conf", allowed[i], name + length + 1);
        record(reading->is_set[i] ? "conf-file" : "conf-ignored", allowed[i], reading->path);
    }
    return true;
}

void nw_record_settings(void)
{
    for (size_t i = 0; i < NW_COUNT(allowed); i++)
        if (nw_environment(allowed[i]))
            record("env", allowed[i], nw_environment(allowed[i]));

    char own[PATH_MAX];
    const char *named = nw_environment("NCCL_CONF_FILE");
    const char *home = nw_environment("HOME");
    snprintf(own, sizeof own, "%s/.nccl.conf", home ? home : "");
    struct reading reading = {.path = named && named[0] ? named : own};
    nw_each_line(reading.path, read_line, &reading);
    reading.path = "/etc/nccl.conf";
    nw_each_line(reading.path, read_line, &reading);
}
