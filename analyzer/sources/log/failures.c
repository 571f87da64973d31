/* Gives each process the failures that it reported, and the end that its launcher saw. */
#include <signal.h>

#include "introspect/gpu_health.h"
#include "sources/log/views.h"

#define LONGEST_QUOTE 200

/* A job that prints so many lines after an exception, with no other failure, has gone on. */
#define LINES_OF_GOING_ON 100
#define LINES_OF_A_MESSAGE \
    3 /* if the job caught it, and the log shows no trouble at all after it */
#define LINES_OF_GOING_ON_IF_UNCAUGHT 2000

/* One exception with those chained to it, or one message with its further lines. */
struct report {
    const struct entry *first, *last;
    const struct entry *exception; /* the one that says most; NULL if there is none */
    const struct entry *meaning;   /* the message that gives the kind; NULL for a plain exception */
    const struct entry *detail;
    const struct entry *mishap; /* the last exception that was raised in handling that one */
    const char *peers;          /* the ranks that its further lines name */
    bool is_uncaught;
    bool is_wrapped;    /* the exception so far only carries the next */
    bool is_past_first; /* the latest exception is a mishap in handling the first */
};

static const char *quote(struct slice slice)
{
    if (slice_length(slice) <= LONGEST_QUOTE)
        return slice_text(slice);
    slice.end = slice.start + LONGEST_QUOTE;
    while (slice.end > slice.start && (*slice.end & 0xc0) == 0x80)
        slice.end--;
    g_autofree char *text = g_strconcat(slice_text(slice), "...", NULL);
    return intern_text(text);
}

const char *quote_entry(const struct entry *entry)
{
    return quote((struct slice){entry->text, entry->text + entry->length});
}

static const char *type_of(const struct entry *exception)
{
    const char *end = exception->text;
    while (end < exception->text + exception->length && *end != ':')
        end++;
    const char *dot = memrchr(exception->text, '.', (size_t)(end - exception->text));
    return slice_text((struct slice){dot ? dot + 1 : exception->text, end});
}

static enum failure_kind kind_of(const struct entry *entry)
{
    enum failure_kind kind = entry->message->failure;
    if (kind == FAILURE_NCCL && entry_code(entry) == NW_NCCL_REMOTE_ERROR)
        return FAILURE_LOST_PEER;
    if (kind == FAILURE_GPU && entry_code(entry) == CUDA_NO_PEER_ACCESS)
        return FAILURE_NO_PEER_ACCESS;
    if (kind == FAILURE_GPU && entry_code(entry) == CUDA_NOT_READY)
        return FAILURE_NVSWITCH;
    if (kind == FAILURE_RENDEZVOUS_TIMEOUT &&
        entry_number(entry, FIELD_ARRIVED, 0) > entry_number(entry, FIELD_EXPECTED, 0))
        return FAILURE_RANKS_DISAGREE;
    if (kind == FAILURE_LOST_PEER && entry->traceback.in_cupy_store)
        return FAILURE_LOST_STORE;
    if (kind == FAILURE_LOST_PEER && entry->traceback.in_download)
        return FAILURE_EXCEPTION;
    return kind;
}

/* Several messages may describe one failure. The highest gives its kind. */
static int how_telling(const struct entry *entry)
{
    switch (entry ? kind_of(entry) : NO_FAILURE) {
    case NO_FAILURE:
    case FAILURE_EXCEPTION:
        return 0;
    case FAILURE_NCCL:
        return 1;
    case FAILURE_LOST_PEER:
    case FAILURE_LOST_STORE:
    case FAILURE_WORKER_KILLED:
        return 2;
    case FAILURE_RENDEZVOUS_TIMEOUT:
    case FAILURE_GPU:
        return 3;
    default:
        return 4;
    }
}

/* Code catches these in the normal course of things, so what it then raised is the news. */
static bool is_routine(const struct entry *exception)
{
    static const char *const types[] = {"StopIteration", "ImportError", "ModuleNotFoundError",
                                        "Empty", NULL};
    return g_strv_contains(types, type_of(exception));
}

