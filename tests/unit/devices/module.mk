$(call unit_tests,devices): private LDLIBS += $(WORKER_LDLIBS) $(WITH_DOUBLES)
$(call unit_tests,devices): $(WORKER_ARCHIVES) | doubles
