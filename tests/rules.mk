SIM := $(BUILD)/sim
SIM_CUDA := $(SIM)/libcuda.so.1
SIM_NCCL := $(SIM)/libnccl.so.2
SIM_OTHER_NCCL := $(SIM)/libnccl.so.2.other
JOB := $(BUILD)/tests/job
TEST_FLAGS := -Itests/sim -fPIC -pthread
SIM_NCCL_SOURCES := $(wildcard tests/sim/nccl_*.c)
JOB_OBJECTS := $(call objects,$(addprefix tests/jobs/,job.c gpu_steps.c nccl_steps.c))

$(BUILD)/obj/tests/sim/%.o $(BUILD)/obj/tests/jobs/%.o: PART_FLAGS = $(TEST_FLAGS)

# The real driver binds its own calls, and the real NCCL does not.
$(SIM_CUDA): $(call objects,$(wildcard tests/sim/cuda_*.c))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -pthread -Wl,-soname,$(@F),-Bsymbolic -o $@ $^

# In a folder of its own, since most machines that run the tests have none.
SIM_NVML := $(SIM)/nvml/libnvidia-ml.so.1
$(SIM_NVML): $(call objects,tests/sim/nvml.c)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -pthread -Wl,-soname,$(@F),-Bsymbolic -o $@ $^

$(SIM_NCCL): SIM_VERSION := 23207
$(SIM_OTHER_NCCL): SIM_VERSION := 21801
$(SIM_NCCL) $(SIM_OTHER_NCCL): $(SIM_NCCL_SOURCES) $(wildcard tests/sim/*.h include/*/*.h) $(SIM_CUDA)
	$(COMPILE) $(TEST_FLAGS) -DSIM_NCCL_VERSION=$(SIM_VERSION) -shared -Wl,-soname,$(@F) -o $@ \
	    $(SIM_NCCL_SOURCES) $(SIM_CUDA) -ldl