static void add_to_report(struct report *report, const struct entry *entry)
{
    enum role role = entry->message->role;
    report->last = entry;
    report->is_uncaught |= entry->traceback.is_uncaught;
    bool is_new_line = !report->exception || entry->line != report->exception->line;
    bool is_mishap = report->is_past_first ||
                     (report->exception && is_new_line && entry->traceback.while_handling);
    if (role == ROLE_ONLY_WRAPS) {
        report->is_wrapped = true;
    } else if (role == ROLE_EXCEPTION) {
        if (!report->exception || (report->is_wrapped && (is_new_line || entry->traceback.file)) ||
            (entry->traceback.while_handling && is_routine(report->exception) &&
             !report->meaning)) {
            report->exception = entry;
            report->is_wrapped = false;
        }
        report->is_past_first =
            entry->line != report->exception->line && entry->traceback.while_handling;
        report->mishap = report->is_past_first ? entry : report->mishap;
    } else if (role == ROLE_NAMES_A_PEER) {
        g_autofree char *peers =
            g_strjoin(" ", entry_text(entry, FIELD_RANKS), report->peers, NULL);
        report->peers = strlen(peers) < LONGEST_QUOTE ? intern_text(peers) : report->peers;
    } else if (role == ROLE_DETAIL) {
        report->detail = entry;
    } else if (!is_mishap && how_telling(entry) > how_telling(report->meaning)) {
        report->meaning = entry;
    }
}

static bool belongs_to_a_report(const struct entry *entry)
{
    enum role role = entry->message->role;
    return role == ROLE_FAILURE || role == ROLE_EXCEPTION || role == ROLE_ONLY_WRAPS ||
           role == ROLE_CALL_TIMED_OUT || role == ROLE_DETAIL || role == ROLE_NAMES_A_PEER;
}

static GPtrArray *find_reports(const struct run *run)
{
    GPtrArray *reports = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) by_number = g_hash_table_new(g_int64_hash, g_int64_equal);
    EACH (struct entry, entry, run->entries) {
        if (!belongs_to_a_report(entry))
            continue;
        struct report *report = g_hash_table_lookup(by_number, &entry->report);
        if (!report) {
            g_ptr_array_add(reports, report = NEW(struct report, .first = entry));
            g_hash_table_insert(by_number, &entry->report, report);
        }
        add_to_report(report, entry);
    }
    return reports;
}

static bool is_an_exit(const struct entry *entry)
{
    return entry->message->role == ROLE_FIRST_EXIT || entry->message->role == ROLE_EXIT;
}

/* For each entry, by its number: the line of the first later sign that the job has failed. */
static GHashTable *find_next_trouble(const struct run *run)
{
    GHashTable *lines = g_hash_table_new(NULL, NULL);
    const struct log_file *file = NULL;
    uint64_t line = 0;
    for (guint i = run->entries->len; i-- > 0;) {
        const struct entry *entry = run->entries->pdata[i];
        enum role role = entry->message->role;
        if (entry->file != file)
            line = entry == entry->file->entries->pdata[entry->file->entries->len - 1]
                       ? entry->file->lines
                       : entry->line;
        file = entry->file;
        g_hash_table_insert(lines, (void *)entry, GSIZE_TO_POINTER(line));
        /* Each rank's copy of one traceback takes the end further away. */
        bool is_near = line - entry->line <= LINES_OF_GOING_ON;
        if (role == ROLE_CALL_TIMED_OUT || role == ROLE_SIGNALLED || is_an_exit(entry) ||
            (role == ROLE_FAILURE && !entry->is_raised && entry->message->library) ||
            (role == ROLE_EXCEPTION &&
             ((is_near && !entry->traceback.is_caught) || entry->traceback.is_uncaught)))
            line = entry->line;
    }
    return lines;
}

/* A job that goes on after an error of NCCL's or c10d's is rare, and one that goes on after
 * another exception is not. */
static bool may_be_caught(const struct report *report)
{
    const struct message *meaning = report->meaning ? report->meaning->message : NULL;
    if (report->is_uncaught)
        return false;
    if (meaning && meaning->flags & IS_A_HINT)
        return true;
    if (meaning && meaning->library)
        return meaning->failure == FAILURE_BIND && report->exception &&
               report->exception->traceback.is_caught;
    return report->exception || (meaning && meaning->failure == FAILURE_GPU_MEMORY);
}

static bool job_went_on(const struct report *report, GHashTable *next_trouble)
{
    uint64_t next = GPOINTER_TO_SIZE(g_hash_table_lookup(next_trouble, report->last));
    uint64_t lines = next - report->last->line;
    bool was_handled = report->exception ? report->exception->traceback.is_caught
                                         : report->meaning->message->failure == FAILURE_GPU_MEMORY;
    if (may_be_caught(report))
        return lines > (was_handled && next == report->last->file->lines ? LINES_OF_A_MESSAGE
                                                                         : LINES_OF_GOING_ON);
    /* It may be of a helper that the job can do without. */
    return report->exception && report->first->process->stated_rank < 0 &&
           lines > LINES_OF_GOING_ON_IF_UNCAUGHT;
}

