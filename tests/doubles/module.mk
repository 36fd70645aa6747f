# Strict doubles of NVIDIA's libraries, in $(DOUBLES). machine.h says how to configure them.
#
# A program gets them through LD_LIBRARY_PATH=$(DOUBLES). A unit test gets them with
#   $(call unit_tests,AREA): private LDLIBS += $(WITH_DOUBLES)
#   $(call unit_tests,AREA): | doubles
# A double in a subfolder adds its library to the target `doubles`; its objects get NVIDIA's headers.

DOUBLES := $(BUILD)/doubles
WITH_DOUBLES = -L$(DOUBLES) -l:$(notdir $(CUDA_DOUBLE)) \
	-Wl,--disable-new-dtags,-rpath,$(abspath $(DOUBLES))

# The headers that this machine lacks come from NVIDIA's wheels.
toolkit_has = $(and $(CUDA_MAJOR),$(wildcard $(CUDA_HOME)/include/$(1) /usr/include/$(1)))
NVIDIA_WHEELS := $(strip $(if $(call toolkit_has,nvml.h),,nvidia-nvml-dev==13.0.87) \
	$(if $(call toolkit_has,nccl.h),,nvidia-nccl-cu13==2.28.9) \
	$(if $(CUDA_MAJOR),,nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85))
WHEELS_DIR := $(BUILD:%/sanitized=%)/wheels
NVIDIA_HEADERS := $(if $(NVIDIA_WHEELS),\
	$(WHEELS_DIR)/ready-$(firstword $(shell echo $(NVIDIA_WHEELS) | cksum)))
NVIDIA_CPPFLAGS := $(CUDA_CPPFLAGS) -idirafter $(WHEELS_DIR)/nvidia/cu13/include \
	-idirafter $(WHEELS_DIR)/nvidia/nccl/include

$(NVIDIA_HEADERS):
	$(call say,PIP) rm -rf $(@D) && $(PYTHON) -m venv $(@D)/pip && $(@D)/pip/bin/pip install --quiet \
		--disable-pip-version-check --no-deps --target $(@D) $(NVIDIA_WHEELS) && \
		rm -rf $(@D)/pip $(@D)/nvidia/*/lib && touch $@

LINT_NEEDS += $(NVIDIA_HEADERS)
LINT_FLAGS += $(NVIDIA_CPPFLAGS)

$(BUILD)/obj/tests/doubles/%.o: private override CPPFLAGS += $(NVIDIA_CPPFLAGS)
$(call objects,$(wildcard tests/doubles/*.c tests/doubles/*/*.c)): | $(NVIDIA_HEADERS)
$(DOUBLES)/%: private LDLIBS += -shared -Wl,-soname,$(@F) -Wl,-z,defs

NVML_DOUBLE := $(DOUBLES)/libnvidia-ml.so.1
$(NVML_DOUBLE): $(call objects,tests/doubles/nvml.c)
	$(LINK)

# One library is both the runtime and the driver. Its symbols carry the real runtime's version.
CUDA_DOUBLE := $(DOUBLES)/libcudart.so.$(or $(CUDA_MAJOR),13)
$(CUDA_DOUBLE): private LDLIBS += -Wl,--default-symver
$(CUDA_DOUBLE): $(call objects,$(wildcard tests/doubles/cuda/*.c))
	$(LINK)
$(DOUBLES)/libcuda.so.1: $(CUDA_DOUBLE)
	@ln -sf $(<F) $@

# The product's backend, for programs that find none in lib/: unit tests, and all with no toolkit.
$(CUDA_OBJECTS): private override CPPFLAGS += $(if $(CUDA_MAJOR),,$(NVIDIA_CPPFLAGS))
$(CUDA_OBJECTS): | $(if $(CUDA_MAJOR),,$(NVIDIA_HEADERS))
$(DOUBLES)/libtraind-cuda.so: private LDLIBS += $(WITH_DOUBLES) -ldl
$(DOUBLES)/libtraind-cuda.so: $(CUDA_OBJECTS) $(LIB_COMMON) $(CUDA_DOUBLE)
	$(LINK)

.PHONY: doubles
doubles: $(NVML_DOUBLE) $(DOUBLES)/libcuda.so.1 $(DOUBLES)/libtraind-cuda.so
TEST_NEEDS += doubles

include $(wildcard tests/doubles/*/module.mk)