# Linked by soname and bound lazily, so that the same job runs on any real NCCL.
LINK_JOB = mkdir -p $(@D) && $(CC) $(CFLAGS) -Wl,-z,lazy -o $@ $^ -ldl
$(JOB): $(JOB_OBJECTS) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB)
$(JOB).so: $(JOB_OBJECTS) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -shared -Wl,-Bsymbolic
$(JOB)-other.so: $(JOB_OBJECTS) $(SIM_OTHER_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -shared -Wl,-Bsymbolic

$(BUILD)/obj/tests/sim/nccl_%.o: PART_FLAGS = $(TEST_FLAGS) -DSIM_NCCL_VERSION=22809
$(JOB)-static: $(JOB_OBJECTS) $(call objects,$(SIM_NCCL_SOURCES) tests/jobs/static_nccl.c) $(SIM_CUDA)
	$(LINK_JOB) -pthread

# The C example, against the real headers and runtime, both ways of linking it.
CUDA_HOME ?= /usr/local/cuda
NCCL_HOME ?= $(CUDA_HOME)
EXAMPLES := $(BUILD)/examples/graph_hang-shared $(BUILD)/examples/graph_hang-static
$(BUILD)/examples/%-shared: RUNTIME := -lcudart -Wl,-rpath,$(CUDA_HOME)/lib64
$(BUILD)/examples/%-static: RUNTIME := -lcudart_static -ldl -lrt -pthread
$(EXAMPLES): examples/graph_hang.c $(SIM_NCCL)
	@mkdir -p $(@D)
	$(COMPILE) -isystem $(NCCL_HOME)/include -isystem $(CUDA_HOME)/include -o $@ $^ \
	    -L$(CUDA_HOME)/lib64 $(RUNTIME) -Wl,--allow-shlib-undefined

HAZARDS := $(BUILD)/tests/hazards
$(HAZARDS): $(call objects,tests/jobs/hazards.c) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -pthread -Wl,-z,now

OTHER_PROFILER := $(BUILD)/tests/other_profiler.so
$(OTHER_PROFILER): $(call objects,tests/jobs/other_profiler.c)
	$(LINK_JOB) -shared

PROBE := $(BUILD)/tests/probe.so
$(PROBE): $(call objects,tests/jobs/probe.c) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -shared

# A unit test's name says which side it is linked to. Taking the shim's objects from an archive
# leaves its hooks out.
UNITS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
SHIM_ARCHIVE := $(BUILD)/tests/shim.a
$(SHIM_ARCHIVE): $(filter $(BUILD)/obj/preload/base/% $(BUILD)/obj/preload/record/% \
    %/deadline.o %/step_numbers.o,$(SHIM_OBJECTS))
	mkdir -p $(@D) && rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/obj/tests/unit/shim_%.o: PART_FLAGS = $(SHIM_FLAGS)
$(BUILD)/obj/tests/unit/analyzer_%.o: PART_FLAGS = $(ANALYZER_FLAGS)
$(BUILD)/tests/unit/shim_%: $(BUILD)/obj/tests/unit/shim_%.o $(SHIM_ARCHIVE)
	mkdir -p $(@D) && $(CC) $(CFLAGS) -o $@ $^ -lcmocka $(SHIM_LIBS)
$(BUILD)/tests/unit/analyzer_%: $(BUILD)/obj/tests/unit/analyzer_%.o $(ANALYZER_OBJECTS)
	mkdir -p $(@D) && $(CC) $(CFLAGS) -o $@ $^ -lcmocka $(ANALYZER_LIBS)
.SECONDARY:

GENERATE := $(BUILD)/tests/generate
$(BUILD)/obj/tests/campaign/%.o: PART_FLAGS = $(SHIM_FLAGS)
$(GENERATE): $(call objects,$(wildcard tests/campaign/*.c)) $(SHIM_ARCHIVE)
	mkdir -p $(@D) && $(CC) $(CFLAGS) -o $@ $^ $(SHIM_LIBS)

.PHONY: test-programs demo test test-frameworks test-newest test-full bench fuzz test-gpu test-gpu-versions lint format
test-programs: all $(SIM_NVML) $(JOB) $(JOB).so $(JOB)-other.so $(JOB)-static $(PROBE) $(OTHER_PROFILER) $(HAZARDS) $(UNITS) $(GENERATE)

# These call make again, since the flags depend on the packages that they have just installed.
REMAKE = $(MAKE) --no-print-directory -s -j$$(nproc)
export BUILD

demo:
	@scripts/install-deps build
	@$(REMAKE) all $(JOB)
	@scripts/demo

# Most scenarios wait for a deadline, so more of them run at once than there are cores.
WORKERS ?= 5
# A live job's test can lose a race with the machine's load. The first failure is still printed.
SECOND_TRY ?= --second-try --max-suite-reruns 5 --rerun-show-tracebacks -rfER
test:
	@scripts/install-deps test
	@$(REMAKE) test-programs
	@$(BUILD)/venv/bin/pytest -q -n $(WORKERS) --dist worksteal -m 'not full' $(SECOND_TRY) $(TESTS)

test-frameworks:
	@scripts/install-deps frameworks
	@$(REMAKE) test-programs
	@$(BUILD)/venv/bin/pytest -q -n 3 --dist loadgroup -m full $(TESTS)

test-newest:
	@scripts/install-deps newest
	@$(REMAKE) test-programs
	@TEST_VLLM=newest $(BUILD)/newest/venv/bin/pytest -q -n 3 -m full \
	    --ignore tests/scenarios/test_packages.py $(TESTS)

test-full: test test-frameworks test-newest
	@scripts/install-deps full
	@$(REMAKE) $(COST)
	@$(BUILD)/venv/bin/pytest -q -n 2 tests/full $(TESTS)
	@$(BUILD)/venv/bin/python tests/campaign/campaign.py 10000 1000000
	@$(MAKE) --no-print-directory lint LINT_DEPTH=225000
	@$(MAKE) --no-print-directory fuzz
	@[ ! -e /dev/nvidiactl ] || $(MAKE) --no-print-directory test-gpu-versions

COST := $(BUILD)/tests/cost
$(BUILD)/obj/tests/bench/%.o: PART_FLAGS = $(TEST_FLAGS)
$(BUILD)/tests/libnccl.so.null: $(BUILD)/obj/tests/bench/null_nccl.o
	mkdir -p $(@D) && $(CC) $(CFLAGS) -shared -Wl,-soname,$(@F) -o $@ $^
$(COST): $(BUILD)/obj/tests/bench/cost.o $(BUILD)/tests/libnccl.so.null
	$(LINK_JOB) -pthread -Wl,-rpath,'$$ORIGIN'

ENQUEUE := $(BUILD)/tests/enqueue
LAUNCH := $(BUILD)/tests/launch
PROFILER_COST := $(BUILD)/tests/profiler_cost
$(LAUNCH): $(BUILD)/obj/tests/bench/launch.o $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB)
$(ENQUEUE) $(PROFILER_COST): $(BUILD)/tests/%: $(BUILD)/obj/tests/bench/%.o \
    $(BUILD)/obj/tests/bench/two_ranks.o $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -rdynamic

bench:
	@scripts/install-deps bench
	@$(REMAKE) test-programs $(COST) $(ENQUEUE) $(LAUNCH) $(PROFILER_COST)
	@for script in $(or $(BENCH),$(basename $(notdir $(wildcard tests/bench/*.py)))); do \
	    $(BUILD)/venv/bin/python tests/bench/$$script.py || exit; done

FUZZ := $(BUILD)/fuzz
FUZZ_SECONDS ?= 1200
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
fuzz:
	@scripts/install-deps fuzz
	@$(REMAKE) $(GENERATE)
	@$(REMAKE) BUILD=$(FUZZ) CC=clang CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' $(FUZZ)/fuzz_inputs
	@python3 tests/fuzz/seed.py $(FUZZ)/corpus
	cd $(FUZZ) && G_SLICE=always-malloc ./fuzz_inputs -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
	    -rss_limit_mb=8192 -print_final_stats=1 corpus

$(BUILD)/obj/tests/fuzz/%.o: PART_FLAGS = $(ANALYZER_FLAGS)
$(BUILD)/fuzz_inputs: $(BUILD)/obj/tests/fuzz/fuzz_inputs.o $(ANALYZER_OBJECTS)
	$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(ANALYZER_LIBS)

# Uses this machine's CUDA toolkit, and its own Python: that needs pytest, PyTorch, CuPy and JAX.
GPU_PYTHON ?= python3
test-gpu:
	@scripts/install-deps build
	@GPU_PYTHON=$(GPU_PYTHON) scripts/install-deps gpu
	@$(REMAKE) all $(JOB) $(OTHER_PROFILER) $(EXAMPLES)
	@$(GPU_PYTHON) -m pytest --gpu -q $(TESTS)

# vLLM and SGLang each pin a PyTorch of their own, so SERVER_PYTHONS lists Pythons that have them.
ON_GPU := -m pytest --gpu -q
ON_ANY_NCCL := $(patsubst %,tests/scenarios/test_%.py,deadlines deaths faults healthy quick_jobs)
ON_NEW_NCCL := $(patsubst %,tests/scenarios/test_%.py,gpu_hazards links nccl_diagnostics profiler several_faults)
test-gpu-versions: test-gpu
	@scripts/install-deps newest
	@scripts/install-deps old-gpu-nccl
	@TEST_NCCL=$(BUILD)/old-gpu-nccl/nvidia/nccl/lib $(GPU_PYTHON) $(ON_GPU) $(ON_ANY_NCCL) \
	    -k 'not first_collective' $(TESTS)
	@TEST_NCCL=$(BUILD)/new-nccl/nvidia/nccl/lib $(GPU_PYTHON) $(ON_GPU) $(ON_ANY_NCCL) \
	    $(ON_NEW_NCCL) $(TESTS)
	@$(BUILD)/newest/venv/bin/python $(ON_GPU) -k 'not cupy and not jax' \
	    $(patsubst %,tests/scenarios/test_%.py,crossing_waits differential frameworks inspect_nccl stacks why) $(TESTS)
	@for python in $(SERVER_PYTHONS); do \
	    $$python $(ON_GPU) tests/scenarios/test_whole_*.py $(TESTS) || exit; done

C_SOURCES = $(shell find analyzer examples introspect preload tests -name '*.c')
CXX_SOURCES = $(shell find tests -name '*.cpp')
C_FILES = $(C_SOURCES) $(CXX_SOURCES) $(shell find analyzer include introspect preload tests -name '*.h')
LINT_FLAGS = $(LANGUAGE) $(WARNINGS) -Werror -Ipreload $(ANALYZER_FLAGS) -Itests/sim \
    -isystem $(BUILD)/headers -DSIM_NCCL_VERSION=1

with_biome = $(if $(wildcard $(BUILD)/biome),$(BUILD)/biome/bin/biome $(1) analyzer/output/page/page.js analyzer/output/page/page.css,\
    @echo "no micromamba, so the page's script was not linted")

lint:
	@scripts/install-deps lint
	@$(REMAKE) lint-checks

# How many states the static analyzer explores in a function. Its own default, which test-full uses,
# takes several times as long.
LINT_DEPTH ?= 30000
LINTED := $(BUILD)/lint/$(LINT_DEPTH)

# A folder includes only itself and those before it.
SHIM_FOLDERS := base loader record libs facts folder stacks gpu nccl profiler waits snapshot watchdog hooks
ANALYZER_FOLDERS := common model graph report rules output sources watch cli

.PHONY: lint-c lint-includes lint-checks
lint-includes:
	scripts/check-includes preload $(SHIM_FOLDERS)
	scripts/check-includes analyzer $(ANALYZER_FOLDERS)
lint-c: $(patsubst %.c,$(LINTED)/%.o,$(C_SOURCES))
lint-checks: lint-includes lint-c
	@clang-format --dry-run --Werror $(C_FILES)
	clang-tidy --quiet $(CXX_SOURCES) -- -Wall -Wextra -isystem \
	    $$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') 2>/dev/null
	$(BUILD)/venv/bin/ruff check -q
	$(BUILD)/venv/bin/ruff format -q --check
	$(BUILD)/venv/bin/mypy --no-error-summary analyzer examples packaging
	shellcheck .ci/run scripts/* examples/*/*.sh examples/*/*.sbatch packaging/*.bash
	$(call with_biome,lint --error-on-warnings)
	@echo "lint: clean"

$(LINTED)/%.o: %.c .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(LINT_FLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(LINT_DEPTH) 2>/dev/null
	$(CC) $(LINT_FLAGS) -O2 -MMD -MP -c -o $@ $<

format:
	@clang-format -i $(C_FILES)
	$(BUILD)/venv/bin/ruff format -q
