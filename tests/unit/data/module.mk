DATA_TESTS := $(call unit_tests,data)
DATA_FIXTURE := $(call objects,tests/unit/data/fixture.c)

# Each mutant is test_cuda, linked with a copy of slot.c that lacks the call of one wait.
DATA_MUTANTS := $(addprefix $(BUILD)/tests/unit/data/without_,\
	wait_until_copied wait_until_consumed wait_until_staging_is_free)

$(DATA_TESTS) $(DATA_MUTANTS): private LDLIBS += $(WORKER_LDLIBS) $(WITH_DOUBLES)
$(DATA_TESTS): $(DATA_FIXTURE) $(WORKER_ARCHIVES) | doubles
$(BUILD)/tests/unit/data/test_mutants: | $(DATA_MUTANTS) $(BUILD)/tests/unit/data/test_cuda

$(DATA_MUTANTS:=.c): $(BUILD)/tests/unit/data/without_%.c: worker/data/slot.c
	$(call say,SED) mkdir -p $(@D) && sed 's/$*(slot, i, err)/0/' $< >$@ && ! cmp -s $< $@
$(call objects,$(DATA_MUTANTS:=.c)): private override CFLAGS += -Wno-unused
$(DATA_MUTANTS): %: $(call objects,%.c tests/unit/data/test_cuda.c) $(DATA_FIXTURE) \
	$(WORKER_ARCHIVES) | doubles
	$(LINK)
