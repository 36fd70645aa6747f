# `make install` (PREFIX, DESTDIR) and `make deb`.

PACKAGES += help2man

# Holds bin/ and lib/, which stay side by side: programs find each other relative to themselves.
PROGRAM_PREFIX ?= $(PREFIX)
UNIT_DIR ?= $(PREFIX)/lib/systemd/system
PKGCONFIG_DIR ?= $(PREFIX)/lib/pkgconfig
CLUSTER_FILE := /etc/traind/cluster.yaml
# systemd looks under no other prefix, so with another nothing is written outside it.
IS_SYSTEM_PREFIX := $(filter /usr /usr/local,$(PREFIX:%/=%))

MANUALS := $(patsubst %,$(BUILD)/man/%.1,trainctl traind traind-head traind-agent)

$(BUILD)/man/trainctl.1: private ABOUT := submit and manage training jobs
$(BUILD)/man/traind.1: private ABOUT := the head and the agent of a training pool
$(BUILD)/man/traind-head.1: private ABOUT := keep a pool's queue and place its jobs
$(BUILD)/man/traind-agent.1: private ABOUT := offer a machine to a pool and run its workers
# traind-head.1 is the help of `traind head`.
$(BUILD)/man/%.1: $(BUILD)/bin/trainctl $(BUILD)/bin/traind deploy/manual.h2m
	$(call say,MAN) mkdir -p $(@D) && set -- $(subst -, ,$*) && \
		help2man --no-info --name="$(ABOUT)" --source='traind $(VERSION)' --help-option="$$2 --help" \
		--include=deploy/manual.h2m --output=$@ $(BUILD)/bin/$$1 && \
		sed -i '/^.SH NAME/{n;s/^[a-z]*/$*/}' $@

# $(call built,FOLDER) gives the products there. $(call fill,TEMPLATE,FILE) installs a template.
built = $(sort $(filter $(BUILD)/$(1)/%,$(PRODUCTS)))
fill = sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@PROGRAM_PREFIX@|$(PROGRAM_PREFIX)|' \
	-e 's|@VERSION@|$(VERSION)|' $(1) | install -D -m 644 /dev/stdin "$(DESTDIR)"$(2)

install: all $(MANUALS)
	install -D -t "$(DESTDIR)$(PROGRAM_PREFIX)/bin" $(call built,bin)
	install -D -m 644 -t "$(DESTDIR)$(PROGRAM_PREFIX)/lib" $(filter-out $(LIBTRAIND),$(call built,lib))
	ln -sf libtraind.so.0 "$(DESTDIR)$(PROGRAM_PREFIX)/lib/libtraind.so"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" worker/include/*.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include/traind" worker/include/traind/*.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" $(MANUALS)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/traind" docs/*.md
	install -D -t "$(DESTDIR)$(PREFIX)/share/traind" deploy/slurm-pool
	install -D -m 644 deploy/systemd/sysusers.conf "$(DESTDIR)$(PREFIX)/lib/sysusers.d/traind.conf"
	@$(call fill,deploy/traind.pc,"$(PKGCONFIG_DIR)/traind.pc")
	@set -e; for unit in $(notdir $(wildcard deploy/systemd/*.service)); do \
		$(call fill,deploy/systemd/$$unit,"$(UNIT_DIR)/$$unit"); done
ifneq ($(IS_SYSTEM_PREFIX),)
	test -e "$(DESTDIR)$(CLUSTER_FILE)" || install -D -m 644 deploy/cluster.yaml "$(DESTDIR)$(CLUSTER_FILE)"
ifeq ($(DESTDIR),)
	ldconfig
	test ! -d /run/systemd/system || { systemd-sysusers traind.conf && systemctl daemon-reload; }
endif
endif

DEB_PACKAGES := debhelper dpkg-dev
DEB_SOURCE := $(BUILD)/deb

# Leaves $(BUILD)/traind_VERSION_ARCH.deb. One package serves every machine, so its libraries
# keep to a folder of their own.
.PHONY: deb
deb: all $(MANUALS)
	deploy/install-packages $(DEB_PACKAGES)
	rm -rf $(DEB_SOURCE)
	$(MAKE) -s install DESTDIR=$(abspath $(DEB_SOURCE))/files PREFIX=/usr \
		PROGRAM_PREFIX=/usr/lib/traind UNIT_DIR=/lib/systemd/system \
		PKGCONFIG_DIR=/usr/lib/$$(dpkg-architecture --query DEB_HOST_MULTIARCH)/pkgconfig
	cp -r deploy/debian $(DEB_SOURCE)
	sed -i -e 's/@VERSION@/$(VERSION)/' -e "s/@DATE@/$$(date -R)/" $(DEB_SOURCE)/debian/changelog
	cd $(DEB_SOURCE) && MAKEFLAGS=-s DH_QUIET=1 debian/rules binary
