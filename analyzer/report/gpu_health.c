#include "report/gpu_health.h"

#include "model/prefetch.h"
#include "report/phrases.h"
#include "report/why.h"

#define SYMPTOMS_SAID 2
#define POLLING_DELAY ((int64_t)NW_SECOND)
/* The driver reports some faults only when a timeout of its own has passed. */
#define DRIVERS_DELAY (60 * (int64_t)NW_SECOND)

static const char *explain_xid(uint64_t xid)
{
    switch (xid) {
    case 48:
    case 95:
    case 140:
        return ", an uncorrected memory error";
    case 94:
        return ", a contained error";
    case 64:
        return ", a failure to remap bad memory";
    case 74:
    case 149:
        return ", an NVLink error";
    case 79:
        return ", a fall off the bus";
    case 62:
    case 119:
    case 120:
        return ", an error in its firmware";
    case 13:
    case 31:
    case 43:
        return ", which a faulty kernel usually causes";
    default:
        return "";
    }
}

static struct nw_words describe_recovery(uint64_t action)
{
    switch (action) {
    case NW_NVML_RESET_GPU:
        return words("needs a reset");
    case NW_NVML_REBOOT_HOST:
        return words("needs a reboot of its host");
    case NW_NVML_DRAIN_P2P:
        return words("needs its peer-to-peer traffic stopped");
    case NW_NVML_DRAIN_AND_RESET:
        return words("needs a reset once its work is done");
    default:
        return words("asks for recovery action %" PRIu64, action);
    }
}

struct nw_words describe_gpu_symptom(enum nw_gpu_symptom kind, uint64_t value)
{
    switch (kind) {
    case NW_GPU_LOST:
        return words("is lost to its driver");
    case NW_GPU_XID:
    case NW_GPU_OTHER_XID:
        return words("reported Xid %" PRIu64 "%s", value, explain_xid(value));
    case NW_GPU_ECC:
        return words("counted %" PRIu64 " uncorrected ECC %s", value,
                     value == 1 ? "error" : "errors");
    case NW_GPU_RECOVERY:
        return describe_recovery(value);
    case NW_GPU_FABRIC:
        return words("%s the NVLink fabric",
                     value == NW_NVML_FABRIC_COMPLETED ? "failed to join" : "has not joined");
    default:
        return words("gives NVML an unknown error");
    }
}

void advise_on_gpu_symptom(struct finding *finding, enum nw_gpu_symptom kind, uint64_t value,
                           const char *host)
{
    if (kind == NW_GPU_FABRIC)
        say(finding->fix,
            "On %s, check `systemctl status nvidia-fabricmanager` and the Fabric lines of "
            "`nvidia-smi -q`.",
            host);
    else if (kind == NW_GPU_LOST || (kind == NW_GPU_RECOVERY && value == NW_NVML_REBOOT_HOST))
        say(finding->fix, "On %s, keep the output of `nvidia-bug-report.sh`, and then reboot.",
            host);
    else
        say(finding->fix,
            "On %s, read `dmesg -T | grep Xid` and `nvidia-smi -q -d ECC`. Once the GPU is idle, "
            "`nvidia-smi -r` resets it.",
            host);
}

/* CUDA_VISIBLE_DEVICES changes a process's numbers, so its own GPUs go by their bus. */
static struct nw_words name_gpu(const struct gpu_symptom *symptom)
{
    const struct process *process = symptom->process;
    const char *bus = process_fact(process, words("gpu.%u.bus", symptom->gpu).text);
    return symptom->is_own && bus ? words("the GPU at %s on %s", bus, process->host)
                                  : words("GPU %u on %s", symptom->gpu, process->host);
}

static char *describe(const struct gpu_symptom *symptom)
{
    struct nw_words when =
        symptom->time_ns
            ? name_time(job_time(symptom->process, symptom->time_ns), " (seen at %T UTC)")
            : words("%s", "");
    return g_strdup_printf("NVML says that %s %s%s", name_gpu(symptom).text,
                           describe_gpu_symptom(symptom->kind, symptom->value).text, when.text);
}

