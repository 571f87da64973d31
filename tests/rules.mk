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