static void take_fields(struct failure *failure, const struct entry *entry)
{
    failure->kind = kind_of(entry);
    failure->library = entry->message->library;
    failure->summary = entry->message->summary;
    failure->advice = entry->message->advice;
    failure->code = entry_code(entry);
    failure->name = entry_text(entry, FIELD_NAME);
    failure->device = entry_text(entry, FIELD_DEVICE);
    failure->port = (uint16_t)entry_number(entry, FIELD_PORT, 0);
    failure->bytes = (uint64_t)entry_number(entry, FIELD_BYTES, 0);
    failure->waited_ns = entry_wait(entry);
    failure->ranks = entry_text(entry, FIELD_RANKS);
    failure->arrived = (unsigned)MIN(entry_number(entry, FIELD_ARRIVED, 0), MOST_RANKS);
    failure->expected = (unsigned)MIN(entry_number(entry, FIELD_EXPECTED, 0), MOST_RANKS);
    failure->group_rank = entry->group_rank;
    /* The older backend's timeouts give their groups through calls.c. */
    if (failure->kind == FAILURE_TIMEOUT && entry->message->role == ROLE_FAILURE &&
        !is_of_default_group(entry))
        failure->subgroup = entry->group;
    failure->blames_machine = failure->kind == FAILURE_XID && nw_is_hardware_xid(failure->code);
}

struct failure failure_in(const struct entry *entry)
{
    struct failure failure = {.time_ns = (uint64_t)entry->time,
                              .text = quote_entry(entry),
                              .cited = entry_citation(entry)};
    take_fields(&failure, entry);
    return failure;
}

/* NCCL's "last error" is its last warning, however old. */
static bool is_harmless(struct slice text)
{
    static struct pattern *harmless;
    struct fields fields = {0};
    if (!harmless)
        harmless = pattern_new(harmless_warning, true);
    return text.start && pattern_match(harmless, text, text.start, &fields).start;
}

static void take_detail(struct failure *failure, const struct entry *detail)
{
    struct slice text = entry_field(detail, FIELD_TEXT);
    if (is_harmless(text))
        return;
    failure->detail = text.start ? quote(text) : quote_entry(detail);
    failure->detail = failure->detail[0] ? failure->detail : NULL;
    failure->detail_cited = entry_citation(detail);
}

static struct failure failure_of(const struct report *report)
{
    const struct entry *exception = report->exception;
    const struct entry *main = report->meaning ? report->meaning : exception;
    struct failure failure = {.kind = FAILURE_EXCEPTION,
                              .time_ns = (uint64_t)report->first->time,
                              .is_fatal = !may_be_caught(report),
                              .text = quote_entry(main),
                              .cited = entry_citation(main)};
    if (report->meaning)
        take_fields(&failure, report->meaning);
    failure.ranks = report->peers ? report->peers : failure.ranks;
    if (report->detail && failure.kind == FAILURE_NCCL)
        take_detail(&failure, report->detail);
    if (!exception)
        return failure;
    /* A few words, such as "Broken pipe", say more with the exception that carries them. */
    if (main->message->flags & ONLY_IF_RAISED && main->line == exception->line && main->length < 40)
        failure.text = quote_entry(exception);
    if (report->mishap && failure.kind == FAILURE_EXCEPTION) {
        failure.detail = quote_entry(report->mishap);
        failure.detail_cited = entry_citation(report->mishap);
    }
    failure.type = type_of(exception);
    failure.function = exception->traceback.function;
    failure.file = exception->traceback.file;
    failure.line = exception->traceback.line;
    failure.was_caught = exception->traceback.is_caught && !report->is_uncaught;
    failure.in_cupy_store = exception->traceback.in_cupy_store;
    failure.in_communication = exception->traceback.in_communication ||
                               g_str_has_prefix(failure.type, "Dist") ||
                               strstr(failure.type, "Timeout");
    return failure;
}

/* Warnings that came before a failure may say why. A line with no prefix may be any process's. */
struct details {
    GHashTable *of_process; /* by process and kind */
    const struct entry *unnamed[FAILURE_KINDS];
};

static const struct entry *find_detail(const struct details *details, const struct process *process,
                                       enum failure_kind kind)
{
    const GPtrArray *own =
        index_get(details->of_process, words("%p %d", (const void *)process, kind).text);
    return own->len ? own->pdata[own->len - 1] : details->unnamed[kind];
}

