$(LIB_DAEMON): $(call objects,$(wildcard daemon/replay/*.c))
