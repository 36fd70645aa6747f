LIB_COMMON := $(BUILD)/obj/libcommon.a
$(LIB_COMMON): $(call objects,$(wildcard common/*.c))
