# The agent reads what the shim writes, so it links the same code for it.
$(LIB_DAEMON): $(call objects,daemon/shim/facts.c daemon/shim/packet.c daemon/shim/process.c)

PRODUCTS += $(BUILD)/bin/traind $(BUILD)/bin/traind-shim
$(BUILD)/bin/traind-shim: $(call objects,$(wildcard daemon/shim/*.c)) $(LIB_COMMON)
	$(LINK)

# Loaded into users' Pythons, so never built with a sanitizer.
WARM_LIBRARY := $(BUILD)/obj/daemon/shim/warm/getenv.so
$(WARM_LIBRARY): daemon/shim/warm/getenv.c
	$(call say,CC) mkdir -p $(@D) && $(CC) $(CPPFLAGS) -std=c11 -O2 -Wall -Werror -fPIC -shared -s -o $@ $<

WARM_CPPFLAGS := -DWARM_LIBRARY='"$(WARM_LIBRARY)"'
LINT_FLAGS += $(WARM_CPPFLAGS)
$(call objects,daemon/shim/warm_host.c): private override CPPFLAGS += $(WARM_CPPFLAGS)
# Link-time optimisation would assemble the embedded files elsewhere.
$(call objects,daemon/shim/warm_host.c): private override CFLAGS += -fno-lto
$(call objects,daemon/shim/warm_host.c): $(WARM_LIBRARY) daemon/shim/warm/interpreter.py
