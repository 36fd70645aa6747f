# tests/unit/AREA/test_NAME.c is one cmocka program. Each AREA/module.mk says what it links.

# $(call unit_tests,AREA) gives the programs of an area.
unit_tests = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/$(1)/test_*.c))

UNIT_TESTS += $(call unit_tests,*)

$(BUILD)/tests/unit/%: private LDLIBS += -lcmocka
$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o
	$(LINK)

include $(wildcard tests/unit/*/module.mk)
