$(call unit_tests,collective): private LDLIBS += $(WORKER_LDLIBS) $(WITH_DOUBLES)
$(call unit_tests,collective): $(WORKER_ARCHIVES) | doubles
$(BUILD)/tests/unit/collective/test_nccl: private LDLIBS += -l:$(notdir $(NCCL_DOUBLE))
