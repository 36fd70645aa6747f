$(call unit_tests,head): private LDLIBS += $(DAEMON_LDLIBS)
$(call unit_tests,head): $(call objects,tests/unit/head/rig.c) $(DAEMON_ARCHIVES)
