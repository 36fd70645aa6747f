$(call unit_tests,common): $(LIB_COMMON)
