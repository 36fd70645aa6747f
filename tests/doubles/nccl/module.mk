NCCL_DOUBLE := $(DOUBLES)/libnccl.so.2
$(NCCL_DOUBLE): private LDLIBS += $(WITH_DOUBLES)
$(NCCL_DOUBLE): $(call objects,$(wildcard tests/doubles/nccl/*.c)) $(CUDA_DOUBLE)
	$(LINK)
doubles: $(NCCL_DOUBLE)
