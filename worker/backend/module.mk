# The CUDA backend, a plugin. `make CUDA_HOME=none` builds as if there were no toolkit.

CUDA_HOME ?= $(or $(patsubst %/bin/nvcc,%,$(shell command -v nvcc)),/usr/local/cuda)
CUDA_MAJOR := $(shell sed -n 's/^\#define CUDART_VERSION *\(1[2-9]\|[2-9].\)...$$/\1/p' \
	$(CUDA_HOME)/include/cuda_runtime_api.h 2>/dev/null)

CUDA_OBJECTS := $(call objects,$(wildcard worker/backend/cuda/*.c))
CUDA_PLUGIN := $(BUILD)/lib/libtraind-cuda.so
$(call objects,worker/backend/cuda/scramble.c): worker/backend/cuda/scramble.ptx

ifdef CUDA_MAJOR
CUDA_CPPFLAGS := -idirafter $(CUDA_HOME)/include
CUDA_LIB := $(firstword $(wildcard $(CUDA_HOME)/lib64) $(CUDA_HOME)/lib)
$(CUDA_OBJECTS): private override CPPFLAGS += $(CUDA_CPPFLAGS)
$(CUDA_PLUGIN): private LDLIBS += -shared -Wl,-z,defs -L$(CUDA_LIB) -l:libcudart.so.$(CUDA_MAJOR) \
	-ldl -Wl,--enable-new-dtags,-rpath,$(CUDA_LIB)
$(CUDA_PLUGIN): $(CUDA_OBJECTS) $(LIB_COMMON)
	$(LINK)
PRODUCTS += $(CUDA_PLUGIN)
else
$(LIBTRAIND): | $(BUILD)/obj/no-cuda
$(BUILD)/obj/no-cuda:
	@echo 'The CUDA backend is left out: no toolkit of version 12 or later (set CUDA_HOME to one).'
	@mkdir -p $(@D) && touch $@
endif
