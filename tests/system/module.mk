# `make test-system` installs the Debian package on containers that boot systemd. It needs root.

.PHONY: test-system
test-system: all doubles $(DEMO) $(VENV_READY)
	BUILD=$(abspath $(BUILD)) VENV=$(abspath $(VENV)) MAKE=$(MAKE) \
		DEB_PACKAGES='$(DEB_PACKAGES)' tests/system/run $(PYTEST_ARGS)
