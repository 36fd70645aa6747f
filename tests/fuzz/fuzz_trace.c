/* The CSV file of `traind replay`. */
#include "daemon/replay/trace.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(arena_free) struct arena arena = {0};
    CLEANUP(free_pointer) char *text = fuzz_text(data, size);
    struct trace trace = {0};
    struct error err = {0};

    if (!fuzz_accepted(trace_parse("trace.csv", text, size, &arena, &trace, &err), &err))
        return 0;
    for (size_t i = 0; i < trace.count; i++) {
        const struct trace_job *job = &trace.jobs[i];

        REQUIRE(job->duration_ms >= 0 && job->gpus >= 0 && job->gpus <= MAX_TRACE_GPUS);
        REQUIRE(i == 0 || job[-1].submitted_ms <= job->submitted_ms);
        REQUIRE(!job->user || strlen(job->user) <= size);
    }
    return 0;
}
