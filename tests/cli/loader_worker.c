/* loader_worker.c - iterate a loader over 0..99, and print this worker's devices and what it got.
 */
#include <stdio.h>
#include <stdlib.h>
#include <traind.h>

enum {
    SAMPLES = 100
};

static int must(int result)
{
    if (result >= 0)
        return result;
    fprintf(stderr, "%s\n", traind_last_error());
    exit(EXIT_FAILURE);
}

int main(void)
{
    traind_field field = {.name = "x", .dtype = TRAIND_INT32};
    traind_loader_options options = TRAIND_LOADER_OPTIONS;
    traind_placement placement = TRAIND_PLACEMENT;
    traind_worker *worker;
    traind_source *source;
    traind_loader *loader;
    int32_t samples[SAMPLES];

    for (int i = 0; i < SAMPLES; i++)
        samples[i] = i;
    options.global_batch_size = 20;
    options.shuffle = 1;
    must(traind_resolve(NULL, &placement));
    must(traind_open(NULL, &worker));
    must(traind_source_array(&field, samples, SAMPLES, &source));
    must(traind_loader_open(worker, source, &options, &loader));

    printf(
        "{\"local_rank\": %d, \"primary\": %d, \"peers\": %d, \"visible\": \"%s\", \"samples\": [",
        traind_local_rank(worker), placement.devices[TRAIND_PRIMARY],
        traind_device_count(worker) - 1, getenv("CUDA_VISIBLE_DEVICES"));
    const char *separator = "";
    for (traind_batch *batch = NULL; must(traind_loader_next(loader, &batch)) > 0;) {
        int32_t rows[SAMPLES];
        int64_t count = traind_batch_get_info(batch)->count;
        must(traind_copy_to_host(worker, TRAIND_PRIMARY, rows, traind_batch_data(batch, 0, "x"),
                                 (size_t)count * sizeof *rows));
        for (int64_t i = 0; i < count; i++, separator = ", ")
            printf("%s%d", separator, rows[i]);
    }
    puts("]}");
    traind_loader_close(loader);
    traind_source_close(source);
    traind_close(worker);
    return 0;
}
