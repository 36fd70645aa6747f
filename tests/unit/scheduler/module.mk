SCHEDULER_OBJECTS := $(call objects,$(wildcard daemon/core/scheduler/*.c))

$(call unit_tests,scheduler): $(BUILD)/obj/tests/unit/scheduler/fixture.o $(SCHEDULER_OBJECTS) \
	$(LIB_COMMON)
$(BUILD)/tests/unit/scheduler/test_replay: \
	$(call objects,daemon/replay/trace.c daemon/replay/simulation.c config/typing.c)
$(BUILD)/tests/bench/scheduler: $(SCHEDULER_OBJECTS)
