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

$(SIM_NCCL): SIM_VERSION := 23207
$(SIM_OTHER_NCCL): SIM_VERSION := 21801
$(SIM_NCCL) $(SIM_OTHER_NCCL): $(SIM_NCCL_SOURCES) $(wildcard tests/sim/*.h include/*/*.h) $(SIM_CUDA)
	$(COMPILE) $(TEST_FLAGS) -DSIM_NCCL_VERSION=$(SIM_VERSION) -shared -Wl,-soname,$(@F) -o $@ \
	    $(SIM_NCCL_SOURCES) $(SIM_CUDA)

# Linked by soname and bound lazily, so that the same job runs on any real NCCL.
LINK_JOB = mkdir -p $(@D) && $(CC) $(CFLAGS) -Wl,-z,lazy -o $@ $^ -ldl
$(JOB): $(JOB_OBJECTS) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB)
$(JOB).so: $(JOB_OBJECTS) $(SIM_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -shared -Wl,-Bsymbolic
$(JOB)-other.so: $(JOB_OBJECTS) $(SIM_OTHER_NCCL) $(SIM_CUDA)
	$(LINK_JOB) -shared -Wl,-Bsymbolic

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