/* A faulty GPU also stalls its peers' GPUs, and faults those that read its memory. */
static bool may_be_any_gpu(const struct finding *finding)
{
    return finding->cause == CAUSE_TRANSPORT_STALL || finding->cause == CAUSE_GPU_STALL ||
           finding->cause == CAUSE_GPU_ERROR || finding->cause == CAUSE_UNKNOWN ||
           (finding->cause == CAUSE_NCCL_ERROR && finding->confidence < PROVED);
}

/* It may hold its process in the driver, or end it. */
static bool may_be_the_culprits_gpu(const struct finding *finding)
{
    return finding->cause == CAUSE_GPU_BLOCKED || finding->cause == CAUSE_RANK_ABSENT ||
           finding->cause == CAUSE_RANK_EXITED || finding->cause == CAUSE_RANK_KILLED ||
           finding->cause == CAUSE_MISSING_AT_INIT || finding->cause == CAUSE_TEARDOWN_HANG;
}

static bool is_culprit(const struct finding *finding, const struct process *process)
{
    EACH_ENTRY (const struct culprit, culprit, finding->culprits)
        if (culprit->process == process)
            return true;
    return false;
}

/* Ending a job can itself give its peers' GPUs an Xid, though it can't make one vanish. */
static bool came_too_late(const struct gpu_symptom *symptom, const struct report *report)
{
    if (!symptom->time_ns)
        return false;
    int64_t seen = job_time(symptom->process, symptom->time_ns);
    return seen - DRIVERS_DELAY > report->failed_at ||
           (symptom->kind != NW_GPU_LOST && seen - POLLING_DELAY > report->graph->as_of);
}

static bool explains(const struct gpu_symptom *symptom, const struct finding *finding,
                     const struct report *report)
{
    if (!is_gpu_fault(symptom) || was_survived(symptom) || came_too_late(symptom, report) ||
        finding->is_past)
        return false;
    if (may_be_any_gpu(finding))
        return !finding->suspect_hosts->len || finding->cause == CAUSE_GPU_ERROR;
    return symptom->is_own && may_be_the_culprits_gpu(finding) &&
           is_culprit(finding, symptom->process);
}

static void add_suspect_host(struct finding *finding, const struct process *process)
{
    bool is_new =
        has_host(process) &&
        !g_ptr_array_find_with_equal_func(finding->suspect_hosts, process->host, g_str_equal, NULL);
    if (is_new)
        say(finding->suspect_hosts, "%s", process->host);
}

/* What all of several hosts show is no evidence against any one of them. */
static bool suspects_every_host(const struct finding *finding, const struct job *job)
{
    g_autoptr(GHashTable) hosts = g_hash_table_new(g_str_hash, g_str_equal);
    EACH (struct rank, rank, job->ranks)
        g_hash_table_add(hosts, (void *)rank->process->host);
    return g_hash_table_size(hosts) > 1 && finding->suspect_hosts->len >= g_hash_table_size(hosts);
}

static void blame_gpus(struct finding *finding, const GPtrArray *faults, const struct job *job)
{
    const struct gpu_symptom *first = faults->pdata[0];
    say_first(finding, "What the job shows: %s", finding->summary);
    revise(finding, CAUSE_GPU_ERROR, LIKELY);
    g_ptr_array_set_size(finding->suspect_hosts, 0);
    g_ptr_array_set_size(finding->links, 0);
    g_array_set_size(finding->chain, 0);
    finding->why = (struct why){0};
    /* One fault can give its neighbours lesser symptoms, so only the gravest kind is blamed. */
    EACH (const struct gpu_symptom, fault, faults) {
        if (fault->kind != first->kind)
            continue;
        add_suspect_host(finding, fault->process);
        if (fault->is_own)
            blame_process(finding, fault->process);
    }
    sort_culprits(finding);
    g_free(finding->place);
    finding->place = first->is_own ? NULL : g_strdup(name_gpu(first).text);
    summarize(finding, "%s %s", name_gpu(first).text,
              describe_gpu_symptom(first->kind, first->value).text);
    if (!first->is_own)
        say_first(finding, "Nothing shows whether this job uses that GPU");
    for (guint i = MIN(faults->len, SYMPTOMS_SAID); i-- > 0;)
        g_ptr_array_insert(finding->evidence, 0, describe(faults->pdata[i]));
    if (suspects_every_host(finding, job)) {
        g_ptr_array_set_size(finding->suspect_hosts, 0);
        doubt(finding, POSSIBLE);
        say_first(finding, "Every host has such a GPU, so look for a cause that they share");
    } else if (finding->suspect_hosts->len > 1) {
        say(finding->fix, "Leave %s and %u more out of the next run; the JSON report lists them.",
            its_host(first->process), finding->suspect_hosts->len - 1);
    } else {
        say(finding->fix, "Leave %s out of the next run.", its_host(first->process));
    }
    advise_on_gpu_symptom(finding, first->kind, first->value, its_host(first->process));
}

