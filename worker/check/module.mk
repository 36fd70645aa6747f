TRAIND_CHECK := $(BUILD)/bin/traind-check
$(TRAIND_CHECK): private LDLIBS += $(WORKER_LDLIBS)
$(TRAIND_CHECK): $(call objects,$(wildcard worker/check/*.c)) $(WORKER_ARCHIVES)
	$(LINK)
PRODUCTS += $(TRAIND_CHECK)
