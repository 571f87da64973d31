/* Every message that the log reader knows. To add one, add a row here and a sample to
 * tests/samples/logs/messages.txt. Where two rows match at one place, the earlier one is taken. */
#include "sources/log/messages.h"

#include <signal.h>

#include "model/launch.h"
#include "sources/log/tallies.h"

// clang-format off

/* The rest of a message, up to where another rank's or a traceback begins. */
#define WORDS "((?!\\[rank\\d+\\]| Traceback \\(|\\\\n| Last error:).){0,300}"

/* The rest, in which other messages are still looked for. */
#define REST "(?=(?<text>" WORDS "))"

#define REASON "(?<reason>[A-Za-z][A-Za-z /-]*[a-z])"
#define SPAN "((?<ms>\\d+)ms|(?<seconds>\\d+)s)"
#define HOST_AND_PORT "\\((?<name>[^,()]*), (?<port>\\d+)\\)"
#define NCCL_ADDRESS "(?<name>[^\\s<]+)(<(?<port>\\d+)>)?"
#define GLOO_ADDRESS "\\[(?<name>[^\\]\\s]+)\\]:(?<port>\\d+)?"
#define TYPE_BEFORE "(?<![\\w.])(?<name>(\\w++\\.)*+_?([A-Z]\\w*+)?)"
#define INIT_BEFORE "(comm 0x(?<comm>\\w+) )?rank (?<group_rank>\\d+) nranks (?<size>\\d+) cudaDev \\d+( nvmlDev \\d+)?" \
    "( busId \\w+)?( commId (?<group>\\w+)| parent (?<name>.*))?"

#define WORK "WorkNCCL\\((SeqNum=(?<sequence>\\d+), )?OpType=(?<operation>\\w+)[,)]" \
    "( NumelIn=(?<count>\\d+),( NumelOut=(?<output>\\d+),)?)?"
#define COUNTS "(?<sequence>\\d+),?( PG status:)? last enqueued( NCCL)? work: (?<enqueued>-?\\d+)," \
    " last completed( NCCL)? work: (?<completed>-?\\d+)"
#define NCCL_RESULT "(?<reason>unhandled (cuda|system) error|internal error|invalid (argument|usage)" \
    "|remote process exited)"

/* NCCL 2.32 warns so in healthy jobs, on hosts without GDRCopy or InfiniBand's libraries. */
#define HARMLESS "(RMA/Socket : rma_socket requires GDRCopy|(NET/MLX5: |GDRCOPY )?lib wrapper not initialized)"

#define RETURNED "\\d+( \\(\\w+\\))? -> (?<code>[1-6])"

#define FAILURE(kind) .role = ROLE_FAILURE, .failure = FAILURE_##kind
#define DETAIL(kind) .role = ROLE_DETAIL, .failure = FAILURE_##kind
#define LAST_WORDS(kind) DETAIL(kind), .flags = IF_LAST
#define LAST_STEP(where, fix) LAST_WORDS(LAST_STEP), .summary = "the log ends " where, .advice = (fix)
#define SAYING(what, fix) .summary = (what), .advice = (fix)
#define ECHO(kind) .role = ROLE_SIGN, .failure = FAILURE_##kind, .flags = IF_ALONE
#define TORCH .library = NW_FROM_TORCH
#define GLOO .library = NW_FROM_GLOO
#define NCCL .library = NW_FROM_NCCL
#define XLA .library = NW_FROM_XLA

/* Advice that several rows share. */
#define TRY_WITHOUT_P2P "rerun with `NCCL_P2P_DISABLE=1`. If that cures it, have PCIe ACS and the IOMMU corrected."
#define CHOOSE_THE_NETWORK "set `NCCL_SOCKET_IFNAME` on every host, and check the firewall. With InfiniBand or RoCE, try `NCCL_NET=Socket`."
#define TRY_BOTH_PATHS "rerun with `NCCL_P2P_DISABLE=1`, or across hosts with `NCCL_SOCKET_IFNAME` set."
#define CHOOSE_MPIS_INTERFACE "Give mpirun the interface that all hosts reach: `--mca btl_tcp_if_include NAME`. `ip -br address` lists them. Then check the firewall."
#define CHECK_RAYS_HEAD "Check that `ray start --head` still runs, and that `nc -vz ADDRESS PORT` reaches it from this host. Its log is /tmp/ray/session_latest/logs/gcs_server.out."
#define CHECK_SSH "`ssh -o BatchMode=yes HOST true` must work from the first host to each one in the hostfile, itself included."
#define WITHOUT_GRAPHS(flags) "Rerun with `--disable-custom-all-reduce`, and then with " flags ". If only the second helps, try a newer NCCL, or `NCCL_NVLS_ENABLE=0`."

const char chatter[] =
    "^[\\s`*=.^C-]*$|^#|NCCL (INFO|WARN|version)|Warning: |warnings\\.warn\\(|\\] \\*{20}|:\\*{20}|"
    "\\| distributed init \\(rank|\\] cdb=None|Setting ds_accelerator|CUDA graphs can take additional|"
    "core engine proc\\(s\\) to start|No available shared memory broadcast block|"
    "\"GET /(health|metrics|ping|v1/models)|generation throughput: 0\\.0 ";

const char harmless_warning[] = HARMLESS;

const struct message bare_exception = {
    "(?<name>(\\w+\\.)+_?[A-Z][a-z]\\w*|([A-Z][a-z]+){2,}|EOFError|socket\\.\\w+)(\\s*$|: " REST ")",
    .role = ROLE_EXCEPTION};

