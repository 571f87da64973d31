#include "model/gpu_health.h"

/* For "gpu.0.xid" and its like. */
static bool parse_key(const char *key, struct gpu_symptom *symptom)
{
    char *end;
    if (!has_prefix(key, symptom->is_own ? "gpu." : HOST_GPU "."))
        return false;
    guint64 gpu = g_ascii_strtoull(strchr(key, '.') + 1, &end, 10);
    symptom->gpu = (unsigned)gpu;
    for (symptom->kind = 0; symptom->kind < NW_GPU_SYMPTOM_COUNT; symptom->kind++)
        if (*end == '.' && strcmp(end + 1, nw_gpu_symptom_name(symptom->kind)) == 0)
            return gpu < NW_MOST_GPUS;
    return false;
}

bool names_a_gpu_symptom(const char *key)
{
    return parse_key(key, &MAKE(struct gpu_symptom, .is_own = true)) ||
           parse_key(key, &MAKE(struct gpu_symptom, .is_own = false));
}

/* A value is "79 TIME". The last fact of each key counts. */
void add_gpu_symptoms(GArray *symptoms, const struct process *process, bool of_own_gpus)
{
    uint64_t seen[NW_GPU_SYMPTOM_COUNT] = {0};
    for (guint i = process->facts->len; i >= 2; i -= 2) {
        struct gpu_symptom symptom = {.is_own = of_own_gpus, .process = process};
        char *rest;
        if (!parse_key(process->facts->pdata[i - 2], &symptom) ||
            seen[symptom.kind] >> symptom.gpu & 1)
            continue;
        seen[symptom.kind] |= UINT64_C(1) << symptom.gpu;
        symptom.value = g_ascii_strtoull(process->facts->pdata[i - 1], &rest, 10);
        uint64_t time_ns = g_ascii_strtoull(rest, NULL, 10);
        symptom.time_ns = time_ns < INT64_MAX / 4 ? time_ns : 0;
        if (symptom.value)
            g_array_append_val(symptoms, symptom);
    }
}

/* A count of ECC errors that has no time runs from the driver's start, and may be another job's. */
bool is_gpu_fault(const struct gpu_symptom *symptom)
{
    if (symptom->kind == NW_GPU_RECOVERY)
        return symptom->value == NW_NVML_RESET_GPU || symptom->value == NW_NVML_REBOOT_HOST;
    return symptom->kind == NW_GPU_ECC ? symptom->time_ns != 0 : symptom->kind <= NW_GPU_FABRIC;
}

bool was_survived(const struct gpu_symptom *symptom)
{
    if (symptom->kind == NW_GPU_LOST)
        return false;
    if (!symptom->is_own)
        return symptom->kind == NW_GPU_FABRIC && symptom->process->started_up_ns;
    /* A launch that was under way may still end, and the next one start. */
    uint64_t after_ns = symptom->time_ns ? symptom->time_ns + NW_SECOND : 0;
    EACH (struct member, member, symptom->process->members)
        if (member->launches_completed && member->progress_ns > after_ns &&
            member->device == (int)symptom->gpu)
            return true;
    return false;
}
