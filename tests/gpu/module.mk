# The cases in this folder run against the doubles as unit tests. gpu.h says how to add one.

GPU_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/gpu/test_*.c))
UNIT_TESTS += $(GPU_TESTS)

$(GPU_TESTS): private LDLIBS += -lcmocka $(WORKER_LDLIBS) $(WITH_DOUBLES)
$(GPU_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(WORKER_ARCHIVES) | doubles
	$(LINK)