const struct message messages[] = {
    /* Python. */
    {"Traceback \\(most recent call last\\)", .role = ROLE_TRACEBACK},
    {"File \"(?<file>[^\"]+)\", line (?<line>\\d+), in( (?<name>(?!\\w+ =)[\\w<>.]+))?", .role = ROLE_FRAME},
    {"File \\\\\"(?<file>[^\"]+)\\\\\", line (?<line>\\d+), in (\\\\u003c)?(?<name>[\\w.<>]+)?", .role = ROLE_FRAME}, /* within JSON */
    {"Error:( " REST "|\\s*$)", ROLE_EXCEPTION, .lead = TYPE_BEFORE},
    {"Exception: " REST, ROLE_EXCEPTION, .lead = TYPE_BEFORE},
    {"The above exception was the direct cause", .role = ROLE_RAISED_FROM},
    {"During handling of the above exception", .role = ROLE_WHILE_HANDLING},
    {"Exception ignored (in|while)", .role = ROLE_NEXT_IS_IGNORED},
    {"--- Logging error ---", .role = ROLE_NEXT_IS_IGNORED},
    {"KeyboardInterrupt", FAILURE(CANCELLED), .flags = ONLY_IF_RAISED},
    {"SystemExit", FAILURE(PASSED_ON), .flags = ONLY_IF_RAISED},
    {"CancelledError", FAILURE(PASSED_ON), .flags = ONLY_IF_RAISED},
    {"EOFError(?!: Ran out)", FAILURE(LOST_PEER), .flags = ONLY_IF_RAISED},
    {"Fatal Python error: (?<reason>Segmentation fault|Bus error|Illegal instruction|Floating)", FAILURE(SIGNAL)},
    {"Caught signal (?<code>4|7|8|11) \\([^)]*\\)", FAILURE(SIGNAL)},
    {"Segmentation fault +\\(core dumped\\)", FAILURE(SIGNAL), .code = SIGSEGV, .flags = OF_THE_JOB},
    {"Bus error +\\(core dumped\\)", FAILURE(SIGNAL), .code = SIGBUS, .flags = OF_THE_JOB},
    {"what\\(\\): +" REST, ROLE_SIGN, .failure = FAILURE_SIGNAL},

    /* Stack dumps. */
    {"\\(most recent call first\\):", .role = ROLE_STACK_DUMP},
    {"\\(idle\\)", ROLE_STACK_DUMP, .lead = "Thread \\w+ "},
    {"\\(active(\\+gil)?\\)", ROLE_STACK_DUMP, .lead = "Thread \\w+ "},
    {"Process \\d+: ", .role = ROLE_STACK_DUMP},

    /* The system's errors, in whatever exception carries them. */
    {"Address already in use( \\(addr='tcp://[^']*:(?<port>\\d+)'\\))?", FAILURE(BIND), .code = EADDRINUSE, .flags = ONLY_IF_RAISED},
    {"Cannot assign requested address \\(addr='tcp://(?<name>[^']*):(?<port>\\d+)'\\)", FAILURE(BIND), .code = EADDRNOTAVAIL, .flags = ONLY_IF_RAISED},
    {"error while attempting to bind on address \\('[^']*', (?<port>\\d+)[^)]*\\): address already in use", FAILURE(BIND), .code = EADDRINUSE},
    {"Name or service not known", FAILURE(LOOKUP), .code = EAI_NONAME, .flags = ONLY_IF_RAISED},
    {"Temporary failure in name resolution", FAILURE(LOOKUP), .code = EAI_AGAIN, .flags = ONLY_IF_RAISED},
    {"Too many open files", FAILURE(LIMIT), .code = EMFILE, .flags = ONLY_IF_RAISED},
    {"received 0 items of ancdata", FAILURE(LIMIT), .code = EMFILE, .flags = ONLY_IF_RAISED},
    {"can't start new thread", FAILURE(LIMIT), .code = EAGAIN, .flags = ONLY_IF_RAISED},
    {"Connection reset by peer", FAILURE(LOST_PEER), .code = ECONNRESET, .flags = ONLY_IF_RAISED},
    {"Broken pipe", FAILURE(LOST_PEER), .code = EPIPE, .flags = ONLY_IF_RAISED},
    {"No such file or directory: '/(?<name>psm_\\w+)'", FAILURE(SEGMENT), .code = ENOENT, .flags = ONLY_IF_RAISED},

    /* PyTorch's NCCL watchdog, up to 2.14. */
    {"timeout: " WORK "(.*?\\) ran for (?<ms>\\d+) milli)?", ROLE_CALL_TIMED_OUT, FAILURE_TIMEOUT, "((Watchdog c|C)aught collective operation )?", NCCL},
    {WORK ".{0,40}?\\d\\)( ran for (?<ms>\\d+) milli)?", ROLE_CALL_TIMED_OUT, FAILURE_TIMEOUT, "^\\s*", NCCL}, /* its beginning is cut off */
    {"Work WorkNCCL\\(SeqNum=(?<sequence>\\d+), OpType=(?<operation>\\w+).*?\\) timed out in blocking wait", ROLE_CALL_TIMED_OUT, FAILURE_TIMEOUT, NCCL},
    {"Collective " WORK ".*? raised the following async exception", ROLE_CALL_FAILED, .flags = CONTINUES},
    {"Timeout at NCCL work: " COUNTS, ROLE_CALL_TIMED_OUT, FAILURE_TIMEOUT, NCCL},
    {"detected by watchdog at work( sequence id)?: " COUNTS, .role = ROLE_COUNTS},
    {"Last enqueued NCCL work: (?<enqueued>-?\\d+), last completed NCCL work: (?<completed>-?\\d+)", .role = ROLE_DEFAULT_GROUP_COUNTS},
    {"Received a global timeout from another rank", ECHO(TIMEOUT), NCCL},
    {"Received a dump signal due to a collective timeout", ECHO(TIMEOUT), NCCL},
    {"Some NCCL operations have failed or timed out", ECHO(PASSED_ON)},
    {"Exception raised from checkTimeout", ECHO(TIMEOUT), NCCL},
    {"] are the lagging ranks that caused this timeout", FAILURE(PEERS_ABSENT), .lead = "ranks \\[(?<ranks>[\\d, ]+)", NCCL},
    {"Could not acquire GIL within \\d+ ms on exit", ECHO(WATCHDOG_STUCK)},
    {"finished collective #\\d+, but didn't join collective #\\d+", FAILURE(PEERS_ABSENT), .lead = "\\[(?<ranks>[\\d, ]+)\\] ", NCCL},
    {"ProcessGroupNCCL's watchdog got stuck for (?<seconds>\\d+) ?seconds", FAILURE(WATCHDOG_STUCK)},
    {"Heartbeat monitor timed out!", FAILURE(WATCHDOG_STUCK)},
    {"is setting up NCCL communicator and retr(ie|ei)ving ncclUniqueId from \\[0\\]", FAILURE(NO_UNIQUE_ID), .lead = "\\[(?<group_rank>\\d+)\\] ", TORCH},
    {"NCCL communicator was aborted on rank \\d+", FAILURE(PASSED_ON)},
    {"NCCL communicator encountered error set by ProcessGroupNCCL", FAILURE(PASSED_ON)},
    {" currently unknown\\. This can potentially cause a hang", ROLE_FACT, .lead = "using (best-guess )?GPU (?<value>\\d+) [\\w ]{0,60}", .fact = "barrier.guessed-gpu", .flags = MAY_BE_LAST,
     .advice = "call `torch.cuda.set_device(local_rank)` first, and pass that device to init_process_group as `device_id`. Or " TRY_WITHOUT_P2P},
    {"destroy_process_group\\(\\) was not called", .role = ROLE_SIGN},

    /* ProcessGroupNCCL2. */
    {"Watchdog caught collective operation timeout(?!: WorkNCCL\\(\\w)(: NCCL operation timed out)?", FAILURE(TIMEOUT), NCCL},
    {"Operation timed out after (?<ms>\\d+) ms", FAILURE(TIMEOUT), NCCL},
    {"Aborting process on rank (?<group_rank>\\d+) due to timeout" WORDS, FAILURE(TIMEOUT), NCCL},
    {"Aborting process on rank (?<group_rank>\\d+) due to error - nccl hit async error: " NCCL_RESULT "?", FAILURE(NCCL), NCCL},
    {"Failed to initialize NCCL communicator(.{0,40}?" NCCL_RESULT ")?", FAILURE(NCCL), NCCL, .flags = CONTINUES},
    {"nccl hit async error on rank (?<group_rank>\\d+): " NCCL_RESULT, FAILURE(NCCL), NCCL},
    {"NCCL Async Error: " NCCL_RESULT, FAILURE(NCCL), NCCL, .flags = CONTINUES},
    {" failed( in \\w+)?: " NCCL_RESULT, FAILURE(NCCL), NCCL, .lead = "NCCL \\w+", .flags = CONTINUES},
    {"NCCL Last Error: " REST, DETAIL(NCCL)},
    {"Aborting process on rank (?<group_rank>\\d+) due to error" WORDS, FAILURE(NCCL), NCCL},
    {"NCCL timeout when waiting for nonblocking call", FAILURE(TIMEOUT), NCCL},
    {"Work timed out during finalize", FAILURE(TIMEOUT), NCCL},
    {"NCCL communicator was aborted after a previous error", FAILURE(PASSED_ON)},

    /* NCCL's errors, as its callers report them. */
    {"NCCL error.{0,200}?" NCCL_RESULT "(.{0,80}?NCCL version (?<value>[\\d.]*\\d))?", FAILURE(NCCL), NCCL, .fact = "nccl.release", .flags = CONTINUES},
    {"NCCL Error \\d: " NCCL_RESULT, FAILURE(NCCL), NCCL},
    {"NCCL operation .{0,300}? failed: " NCCL_RESULT, FAILURE(NCCL), NCCL},
    {"NCCL failure \\S+ '" NCCL_RESULT, FAILURE(NCCL), NCCL},
    {"NCCL_ERROR_[A-Z_]+: " NCCL_RESULT, FAILURE(NCCL), NCCL},
    {"Last error: ?" REST, DETAIL(NCCL), .flags = TEXT_MAY_FOLLOW | CONTINUES},
    {"ncclSystemError", FAILURE(NCCL), NCCL, .code = NW_NCCL_SYSTEM_ERROR, .flags = CONTINUES},
    {"ncclInternalError", FAILURE(NCCL), NCCL, .code = NW_NCCL_INTERNAL_ERROR, .flags = CONTINUES},
    {"ncclUnhandledCudaError", FAILURE(NCCL), NCCL, .code = NW_NCCL_CUDA_ERROR, .flags = CONTINUES},
    {"ncclRemoteError", FAILURE(NCCL), NCCL, .code = NW_NCCL_REMOTE_ERROR, .flags = CONTINUES},

    /* NCCL's own. */
    {" - Init START", ROLE_INIT_BEGAN, .lead = INIT_BEFORE, .flags = AT_START},
    {" - Init COMPLETE", ROLE_INIT_DONE, .lead = INIT_BEFORE, .flags = MAY_BE_LAST, .advice = TRY_BOTH_PATHS},
    {CALL_KEY, .role = ROLE_LOGGED_CALL},
    {" - Destroy COMPLETE", .role = ROLE_SIGN},
    {" - Abort COMPLETE", .role = ROLE_SIGN},
    {"out-of-place +in-place", LAST_WORDS(FIRST_CALL), NCCL}, /* the heading of nccl-tests' table */
    {"via P2P/(?<value>\\w+)", ROLE_FACT, .fact = "nccl.peer-access", NCCL, .flags = MAY_BE_LAST, .advice = TRY_WITHOUT_P2P},
    {"via NET/(?<value>\\w+)", ROLE_FACT, .fact = "nccl.link", NCCL, .flags = MAY_BE_LAST, .advice = CHOOSE_THE_NETWORK},
    {"NET/Socket : Using (?<value>(\\[\\d+\\]\\S+ ?){1,16})", ROLE_FACT, .fact = "nccl.data-interfaces"},
    {"NCCL version (?<value>\\d+\\.\\d+\\.\\d+)\\+", ROLE_FACT, .fact = "nccl.release", .flags = AT_START | MAY_BE_LAST,
     .advice = TRY_BOTH_PATHS " With `NCCL_DEBUG=INFO`, the log shows more."},
    {"Bootstrap ?: Using (\\[\\d+\\])?(?<value>[^:\\s]+:[^<\\s]+)", ROLE_FACT, FAILURE_INIT_UNFINISHED, .fact = "nccl.interface", .flags = AT_START},
    {"Using network (?<value>\\w+)", ROLE_FACT, FAILURE_INIT_UNFINISHED, .lead = "NCCL INFO ", .fact = "nccl.network"},
    {"NCCL WARN " HARMLESS, .role = ROLE_FACT},
    {"NCCL WARN " REST, DETAIL(NCCL)},
    {"init\\.cc:" RETURNED, ROLE_ERROR_RETURNED, .lead = "NCCL INFO "},
    {"enqueue\\.cc:" RETURNED, ROLE_ERROR_RETURNED, .lead = "NCCL INFO "},
    {"graph/\\w+\\.cc:" RETURNED, ROLE_ERROR_RETURNED, .lead = "NCCL INFO "},
    {"Socket creation failed : Address family not supported", FAILURE(NO_INTERFACE), NCCL, .flags = IS_A_HINT},
    {"no socket interface found", FAILURE(NO_INTERFACE), .lead = "Bootstrap ?: ", NCCL},
    {"No usable listening interface found", FAILURE(NO_INTERFACE), NCCL},
    {"NET/Socket : no interface found", FAILURE(NO_INTERFACE), NCCL, .flags = IS_A_HINT},
    {"connecting to address  ?with family \\d+ is neither AF_INET", FAILURE(NO_INTERFACE), NCCL, .flags = IS_A_HINT},
    {"onnect to " NCCL_ADDRESS " failed (: |with error )" REASON, FAILURE(CONNECT), NCCL, .lead = "[Cc]"},
    {"connect to " NCCL_ADDRESS " returned " REASON ", exceeded error retry count", FAILURE(CONNECT), NCCL},
    {"connect returned " REASON ", exceeded error retry count", FAILURE(CONNECT), NCCL},
    {"Call to connect (failed|timeout) : " REASON, FAILURE(CONNECT), NCCL},
    {"socketPollConnect: Connect to " NCCL_ADDRESS " returned \\d+\\(" REASON "\\)", FAILURE(CONNECT), NCCL},
    {"Connect: exceeded retries", FAILURE(CONNECT), .lead = "socket(Start|Poll)", .code = ECONNREFUSED, NCCL},
    {"Connect: exceeded timeouts", FAILURE(CONNECT), .lead = "socket(Start|Poll)", .code = ETIMEDOUT, NCCL},
    {"socketPollConnect poll\\(\\) returned \\d+, no POLLOUT events", FAILURE(CONNECT), NCCL},
    {"No interface found in the same subnet as remote address", FAILURE(NO_INTERFACE), NCCL, .flags = IS_A_HINT},
    {"Call to bind failed ?: Address already in use", FAILURE(BIND), .code = EADDRINUSE, NCCL},
    {"Error while creating shared memory segment (/dev/shm/)?(?<name>\\S+) \\(size (?<bytes>\\d+)\\)(, error: " REASON ")?", FAILURE(SEGMENT), NCCL},
    {"Error while attaching to shared memory segment /dev/shm/nccl- \\(size \\d+\\)", FAILURE(HOST_ALLOCATION), NCCL},
    {"transport/shm\\.cc:\\d+( \\(\\w+\\))? NCCL WARN Cuda failure \\d+ '(?!out of memory)[^']*'", FAILURE(HOST_ALLOCATION), NCCL},
    {"alloc\\.h:\\d+( \\(\\w+\\))? NCCL WARN Cuda failure (\\d+ )?'(unknown error|invalid argument|operation not supported)'", FAILURE(HOST_ALLOCATION), NCCL,
     SAYING("the driver refused one of NCCL's allocations", "Set `NCCL_CUMEM_ENABLE=0 NCCL_CUMEM_HOST_ENABLE=0`: WSL and virtual GPUs may lack those calls. If it stays, check `dmesg -T | grep Xid`.")},
    {"Error while attaching to shared memory segment (/dev/shm/)?(?<name>\\S*) \\(size (?<bytes>\\d+)\\)(, error: " REASON ")?", FAILURE(SEGMENT), .code = ENOENT, NCCL},
    {"failed to extend /dev/shm/(?<name>\\S+) to (?<bytes>\\d+) bytes(, error: " REASON ")?", FAILURE(SEGMENT), .code = ENOSPC, NCCL},
    {"Call to posix_fallocate failed ?: " REASON, FAILURE(SEGMENT), NCCL},
    {"Call to \\w+ failed ?: Too many open files", FAILURE(LIMIT), .code = EMFILE, NCCL},
    {"Call to ibv_(reg_mr|create_cq|create_qp)\\w* failed( with error Cannot allocate memory|\\s*$)", FAILURE(LOCKED_MEMORY), NCCL},
    {"Call to ibv_modify_qp failed" WORDS, FAILURE(FABRIC), NCCL},
    {" async fatal event" WORDS, FAILURE(FABRIC), NCCL, .lead = "NET/IB : (?<device>\\w+):\\d+"},
    {"Got async (error )?event ?: port error", DETAIL(FABRIC)},
    {"NET/OFI Request \\S+ completed with error" WORDS, FAILURE(FABRIC), NCCL,
     SAYING("a transfer through libfabric failed", "Read the peer's log first. If it was alive, check `fi_info` on both hosts. On AWS, EFA needs a security group that allows all traffic from and to itself.")},
    {"failed to (open CUDA IPC handle|peer with device)" WORDS, FAILURE(NO_PEER_ACCESS), .lead = "NCCL WARN ", NCCL},
    {"Got completion (from peer " NCCL_ADDRESS " )?with (error |status=(\\w+\\()?)(?<code>\\d+)\\)?"
     "(?=(" WORDS " hca (?<device>\\w+))?)", FAILURE(FABRIC), NCCL},
    {"Duplicate GPU detected : rank (?<ranks>\\d+ and rank \\d+) both on CUDA device \\w+", FAILURE(SHARED_GPU), NCCL},
    {"Multiple Ranks are using the same GPU/Partition", FAILURE(SHARED_GPU), NCCL},
    {"Duplicated GPU device is not allowed by NCCL", FAILURE(SHARED_GPU), NCCL},
    {"mismatch in (rank count from procs \\d+ : |info from procs, nranks \\d+ vs )\\d+", FAILURE(RANKS_DISAGREE), NCCL},
    {" ranks has already checked in", FAILURE(RANKS_DISAGREE), .lead = "rank \\d+ of \\d+", NCCL},
    {"Mismatched NCCL version detected" WORDS, FAILURE(VERSIONS_DIFFER), NCCL},
    {"Invalid config \\w+ attribute value -2147483648", FAILURE(OLD_NCCL), NCCL},
    {"undefined symbol: p?nccl\\w+", FAILURE(OLD_NCCL), .flags = ONLY_IF_RAISED},
    {"CUDA driver version is insufficient for CUDA runtime version", FAILURE(OLD_DRIVER)},
    {"The NVIDIA driver on your system is too old", FAILURE(OLD_DRIVER), .flags = ONLY_IF_RAISED},
    {"Driver/library version mismatch", FAILURE(OLD_DRIVER), .flags = ONLY_IF_RAISED},
    {"system has unsupported display driver / cuda driver combination", FAILURE(OLD_DRIVER)},
    {"forward compatibility was attempted on non supported HW", FAILURE(OLD_DRIVER)},
    {"essage truncated : receiv\\w+ [\\d,]+ bytes instead of [\\d,]*\\d", FAILURE(MESSAGE_SIZE), .lead = "[Mm]", NCCL},
    {"collective mismatch error" WORDS, FAILURE(MESSAGE_SIZE), NCCL},
    {"Mismatched collective detected", FAILURE(MESSAGE_SIZE), NCCL},
    {"socketFinalizeAccept( from \\S+)?: wrong type \\d+ != \\d+", FAILURE(MESSAGE_SIZE), NCCL},
    {"Connection closed by remote peer( " NCCL_ADDRESS ")?", FAILURE(LOST_PEER), NCCL},
    {"Call to (recv|send)( from| to)? " NCCL_ADDRESS " failed : (Connection reset by peer|Broken pipe)", FAILURE(LOST_PEER), NCCL},
    {"Failed to bind NVLink SHARP" WORDS, FAILURE(NVSWITCH), NCCL, .lead = "(?<!NCCL INFO )"},
    {"nvls\\.cc:\\d+( \\(\\w+\\))? NCCL WARN Cuda failure (\\d+ )?'(?!out of memory)[^']*'", FAILURE(NVSWITCH), NCCL},
    {"MNNVL \\(cliqueSize \\d+\\) is available but not (working|supported)" WORDS, FAILURE(NVSWITCH), NCCL},

    /* CUDA. NCCL gets past the failures that it logs as INFO. */
    {"Cuda failure", ROLE_SIGN, .lead = "NCCL INFO (\\S+ ){0,2}"},
    {"CUDA out of memory(\\. Tried to allocate (?<text>(more than )?[\\d.]+ ?\\w+))?", FAILURE(GPU_MEMORY)},
    {"HIP out of memory(\\. Tried to allocate (?<text>[\\d.]+ \\w+))?", FAILURE(GPU_MEMORY)},
    {"CUDA error: out of memory", FAILURE(GPU_MEMORY)},
    {"Cuda failure (2 )?'out of memory'", FAILURE(GPU_MEMORY)},
    {"Failed to CUDA (m|c)alloc( async)? \\d+ bytes", FAILURE(GPU_MEMORY)},
    {"RESOURCE_EXHAUSTED: Out of memory" WORDS, FAILURE(GPU_MEMORY), .flags = ONLY_IF_RAISED},
    {"Out of memory allocating [\\d,]+ bytes", FAILURE(GPU_MEMORY), .flags = ONLY_IF_RAISED},
    {"invalid device ordinal", FAILURE(NO_SUCH_GPU), .lead = "(CUDA error: |Cuda failure (101 )?')"},
    {"No CUDA GPUs are available", FAILURE(NO_SUCH_GPU), .flags = ONLY_IF_RAISED},
    {"ProcessGroupNCCL is only supported with GPUs, no GPUs found", FAILURE(NO_SUCH_GPU), .flags = ONLY_IF_RAISED},
    {"system not yet initialized", FAILURE(NVSWITCH), .code = CUDA_NOT_READY},
    {"peer access is not supported between these two devices", FAILURE(NO_PEER_ACCESS)},
    {"CUDA error: (?!CUDA driver version|invalid device ordinal|system has unsupported|forward compat)(?<reason>[A-Za-z][A-Za-z ()/-]*[a-z])", FAILURE(GPU)},
    {"Cuda failure (\\S+ )?'(?!CUDA driver version|invalid device ordinal|system has unsupported|forward compat)(?<reason>[^']+)'", FAILURE(GPU)},
    {"cudaError[A-Z]\\w+: (?<reason>uncorrectable \\w+|an illegal memory access|unspecified launch failure|device-side assert)", FAILURE(GPU), .flags = ONLY_IF_RAISED},
    {"CUDA_ERROR_(?<reason>ILLEGAL_ADDRESS|LAUNCH_FAILED|ECC_UNCORRECTABLE)", FAILURE(GPU), .flags = ONLY_IF_RAISED},
    {"] Assertion `.{1,200}?` failed", DETAIL(GPU), .lead = "thread: \\[[\\d,]+"},

    /* c10d's store. */
    {"The client socket has timed out after " SPAN " while trying to connect to( " HOST_AND_PORT ")?", FAILURE(CONNECT), .code = ETIMEDOUT, TORCH},
    {"The client socket has failed to connect to any network address of " HOST_AND_PORT, FAILURE(CONNECT), TORCH},
    {"TCP client failed to connect/validate to host (?<name>\\S+):(?<port>\\d+) - timed out", ECHO(CONNECT), .code = ETIMEDOUT, TORCH},
    {"waitForInput: socket .{0,200}? timed out after (?<ms>\\d+)ms", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH},
    {"The hostname of the client socket cannot be retrieved", ROLE_SIGN, .flags = MAY_BE_LAST,
     .advice = "check that `getent hosts $(hostname)` answers at once on each host, and that every node was started."},
    {"Ping failed, invalid value returned from server", FAILURE(BIND), TORCH, .flags = ONLY_IF_RAISED,
     SAYING("another program answers at the store's port", "See which with `sudo ss -tlnp` on the host of rank 0, and give the job another port.")},
    {"Stop_waiting response is expected", FAILURE(LOST_STORE), TORCH, .flags = ONLY_IF_RAISED},
    {" expected, but not set", FAILURE(RANKS_DISAGREE), .lead = "environment variable \\w+", TORCH, .flags = ONLY_IF_RAISED,
     SAYING("a process was not told its place in the job", "Start it with `torchrun`, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT for each process.")},
    {"Timed out waiting on barrier on rank \\d+" WORDS, FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .flags = ONLY_IF_RAISED},
    {"Added key: store_based_barrier_key:\\d+ to store", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH},
    {"\\| distributed init \\(rank 0\\)", LAST_STEP("where the ranks meet and make their first collective",
     "Check that as many processes were started as the world size says. If so, " TRY_BOTH_PATHS), TORCH},
    {"The client socket has failed to connect to \\S+ \\(errno: (?<code>10[13]|11[013]) - [^)]*\\)", DETAIL(CONNECT)},
    {"connect\\(\\) timed out\\. Original timeout was (?<ms>\\d+) ms", FAILURE(CONNECT), .code = ETIMEDOUT, TORCH},
    {" network addresses of " HOST_AND_PORT " cannot be retrieved \\(gai error: (?<code>-?\\d+)[^)]*\\)", LAST_WORDS(LOOKUP), TORCH, .lead = "The IPv[46]"},
    {"The server socket has failed to listen on any local network address\\.(?=.*?(EADDRINUSE|errno: 98))(.*?(port: |\\]:|\\d:)(?<port>\\d+))?", FAILURE(BIND), .code = EADDRINUSE, TORCH, .flags = ONLY_IF_RAISED},
    {"The server socket has failed to listen on any local network address", FAILURE(BIND), TORCH, .flags = IS_A_HINT},
    {"The server socket has failed to (bind to|listen on) \\S*:(?<port>\\d+) \\(errno: 98[^)]*\\)", DETAIL(BIND)},
    {"Timed out after (?<seconds>\\d+) seconds waiting for clients\\. (?<arrived>\\d+)/(?<expected>\\d+) clients joined", FAILURE(RENDEZVOUS_TIMEOUT), TORCH},
    {"Timed out initializing process group in store based barrier.*?world_size=(?<expected>\\d+), \\w+=(?<arrived>\\d+)", FAILURE(RENDEZVOUS_TIMEOUT), TORCH},
    {"Waiting in store based barrier .*?rank: (?<rank>\\d+), .*?world_size=(?<expected>\\d+), \\w+=(?<arrived>\\d+)", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH},
    {"Completed store-based barrier", .role = ROLE_SIGN},
    /* In the default group, each rank sets the key with its number before it waits for the others'. */
    {"wait timeout after (?<ms>\\d+)ms, keys: /default_pg/0//cpu//\\d+/(rank_)?(?<ranks>\\d+)(?!\\S)", FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .flags = ONLY_IF_RAISED},
    {"wait timeout after (?<ms>\\d+)ms, keys: \\S*", FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .flags = ONLY_IF_RAISED},
    {"Socket Timeout", FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .flags = ONLY_IF_RAISED},
    {"Timeout waiting for key: \\S+", FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .flags = ONLY_IF_RAISED},
    {"ailed to recv, got 0 bytes", FAILURE(LOST_STORE), .lead = "[Ff]", TORCH, .flags = ONLY_IF_RAISED},
    {"Failed to check the \"should dump\" flag on TCPStore", FAILURE(LOST_STORE), TORCH},
    {"Detected mismatch between collectives on ranks\\.(?=( Rank (?<group_rank>\\d+) is running.*?but Rank (?<ranks>\\d+) is running)?)(?=(.*?Collectives differ in the following aspects:\\s*(?<text>.{1,160}))?)", FAILURE(CALLS_DIFFER)},
    {" failed to pass monitoredBarrier in (?<ms>\\d+) ms", FAILURE(PEERS_ABSENT), .lead = "Ranks? (?<ranks>\\d[\\d, ]*)", GLOO},
    {"successfully reached monitoredBarrier, but received errors", FAILURE(PASSED_ON), GLOO},

    /* DistributedDataParallel, and extensions that are built on first use. */
    {"DDP expects same model across all ranks, but Rank \\d+ has (?<expected>\\d+) params, while rank \\d+ has inconsistent (?<arrived>\\d+) params", FAILURE(MODELS_DIFFER)},
    {" appears not to match (sizes|strides) of the same param in process 0", FAILURE(MODELS_DIFFER), .lead = "params\\[\\d+\\].*"},
    {"Expected to have finished reduction in the prior iteration", .role = ROLE_SIGN},
    {" as PyTorch extensions root", LAST_WORDS(EXTENSION_LOCK), .lead = "Using +(?<name>\\S.*)"},
    {"Building extension module ", ROLE_SIGN, FAILURE_EXTENSION_LOCK, .flags = BEGINS_WORK},
    {"Loading extension module ", ROLE_SIGN, .failure = FAILURE_EXTENSION_LOCK},

    /* gloo. */
    {"\\[Gloo\\] Rank (?<group_rank>\\d+) is connected to (?<count>\\d+) peer ranks", ROLE_SIGN, .flags = AT_START},
    {"Using the loopback address as (?<value>fallback)", ROLE_FACT, .fact = "gloo.loopback", .flags = AT_START},
    {"Gloo connectFullMesh failed( with)?(?=.*?(?<reason>Connection refused|No route to host|Network is unreachable|timed out|Connect timeout))(?=(.*?" GLOO_ADDRESS "(?!.*remote=))?)", FAILURE(CONNECT), GLOO},
    {"Gloo connectFullMesh failed( with)?", FAILURE(LOST_PEER), GLOO, .flags = CONTINUES},
    {"SO_ERROR: " REASON ", remote=" GLOO_ADDRESS, FAILURE(CONNECT), GLOO},
    {"] connect " GLOO_ADDRESS ": " REASON, FAILURE(CONNECT), GLOO},
    {"connect: " REASON ", remote=" GLOO_ADDRESS, FAILURE(CONNECT), GLOO},
    {"Connect timeout " GLOO_ADDRESS, FAILURE(CONNECT), .code = ETIMEDOUT, GLOO},
    {"Socket (unexpectedly )?closed " GLOO_ADDRESS, FAILURE(LOST_PEER), GLOO},
    {" timeout " GLOO_ADDRESS, FAILURE(TIMEOUT), .lead = "Read|Write", GLOO},
    {"Unable to find address for: (?<name>\\S+)", FAILURE(NO_INTERFACE), GLOO},
    {"Unable to find interface for: (?<name>\\S+)", FAILURE(NO_INTERFACE), GLOO},
    {"ss1\\.ss_family == ss2\\.ss_family\\. \\d+ vs \\d+", FAILURE(CONNECT), .code = EAFNOSUPPORT, GLOO},
    {"op\\.preamble\\.length <= op\\.nbytes\\. \\d+ vs \\d+", FAILURE(MESSAGE_SIZE), GLOO},
    {"Connection closed by peer( " GLOO_ADDRESS ")?", FAILURE(LOST_PEER), GLOO},
    {"Read error " GLOO_ADDRESS ": Connection reset by peer", FAILURE(LOST_PEER), GLOO},
    {"Timed out waiting (?<ms>\\d+)ms for (recv|send) operation to complete", FAILURE(TIMEOUT), GLOO},
    {"Application timeout caused pair closure", FAILURE(TIMEOUT), GLOO},

    /* PyTorch's data loader, and the progress bar of Hugging Face's datasets. */
    {" examples/s]", ROLE_PREPARES_DATA, .lead = "\\[[\\d:]+<(?<text>[\\d:]+), +[\\d.]+"},
    {" in DataLoader worker process \\d+", ROLE_ONLY_WRAPS, .lead = "Caught \\w+"},
    {"DataLoader worker \\(pid[^)]*\\) is killed by signal: Bus error", FAILURE(SEGMENT)},
    {"DataLoader worker \\(pid[^)]*\\) is killed by signal: (Terminated|Hangup|Interrupt)", FAILURE(PASSED_ON)},
    {"DataLoader worker \\(pid[^)]*\\) is killed by signal: " REASON, FAILURE(WORKER_KILLED)},
    {"DataLoader worker \\(pid\\(s\\) [\\d, ]+\\) exited unexpectedly", FAILURE(WORKER_KILLED)},
    {"Unexpected bus error encountered in worker", FAILURE(SEGMENT)},
    {"unable to write to file </(?<name>torch_\\w+)>(: " REASON ")?", FAILURE(SEGMENT), TORCH},
    {"unable to allocate shared memory\\(shm\\) for file </(?<name>\\w+)>(: " REASON ")?", FAILURE(SEGMENT), TORCH},
    {"DefaultCPUAllocator: (can't allocate|not enough) memory", FAILURE(HOST_MEMORY), .flags = ONLY_IF_RAISED},

    /* torchrun. */
    {"Setting OMP_NUM_THREADS environment variable for each process", ROLE_SIGN, .flags = AT_START | MAY_BE_LAST, .platform = "torchrun",
     .advice = "check that every node was started, with the same --nnodes, and reaches the master: `nc -vz ADDRESS PORT`. If so, " TRY_BOTH_PATHS},
    {"Rendezvous'ing worker group", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH, .platform = "torchrun"},
    {"Error waiting on exit barrier", ECHO(TIMEOUT), .platform = "torchrun",
     SAYING("this node's ranks finished, and another node's did not", "Read the other nodes' logs. If their ranks only had more to do, as with a checkpoint, end the script with `dist.barrier()`.")},
    {"Sending process (?<pid>\\d+) closing( signal \\w+)?", ROLE_SIGNALLED, .platform = "torchrun"},
    {"failed \\(exitcode: (?<code>-?\\d+)\\)( local_rank: (?<local>\\d+) \\(pid: (?<pid>\\d+)\\))?", ROLE_FIRST_EXIT, .platform = "torchrun"},
    {"host  +: (?<host>[\\w.-]+)", .role = ROLE_NEXT_EXIT_IS_OF},
    {"host : (?<host>[\\w.-]+)", .role = ROLE_NEXT_EXIT_IS_OF},
    {"\\(local_rank: (?<local>\\d+)\\)", ROLE_NEXT_EXIT_IS_OF, .lead = "rank\\s+: (?<rank>\\d+) "},
    {"exitcode\\s+: (?<code>-?\\d+) \\(pid: (?<pid>\\d+)\\)", ROLE_EXIT, .platform = "torchrun"},
    {"Signal (?<code>[479]|11) \\(SIG\\w+\\) received by PID", ECHO(SIGNAL), .platform = "torchrun"},
    {"will restart worker group", ROLE_RESTART, .platform = "torchrun"},
    {"ChildFailedError", FAILURE(PASSED_ON), .flags = OF_THE_JOB, .platform = "torchrun"},
    {" death signal, shutting down workers", FAILURE(HANGUP), .lead = "Received (1|(Signals\\.)?SIGHUP)", .flags = OF_THE_JOB, .platform = "torchrun"},
    {" death signal, shutting down workers", FAILURE(CANCELLED), .lead = "Received \\S+", .flags = OF_THE_JOB, .platform = "torchrun"},
    {" got signal: 1\\b", FAILURE(HANGUP), .lead = "Process \\d+", .flags = OF_THE_JOB, .platform = "torchrun"},
    {" got signal: \\d+", FAILURE(CANCELLED), .lead = "Process \\d+", .flags = OF_THE_JOB, .platform = "torchrun"},
    {"RendezvousTimeoutError", FAILURE(RENDEZVOUS_TIMEOUT), TORCH, .lead = "\\.api\\.", .platform = "torchrun"},
    {"RendezvousConnectionError", FAILURE(LOST_STORE), TORCH, .lead = "\\.api\\.", .platform = "torchrun"},
    {"due to an error of type RendezvousConnectionError", FAILURE(LOST_STORE), TORCH, .lead = "has failed to (shutdown|send a keep-alive)[^']*'[^']*' ", .flags = OF_THE_JOB, .platform = "torchrun"},
    {":torch\\.distributed\\.(elastic|run)", ROLE_FACT, .lead = "(?<value>ERROR|WARNING|INFO)", .fact = "torchrun.old-logger"},
    {"RendezvousClosedError", FAILURE(PASSED_ON), .flags = ONLY_IF_RAISED, .platform = "torchrun"},

    /* Other launchers. */
    {"-- Process (?<local>\\d+) terminated with the following error", .role = ROLE_NEXT_IS_FATAL},
    {"ProcessRaisedException", FAILURE(PASSED_ON), .flags = OF_THE_JOB},
    {"ProcessExitedException", FAILURE(PASSED_ON), .flags = OF_THE_JOB},
    {" terminated with (signal (?<reason>SIG\\w+)|exit code (?<code>\\d+))", ROLE_FIRST_EXIT, .lead = "process (?<local>\\d+)"},
    {"Child process with PID (?<pid>\\d+) terminated with code (?<code>-?\\d+)", ROLE_FIRST_EXIT, .lead = "\\[rank: (?<rank>\\d+)\\] "},
    {"GLOBAL_RANK: (?<rank>\\d+), MEMBER: \\d+/(?<expected>\\d+)", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH, .platform = "lightning"},
    {"processes registered\\. Starting (ddp )?with \\d+ processes", LAST_WORDS(FIRST_CALL), .platform = "lightning"},
    {" - CUDA_VISIBLE_DEVICES: \\[", ROLE_SIGN, .lead = "LOCAL_RANK: \\d+", .platform = "lightning"},
    {"Initializing TorchBackend in DeepSpeed", LAST_STEP("where the ranks meet and make their first collective",
     "Check that every node was started, and reaches the master: `nc -vz ADDRESS PORT`. If so, " TRY_BOTH_PATHS), .platform = "deepspeed"},
    {"was not reachable via ssh", FAILURE(NO_RESOURCES), .flags = ONLY_IF_RAISED, .platform = "deepspeed", SAYING("the launcher could not log in to a host", CHECK_SSH)},
    {"ssh exited with exit code 255", ECHO(NO_RESOURCES), .lead = "pdsh@\\S+ \\S+ ", SAYING("the launcher could not log in to a host, or lost it", CHECK_SSH)},
    {"> initializing torch distributed \\.\\.\\.", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH},
    {"> compiling and loading fused kernels", LAST_STEP("where Megatron builds its kernels and makes its first collective",
     "Unless `pgrep -a ninja` shows a build, remove megatron/fused_kernels/build, which may hold an old lock. If it stays, " TRY_BOTH_PATHS)},
    {"which is below the recommended minimum of 5\\.5\\.0", ROLE_SIGN, .flags = MAY_BE_LAST, .advice = "the kernel need not be at fault: first " TRY_BOTH_PATHS},
    {"Detected a disagreement on list (length|contents) between rank0 and rank\\d+", FAILURE(CALLS_DIFFER)},
    {"Invalidate trace cache @ step \\d+", ROLE_SIGN, .flags = MAY_BE_LAST, .platform = "deepspeed",
     .advice = "look for modules that only some ranks run, such as experts or an image encoder. Under ZeRO-3, all must run the same ones in the same order."},
    {"Killing subprocess \\d+", .role = ROLE_SIGN},
    {"exits with return code = (?<code>-?\\d+)", ROLE_FIRST_EXIT, .flags = OF_THE_JOB, .platform = "deepspeed"},
    {"values were not passed to `accelerate launch`", ROLE_SIGN, .flags = AT_START, .platform = "accelerate"},
    {"Tried to launch distributed communication on port `(?<port>\\d+)`", FAILURE(BIND), .code = EADDRINUSE, TORCH, .platform = "accelerate"},
    {"' returned non-zero exit status \\d+", FAILURE(PASSED_ON), .lead = "\\.py'.*\\]", .flags = ONLY_IF_RAISED | OF_THE_JOB},
    {"' died with <Signals\\.\\w+: (?<code>\\d+)>", FAILURE(SIGNAL), .flags = ONLY_IF_RAISED | OF_THE_JOB},
    {"noticed that process rank (?<rank>\\d+) with PID \\d+ on node (?<host>\\S+) exited on signal (?<code>\\d+)", FAILURE(SIGNAL)},
    {"Process name: \\[(\\[\\d+,\\d+\\]|[^\\s,]+@\\d+),(?<rank>\\d+)\\]", .role = ROLE_NEXT_EXIT_IS_OF},
    {"Exit code:    (?<code>[1-9]\\d*)", .role = ROLE_EXIT},
    {"MPI_ABORT was invoked on rank (?<rank>\\d+) in communicator MPI_COMM_WORLD", FAILURE(EXIT)},
    {"has exited due to process rank (?<rank>\\d+) with PID", FAILURE(EXIT)},
    {"Remote daemon: \\S+ on node (?<host>[\\w.-]+)", FAILURE(HOST_LOST),
     SAYING("mpirun lost its daemon on a host", "Check that host for a reboot, an eviction or a memory kill, with `dmesg -T | tail`. If it happens at the start, check the firewall between the hosts.")},
    {"connect\\(\\) to [\\d.:]+ failed(: " REASON ")?", FAILURE(CONNECT), .lead = "(Message: +|_connect\\] )", SAYING("Open MPI could not reach a peer", CHOOSE_MPIS_INTERFACE)},
    {"was unable to complete a TCP connection", ECHO(CONNECT), .lead = "process or daemon ",
     SAYING("mpirun's daemons could not reach each other", "They use any TCP port: open the firewall between the hosts. Give them the interface with `--mca oob_tcp_if_include NAME`.")},
    {"received unexpected process identifier", FAILURE(NO_INTERFACE), SAYING("Open MPI dialled an address that several hosts have", CHOOSE_MPIS_INTERFACE)},

    /* vLLM and SGLang. */
    {"WorkerProc (hit an exception|failed to start|failed)\\.", ROLE_NEXT_IS_FATAL, .platform = "vllm"},
    {"EngineCore (encountered a fatal error|failed to start|hit an exception)", ROLE_NEXT_IS_FATAL, .platform = "vllm"},
    {"Error executing method \\S+ This might cause deadlock", ROLE_NEXT_IS_FATAL, .platform = "vllm"},
    {"Exception in worker \\w+ while processing method", ROLE_NEXT_IS_FATAL, .platform = "vllm"},
    {"Worker proc (?<title>VllmWorker-(?<local>\\d+)) died unexpectedly( \\(exit code: (?<code>-?\\d+)\\))?", ROLE_FIRST_EXIT, .platform = "vllm"},
    {"Worker \\w+ pid (?<pid>\\d+) died, exit code: (?<code>-?\\d+)", ROLE_FIRST_EXIT, .platform = "vllm"},
    {"RayWorkerProc rank=\\[(?<rank>\\d+)[\\d, ]*\\] died unexpectedly", FAILURE(EXIT), .platform = "vllm"},
    {"Waiting for creating a placement group of specs for (?<seconds>\\d+) seconds(\\. specs=\\[[^\\]]{0,100}\\]?)?", LAST_WORDS(NO_RESOURCES), .platform = "vllm"},
    {"Cannot provide a placement group" WORDS, FAILURE(NO_RESOURCES), .platform = "vllm"},
    {" core engine proc\\(s\\) to connect", LAST_WORDS(RENDEZVOUS_TIMEOUT), .lead = "Waiting for \\d+ local, \\d+ remote", .platform = "vllm"},
    {"Did not receive response from front-end process( within \\d+ minutes?)?", FAILURE(RENDEZVOUS_TIMEOUT), .platform = "vllm"},
    {"Timed out waiting for engine core processes to start", FAILURE(TIMEOUT), .platform = "vllm"},
    {"No available shared memory broadcast block found in \\d+ seconds", LAST_WORDS(TIMEOUT), .platform = "vllm",
     SAYING("vLLM's engine waits for a worker that is busy or stuck", "That line does not mean that /dev/shm is full. At start-up, `top` shows whether a compiler still runs. If none does, try `--disable-custom-all-reduce`, `NCCL_P2P_DISABLE=1` and `--enforce-eager` in turn.")},
    {" distributed_init_method=\\S+ backend=\\w+", LAST_WORDS(RENDEZVOUS_TIMEOUT), TORCH, .platform = "vllm"},
    {"Waiting for (init message from front-end|READY message from DP Coordinator)", LAST_WORDS(RENDEZVOUS_TIMEOUT), .platform = "vllm"},
    {"generating GPU P2P access cache", LAST_STEP("in vLLM's test of peer access between the GPUs",
     "Skip the test with `--disable-custom-all-reduce` and `NCCL_P2P_DISABLE=1`. If that cures it, have PCIe ACS and the IOMMU corrected."), .platform = "vllm"},
    {"Capturing (CUDA graph|cudagraphs for|the model for CUDA graphs)", LAST_STEP("in the capture of CUDA graphs", WITHOUT_GRAPHS("`--enforce-eager`"))},
    {"is disabled because this process group spans across nodes", LAST_STEP("as the ranks open their message queue across hosts",
     "The server guesses its own address for that queue. On each host, set VLLM_HOST_IP or SGLANG_HOST_IP to one that the others can reach.")},
    {"Every node should have a unique IP address", FAILURE(NO_INTERFACE), .flags = ONLY_IF_RAISED, .platform = "vllm",
     SAYING("vLLM and Ray disagree on the nodes' addresses", "On each node, before `ray start`, set VLLM_HOST_IP to the address that `ray list nodes` gives for it.")},
    {"The number of required \\w+ exceeds the total number of available", FAILURE(NO_RESOURCES), .flags = ONLY_IF_RAISED, .platform = "vllm"},
    {"RayChannelTimeoutError", FAILURE(TIMEOUT), .lead = "exceptions\\.", .platform = "ray"},
    {"DeepEP error: (CPU recv timeout|timeout \\(dispatch CPU\\))", FAILURE(TIMEOUT)},
    {"RPC call to \\w+ timed out", FAILURE(TIMEOUT), .platform = "vllm"},
    {"Engine iteration timed out", FAILURE(TIMEOUT), .platform = "vllm"},
    {"EngineDeadError", FAILURE(PASSED_ON), .platform = "vllm"},
    {"Engine (core initialization failed|process failed to start|core proc \\S+ died)", FAILURE(PASSED_ON), .platform = "vllm"},
    {"WorkerProc initialization failed", FAILURE(PASSED_ON), .platform = "vllm"},
    {"Worker failed with error '", FAILURE(PASSED_ON), .platform = "vllm"},
    {"Executor failed\\.", FAILURE(PASSED_ON), .flags = ONLY_IF_RAISED, .platform = "vllm"},
    {"cancelled\\s*$", FAILURE(PASSED_ON), .lead = "RuntimeError: ", .platform = "vllm"},
    {"vLLM is using nccl==[\\d.]*", DETAIL(INIT_UNFINISHED), NCCL, .flags = AT_START | IF_LAST, .platform = "vllm"},
    {"Initializing a V1 LLM engine", ROLE_SIGN, .flags = AT_START, .platform = "vllm"},
    {"Scheduler hit an exception", ROLE_NEXT_IS_FATAL, .platform = "sglang"},
    {"Init torch distributed begin", DETAIL(RENDEZVOUS_TIMEOUT), TORCH, .flags = AT_START | IF_LAST, .platform = "sglang"},
    {"Init torch distributed ends", ROLE_SIGN, .platform = "sglang"},
    {"Init parallel begin", DETAIL(RENDEZVOUS_TIMEOUT), TORCH, .flags = AT_START | IF_LAST, .platform = "sglang"},
    {"Init parallel ends", ROLE_SIGN, .platform = "sglang"},
    {"Capture [\\w ]{0,30}graph begin", LAST_STEP("in the capture of CUDA graphs", WITHOUT_GRAPHS(SGLANG_WITHOUT_GRAPHS)), .platform = "sglang"},
    {"Capturing batches", LAST_STEP("in the capture of CUDA graphs", WITHOUT_GRAPHS(SGLANG_WITHOUT_GRAPHS))},
    {"Server couldn't get a response from detokenizer", LAST_WORDS(TIMEOUT), .platform = "sglang"},
    {"sglang is using nccl==[\\d.]*", DETAIL(INIT_UNFINISHED), NCCL, .flags = AT_START | IF_LAST, .platform = "sglang"},
    {"Subprocess (?<title>\\S+) \\(pid=(?<pid>\\d+)\\) crashed with exit code (?<code>-?\\d+)", ROLE_FIRST_EXIT, .platform = "sglang"},
    {" scheduler died during initialization \\(exit code: (?<code>-?\\d+)\\)", ROLE_FIRST_EXIT, .lead = "Rank (?<local>\\d+)", .platform = "sglang"},
    {" scheduler is dead", FAILURE(EXIT), .lead = "Rank (?<local>\\d+)", .platform = "sglang"},
    {"could finish the model loading, but there are other ranks that didn't", FAILURE(TIMEOUT), .platform = "sglang"},
    {" hit an exception: ", ROLE_NEXT_IS_FATAL, .lead = "TpModelWorkerClient|DataParallelController|okenizer(Manager|Router)", .platform = "sglang"},
    {"atchdog timeout \\(self\\.watchdog_timeout=(?<seconds>\\d+)[\\d.]*, self\\.soft=True\\)", LAST_WORDS(TIMEOUT), .lead = "[Ww]", .platform = "sglang"},
    {"atchdog timeout \\(self\\.watchdog_timeout=(?<seconds>\\d+)", FAILURE(TIMEOUT), .lead = "[Ww]", .platform = "sglang"},
    {" is not available in \\d+ seconds\\. (?=\\w+ is used by)", FAILURE(BIND), .lead = "(nccl|dist_init)_port at (?<port>\\d+)", .code = EADDRINUSE, TORCH, .platform = "sglang"},
    {"Received sigquit from a child process", FAILURE(PASSED_ON), .flags = OF_THE_JOB, .platform = "sglang"},

    /* Ray. */
    {"\\[repeated \\d+x across cluster\\]", ROLE_FOLDED, .platform = "ray"},
    {"RayTaskError", ROLE_ONLY_WRAPS, .platform = "ray"},
    {"killed due to the node running low on memory", FAILURE(HOST_MEMORY), .flags = OF_THE_JOB, .platform = "ray"},
    {"killed due to memory pressure \\(OOM\\)", FAILURE(HOST_MEMORY), .flags = OF_THE_JOB, .platform = "ray"},
    {"has been marked dead because the detector has missed too many heartbeats", FAILURE(HOST_LOST), .lead = "((ip|address): (?<host>[\\d.]+) (and node name: \\S+ )?)?", .flags = OF_THE_JOB, .platform = "ray"},
    {"A worker died or was killed while executing a task(.*?Worker IP address: (?<host>\\S+).*?Worker PID: (?<pid>\\d+))?", FAILURE(EXIT), .platform = "ray"},
    {"The actor died (unexpectedly|because of an error)", FAILURE(PASSED_ON), .platform = "ray"},
    {"The actor is dead because its worker process has died", FAILURE(EXIT), .platform = "ray"},
    {"The actor is dead because its node has died", FAILURE(HOST_LOST), .flags = OF_THE_JOB, .platform = "ray"},
    {"No available node types can fulfill " WORDS, LAST_WORDS(NO_RESOURCES), .platform = "ray"},
    {"The following resource request cannot be scheduled right now" WORDS, LAST_WORDS(NO_RESOURCES), .platform = "ray"},
    {"Placement group creation timed out", FAILURE(NO_RESOURCES), .flags = ONLY_IF_RAISED, .platform = "ray"},
    {"Connecting to existing Ray cluster at address: \\S*\\d", LAST_STEP("as the job connects to Ray", CHECK_RAYS_HEAD), .platform = "ray"},
    {"Failed to connect to GCS at address \\S+", LAST_WORDS(CONNECT), .platform = "ray", SAYING("a process can't reach Ray's head", CHECK_RAYS_HEAD)},
    {"Failed to connect to GCS within \\d+ seconds", ECHO(CONNECT), .platform = "ray", SAYING("a process can't reach Ray's head", CHECK_RAYS_HEAD)},
    {"have not registered within the timeout", LAST_STEP("as Ray waits for its workers to start",
     "Give Ray only the cores that the job may use, as in `ray.init(num_cpus=8)`, and check `ulimit -u`. The workers' errors are in /tmp/ray/session_latest/logs."), .platform = "ray"},
    {"The worker group startup timed out after (?<seconds>\\d+)[\\d.]* seconds waiting for \\d+ workers", FAILURE(NO_RESOURCES), .platform = "ray"},

    /* CuPy and JAX. */
    {"TCPStore is not available", FAILURE(STORE_UNAVAILABLE), .lead = "RuntimeError: "},
    {"Barrier timed out\\.(.*?tasks that reached the barrier: (?<arrived>\\d+)/(?<expected>\\d+))?", FAILURE(RENDEZVOUS_TIMEOUT), XLA, .flags = CONTINUES},
    {"/job:jax_worker/replica:0/task:(?<ranks>\\d+)(?=\\s*$|\\\\n)", ROLE_NAMES_A_PEER, .lead = "(^|: |\\\\n)", .flags = CONTINUES},
    {"DEADLINE_EXCEEDED: (Deadline Exceeded|GetKeyValue\\(\\) timed out)", FAILURE(RENDEZVOUS_TIMEOUT), XLA},
    {"The following tasks are unhealthy \\(stopped sending heartbeats\\)", FAILURE(LOST_PEER), XLA, .flags = CONTINUES},
    {"Terminating process because the (JAX distributed|coordinator|Coordination) ", FAILURE(PASSED_ON), XLA},
    {"Termination timeout for `[^`]*` of (?<seconds>\\d+) seconds exceeded", FAILURE(TIMEOUT), XLA},
    {" and may be stuck", LAST_WORDS(TIMEOUT), XLA, .lead = "This thread has been waiting for .*",
     SAYING("XLA waits for a device that has not come to a collective", "Check that every process runs the same computations in the same order. If it is the first, " TRY_BOTH_PATHS)},
    {"Thread is unstuck", .role = ROLE_SIGN},

    /* Slurm, Kubernetes and the kernel. */
    {"Detected \\d+ oom[_-]kill event", FAILURE(HOST_MEMORY), .flags = OF_THE_JOB, .platform = "slurm"},
    {"step creation (temporarily|still) disabled, retrying", LAST_STEP("as srun waits for resources that another step holds",
     "See the steps with `squeue -s`. Give the inner srun `--overlap`, or start the job with sbatch, and not from `srun --pty`."), .platform = "slurm"},
    {"srun: error: (?<host>[\\w.-]+): task (?<task>\\d+): Out Of Memory", FAILURE(HOST_MEMORY), .platform = "slurm"},
    {"srun: error: (?<host>[\\w.-]+): task (?<task>\\d+): (?<reason>Killed|Segmentation fault|Bus error|Illegal instruction)", FAILURE(SIGNAL), .platform = "slurm"},
    {"srun: error: Node failure on (?<host>[\\w.-]+)", FAILURE(HOST_LOST), .platform = "slurm"},
    {"srun: error: [\\w.-]+: tasks? [\\d,-]+: (Exited with exit code \\d+|Aborted)", FAILURE(PASSED_ON), .flags = OF_THE_JOB, .platform = "slurm"},
    {" CANCELLED AT \\S+ DUE TO NODE FAILURE", FAILURE(HOST_LOST), .flags = OF_THE_JOB, .platform = "slurm"},
    {" CANCELLED AT \\S+( DUE TO [A-Z ]*[A-Z])?", FAILURE(CANCELLED), .lead = "(STEP|JOB) \\S+ ON \\S+", .flags = OF_THE_JOB, .platform = "slurm"},
    {"OOMKilled(?!\"?: ?false)", FAILURE(HOST_MEMORY), .flags = OF_THE_JOB, .platform = "kubernetes"},
    {"ut of memory: Kill(ed)? process (?<pid>\\d+) \\((?<name>[^)]*)\\)", FAILURE(HOST_MEMORY), .lead = "[Oo]"},
    {"NVRM: Xid \\(PCI:(?<name>[^)]*)\\): (?<code>\\d+)(, pid='?(?<pid>\\d+))?" REST, FAILURE(XID)},
    {"GPU has fallen off the bus", FAILURE(XID), .code = 79},
    {"AMD-Vi: Event logged \\[IO_PAGE_FAULT", FAILURE(NO_PEER_ACCESS), .lead = "nvidia \\S+ ",
     SAYING("the IOMMU blocked a GPU's access to memory", "Turn the IOMMU off on that host, or boot it with `iommu=pt`. Until then, set `NCCL_P2P_DISABLE=1`.")},
};

// clang-format on

const size_t message_count = G_N_ELEMENTS(messages);