static void explain(struct failure *failure, const struct process *process,
                    const struct details *details)
{
    const struct entry *detail = find_detail(details, process, failure->kind);
    const struct entry *lookup = find_detail(details, process, FAILURE_LOOKUP);
    if (failure->kind == FAILURE_CONNECT && failure->library == NW_FROM_TORCH && !detail &&
        lookup && entry_text(lookup, FIELD_NAME) == failure->name) {
        failure->kind = FAILURE_LOOKUP;
        detail = lookup;
    }
    if (!detail || failure->detail ||
        (failure->kind == FAILURE_CONNECT && failure->library != NW_FROM_TORCH))
        return;
    take_detail(failure, detail);
    failure->code = entry_code(detail) ? entry_code(detail) : failure->code;
    failure->port = failure->port ? failure->port : (uint16_t)entry_number(detail, FIELD_PORT, 0);
}

static void add_reported_failures(const struct run *run)
{
    g_autoptr(GPtrArray) reports = find_reports(run);
    g_autoptr(GHashTable) next_trouble = find_next_trouble(run);
    g_autoptr(GHashTable) of_process = new_index();
    struct details details = {.of_process = of_process};
    EACH (struct report, report, reports) {
        struct process *process = report->first->process;
        const struct entry *detail = report->detail;
        if (detail && !report->meaning && !report->exception &&
            !(detail->message->flags & AT_START)) {
            index_add(of_process, words("%p %d", (void *)process, detail->message->failure).text,
                      (void *)detail);
            if (!is_named(&detail->writer))
                details.unnamed[detail->message->failure] = detail;
        }
        if ((!report->meaning && !report->exception) || job_went_on(report, next_trouble))
            continue;
        struct failure failure = failure_of(report);
        explain(&failure, process, &details);
        g_array_append_val(process->failures, failure);
    }
}

/* NCCL tries another way after some of its warnings. */
static void forget_what_init_got_past(const struct run *run)
{
    EACH (struct entry, entry, run->entries) {
        GArray *failures = entry->process->failures;
        for (guint i = entry->message->role == ROLE_INIT_DONE ? failures->len : 0; i-- > 0;) {
            const struct failure *failure = &g_array_index(failures, struct failure, i);
            if (failure->cited.file == entry->file->name && failure->cited.line < entry->line)
                g_array_remove_index(failures, i);
        }
    }
}

/* torchrun signals its processes only once one has failed, so it did not end that one. */
static bool is_torchruns_first(const struct entry *entry)
{
    return entry->message->role == ROLE_FIRST_EXIT &&
           g_strcmp0(entry->message->platform, "torchrun") == 0;
}

/* Launchers give a signal as a negative status, and shells as one above 128. */
static void set_end(struct process *process, const struct entry *entry,
                    const struct entry *abort_words)
{
    int code = entry_code(entry);
    int signal = entry_field(entry, FIELD_REASON).start ? code
                 : code < 0                             ? -code
                 : code > 128 && code < 128 + SIGSYS    ? code - 128
                                                        : 0;
    process->end = (struct process_end){
        signal ? END_KILLED : END_EXITED, signal, .certain = true,
        .by_parent = process->end.by_parent || (signal == SIGTERM && !is_torchruns_first(entry)),
        .cited = entry_citation(entry)};
    process->ending = signal ? NW_ENDING_NONE : NW_ENDING_EXIT;
    process->exit_status = signal ? 0 : code ? code : 1;
    process->ended_ns = process->heartbeat_ns = (uint64_t)entry->time;
    claim(process, ASPECT_END);
    if (process->end.by_parent)
        return;
    struct failure failure = {signal ? FAILURE_SIGNAL : FAILURE_EXIT,
                              process->ended_ns,
                              .is_fatal = true,
                              .text = quote_entry(entry),
                              .cited = process->end.cited,
                              .code = signal ? signal : code};
    if (signal == SIGABRT && abort_words && abort_words->file == entry->file)
        take_detail(&failure, abort_words);
    g_array_append_val(process->failures, failure);
}

