# `make wheel` puts the Python package, with the programs inside it, in dist/.

PACKAGES += python3-dev

# Found beside the library, which it shares with ctypes.
QUICK_MODULE := $(BUILD)/lib/libtraind-python.so
PYTHON_HEADERS := $$(pkg-config --cflags python3 | sed 's/-I/-isystem /g')
LINT_FLAGS += $(PYTHON_HEADERS)
$(call objects,worker/python/native/quick.c): private override CPPFLAGS += $(PYTHON_HEADERS)
$(QUICK_MODULE): private LDLIBS += -shared $(LIBTRAIND).0 -Wl,-z,now -Wl,-rpath,'$$ORIGIN'
$(QUICK_MODULE): $(call objects,worker/python/native/quick.c) $(LIB_COMMON) $(LIBTRAIND).0
	$(LINK)
PRODUCTS += $(QUICK_MODULE)

.PHONY: wheel
wheel: all
	TRAIND_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .
