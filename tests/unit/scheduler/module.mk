$(call unit_tests,scheduler): $(BUILD)/obj/tests/unit/scheduler/fixture.o \
	$(call objects,$(wildcard daemon/core/scheduler/*.c)) $(LIB_COMMON)
