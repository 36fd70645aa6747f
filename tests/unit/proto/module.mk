$(call unit_tests,proto): private LDLIBS += $(PROTO_LDLIBS)
$(call unit_tests,proto): $(PROTO_ARCHIVES)
