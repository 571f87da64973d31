/* What NVML said about a process's GPUs, or about all those of its host. */
#ifndef MODEL_GPU_HEALTH_H
#define MODEL_GPU_HEALTH_H

#include "introspect/gpu_health.h"
#include "model/process.h"

/* The facts about a host's GPUs begin with this, and those about a process's own with "gpu". */
#define HOST_GPU "host-gpu"

struct gpu_symptom {
    enum nw_gpu_symptom kind;
    uint64_t value;
    unsigned gpu;     /* its number in CUDA if `is_own`, and else in nvidia-smi */
    bool is_own;      /* else the process may not have used that GPU */
    uint64_t time_ns; /* when it was first seen; 0 if it was there at the first look */
    const struct process *process;
};

bool names_a_gpu_symptom(const char *key);
void add_gpu_symptoms(GArray *symptoms, const struct process *process, bool of_own_gpus);

/* Whether a job can't go on with it. */
bool is_gpu_fault(const struct gpu_symptom *symptom);

/* Whether the process's GPU still finished NCCL calls afterwards. */
bool was_survived(const struct gpu_symptom *symptom);

#endif
