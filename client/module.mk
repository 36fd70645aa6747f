PRODUCTS += $(BUILD)/bin/trainctl

$(BUILD)/bin/trainctl: private LDLIBS += $(PROTO_LDLIBS)
$(BUILD)/bin/trainctl: $(call objects,$(wildcard client/*.c)) $(PROTO_ARCHIVES)
	$(LINK)
