$(call unit_tests,report): private LDLIBS += $(WORKER_LDLIBS)
$(call unit_tests,report): $(WORKER_ARCHIVES)
