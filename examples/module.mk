# `make demo` trains on two CPU workers; `make demo GPUS=N` on N workers with a GPU each.
# DEMO_OPTIONS='--steps 200' goes to the program.

DEMO := $(BUILD)/examples/demo
DEMO_OBJECT := $(call objects,examples/demo/train.c)
DEMO_LDLIBS = -L$(BUILD)/lib -ltraind -lm -Wl,-rpath,'$$ORIGIN/../lib'
TEST_NEEDS += $(DEMO)

$(DEMO_OBJECT): private override CFLAGS += -O3
$(DEMO): private LDLIBS += $(DEMO_LDLIBS)
$(DEMO): $(DEMO_OBJECT) | $(LIBTRAIND)
	$(LINK)

# The runtime is linked in, so the program also starts on a machine that has no CUDA. It holds
# machine code for every GPU, since a driver cannot compile the PTX of a newer toolkit.
ifneq ($(and $(CUDA_MAJOR),$(wildcard $(CUDA_HOME)/bin/nvcc)),)
$(DEMO): private LDLIBS += -L$(CUDA_LIB) -lcudart_static -lstdc++ -ldl -lrt
$(DEMO): $(BUILD)/obj/examples/demo/network.o
$(BUILD)/obj/examples/demo/network.o: examples/demo/network.cu examples/demo/network.h
	$(call say,NVCC) mkdir -p $(@D) && $(CUDA_HOME)/bin/nvcc -O2 -arch=all-major -Xcompiler -fPIC \
		-c -o $@ $<
endif

.PHONY: demo
demo: all $(DEMO)
	@TRAIND_BUILD=$(abspath $(BUILD)) $(BUILD)/bin/trainctl run \
		$(if $(GPUS),-n $(GPUS) -g 1) examples/demo/job.yaml