static void add_ends(const struct run *run)
{
    EACH (struct entry, entry, run->entries)
        entry->process->end.by_parent |= entry->message->role == ROLE_SIGNALLED;
    const struct entry *abort_words = NULL;
    EACH (struct entry, entry, run->entries) {
        struct process *process = entry->process;
        if (is_torchruns_first(entry) && entry_code(entry) == -SIGTERM)
            process->end.by_parent = false;
        if (entry->message->role == ROLE_SIGN && entry->message->failure == FAILURE_SIGNAL)
            abort_words = entry;
        if (is_an_exit(entry) && !knows(process, ASPECT_END))
            set_end(process, entry, abort_words);
    }
    EACH (struct entry, entry, run->entries) {
        struct process *process = entry->process;
        if (entry->message->role != ROLE_SIGNALLED)
            continue;
        if (!knows(process, ASPECT_END))
            process->end = (struct process_end){END_KILLED, SIGTERM, .by_parent = true};
        process->end.cited = entry_citation(entry);
        process->ended_ns = process->heartbeat_ns = (uint64_t)entry->time;
        claim(process, ASPECT_END);
    }
}

/* torchrun names the processes that it ends only by their pids. If those are as many as the ranks
 * with no other end, each of those ranks was alive until then. */
static void end_the_other_ranks(const struct run *run)
{
    g_autoptr(GHashTable) by_rank = g_hash_table_new(NULL, NULL);
    const struct process *example = NULL;
    int accounted = 0;
    EACH (struct process, process, run->attempt->views) {
        if (process->stated_rank >= run->least_size ||
            (process->stated_rank < 0 && knows(process, ASPECT_END) && !process->end.by_parent))
            return;
        g_hash_table_insert(by_rank, GINT_TO_POINTER(process->stated_rank), process);
        example = process->stated_rank < 0 && process->end.by_parent ? process : example;
        accounted += process->stated_rank >= 0;
    }
    for (int rank = 0; example && accounted && run->is_one_node && rank < run->least_size; rank++) {
        struct process *process = g_hash_table_lookup(by_rank, GINT_TO_POINTER(rank));
        process = process ? process : attempt_process(run->attempt, NULL, 0, rank);
        if (knows(process, ASPECT_END))
            continue;
        process->end = example->end;
        process->ended_ns = process->heartbeat_ns = example->ended_ns;
        claim(process, ASPECT_END);
    }
}

static bool is_nameless(const struct process *process)
{
    return process->stated_rank < 0 && !process->pid && !process->is_rank &&
           !process_fact(process, "title") && !process_fact(process, "local-rank");
}

static bool is_own_exception(const struct failure *failure)
{
    return failure->type && !may_follow_another(failure->kind) && failure->kind != FAILURE_HANGUP;
}

/* Before PyTorch 2.2, and before init, a traceback has no prefix. If there is one such exception,
 * and just one rank exited with status 1 without a word, then that rank raised it. */
static void attribute_nameless_exception(const struct run *run)
{
    struct process *silent = NULL, *nameless = NULL;
    guint silent_count = 0, nameless_count = 0;
    EACH (struct process, process, run->attempt->views) {
        if (process->exit_status == 1 && process->failures->len == 1 && !is_nameless(process)) {
            silent = process;
            silent_count++;
        }
        EACH_ENTRY (const struct failure, failure, process->failures) {
            if (is_nameless(process) && failure->type && failure->is_fatal &&
                failure->kind != FAILURE_PASSED_ON) {
                nameless = process;
                nameless_count++;
            }
        }
    }
    if (silent_count != 1 || nameless_count != 1 ||
        !is_own_exception(&g_array_index(nameless->failures, struct failure, 0)))
        return;
    g_array_index(nameless->failures, struct failure, 0).is_attributed = true;
    g_array_prepend_vals(silent->failures, nameless->failures->data, 1);
    g_array_set_size(nameless->failures, 0);
}

static int earliest_first(const void *a, const void *b)
{
    return ORDER(((const struct failure *)a)->time_ns, ((const struct failure *)b)->time_ns);
}

void add_failures_and_ends(const struct run *run)
{
    add_reported_failures(run);
    forget_what_init_got_past(run);
    if (!add_returned_errors(run))
        add_unfinished_init(run);
    add_lone_echoes(run);
    add_ends(run);
    end_the_other_ranks(run);
    attribute_nameless_exception(run);
    if (!run->uses_ray)
        compare_logged_calls(run);
    add_last_words(run);
    EACH (struct process, process, run->attempt->views) {
        GArray *failures = process->failures;
        g_array_sort(failures, earliest_first);
        /* A process that exits with a bad status straight after an exception did not get past it.
         */
        struct failure *last =
            failures->len > 1 ? &g_array_index(failures, struct failure, failures->len - 2) : NULL;
        if (last && process->exit_status == 1 && !last->was_caught)
            last->is_fatal = true;
    }
}