static int gravest_first(const void *first, const void *second)
{
    const struct gpu_symptom *a = first;
    const struct gpu_symptom *b = second;
    if (a->kind != b->kind || a->is_own != b->is_own)
        return a->kind != b->kind ? ORDER(a->kind, b->kind) : ORDER(b->is_own, a->is_own);
    return ORDER(a->time_ns ? job_time(a->process, a->time_ns) : 0,
                 b->time_ns ? job_time(b->process, b->time_ns) : 0);
}

static GPtrArray *faults_behind(GArray *symptoms, const struct finding *finding,
                                const struct report *report)
{
    GPtrArray *faults = g_ptr_array_new();
    EACH_ENTRY (struct gpu_symptom, symptom, symptoms)
        if (explains(symptom, finding, report))
            g_ptr_array_add(faults, symptom);
    return faults;
}

static void note_symptoms(struct report *report, const GArray *symptoms)
{
    guint count = 0;
    EACH_ENTRY (const struct gpu_symptom, symptom, symptoms) {
        /* A sound GPU shows these too. */
        bool is_only_a_hint = symptom->kind > NW_GPU_RECOVERY;
        if ((is_only_a_hint && !report_holdup(report)) || count++ >= SYMPTOMS_SAID)
            continue;
        g_autofree char *text = describe(symptom);
        say(report->notes, "%s%s.", text,
            symptom->is_own && was_survived(symptom) ? "; it did more work after that" : "");
    }
    if (count > SYMPTOMS_SAID)
        say(report->notes, "NVML gave %u more such signs.", count - SYMPTOMS_SAID);
}

/* A busy driver can be slow too, so this blames nobody. */
static void note_silence(struct report *report)
{
    EACH (struct process, process, report->job->processes) {
        const char *since = process_fact(process, NW_NVML_SILENT);
        if (since && since[0]) {
            say(report->notes,
                "NVML does not answer on %s, as happens with a faulty GPU. Read `dmesg -T | grep "
                "Xid` there.",
                its_host(process));
            return;
        }
    }
}

/* Each inspected rank has those of its host, which count once. */
static GArray *list_symptoms(const struct job *job)
{
    GArray *symptoms = new_array(struct gpu_symptom);
    if (!any_fact_key(names_a_gpu_symptom))
        return symptoms;
    g_autoptr(GHashTable) hosts = g_hash_table_new(NULL, NULL);
    EACH_PREFETCHED (struct process, process, job->processes, prefetch_facts) {
        add_gpu_symptoms(symptoms, process, true);
        guint before = symptoms->len;
        if (!g_hash_table_contains(hosts, process->host))
            add_gpu_symptoms(symptoms, process, false);
        if (symptoms->len > before)
            g_hash_table_add(hosts, (void *)process->host);
    }
    g_array_sort(symptoms, gravest_first);
    return symptoms;
}

void explain_by_gpu_health(struct report *report)
{
    g_autoptr(GArray) symptoms = list_symptoms(report->job);
    EACH (struct finding, finding, report->findings) {
        g_autoptr(GPtrArray) faults = faults_behind(symptoms, finding, report);
        if (faults->len) {
            blame_gpus(finding, faults, report->job);
            return;
        }
    }
    note_symptoms(report, symptoms);
    note_silence(report);
}
