# The demo, with its kernel on the CUDA double.
DEMO_ON_DOUBLES := $(BUILD)/tests/demo-on-doubles
TEST_NEEDS += $(DEMO_ON_DOUBLES)

$(call objects,tests/doubles/demo/kernel.c): private override CFLAGS += -O3
$(DEMO_ON_DOUBLES): private LDLIBS += $(DEMO_LDLIBS) $(WITH_DOUBLES)
$(DEMO_ON_DOUBLES): $(DEMO_OBJECT) $(call objects,tests/doubles/demo/kernel.c) | $(LIBTRAIND) doubles
	$(LINK)
