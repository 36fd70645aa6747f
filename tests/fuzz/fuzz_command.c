/* A job's command, as the agent reads it to see whether it can start warm. */
#include "daemon/core/agent/state.h"
#include "tests/fuzz/fuzz.h"

static void check(const struct job_spec *spec, struct arena *arena)
{
    struct warm_command command = warm_command_of(spec, arena);

    if (command.obstacle)
        return;
    REQUIRE(command.interpreter.count && strstr(command.interpreter.items[0], "python"));
    REQUIRE(spec->script ? strstr(spec->script, command.words) != NULL
                         : command.arguments.count > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(arena_free) struct arena arena = {0};
    CLEANUP(free_pointer) char *text = fuzz_text(data, size);
    struct job_spec listed = {0};

    check(&(struct job_spec){.script = text}, &arena);
    for (char *rest = text; rest;)
        *ARENA_APPEND(&arena, listed.argv.items, listed.argv.count) = strsep(&rest, " ");
    check(&listed, &arena);
    return 0;
}
