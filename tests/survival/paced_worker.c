/* paced_worker.c - a training loop with no model, whose pace its environment sets.
 *
 * Each step takes a batch, prints its samples, sleeps, and meets the other ranks. It checkpoints
 * its position when asked to stop and every CHECKPOINT_EVERY steps.
 *
 *   SAMPLES, EPOCHS       the work; a step is 12 samples over all ranks
 *   WORK_MS, LOAD_MS      a step's time in its own code, and in loading
 *   SLOW_RANK, SLOW_MS    one rank's further time in its own code
 *   FINISH_WHEN           a file: until it exists, epochs go on past EPOCHS
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <traind.h>
#include <unistd.h>

static int must(int result)
{
    if (result >= 0)
        return result;
    fprintf(stderr, "%s\n", traind_last_error());
    exit(EXIT_FAILURE);
}

static long setting(const char *name, long preset)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : preset;
}

static void pass_position(const char *directory, const char *mode, traind_position *position)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/position", directory);
    FILE *file = fopen(path, mode);
    if (!file ||
        (*mode == 'r' ? fread(position, sizeof *position, 1, file)
                      : fwrite(position, sizeof *position, 1, file)) != 1 ||
        fclose(file) != 0)
        abort();
}

static void save(traind_worker *worker, traind_position position)
{
    const char *directory;

    if (traind_rank(worker) == 0) {
        must(traind_checkpoint_begin(NULL, &directory));
        pass_position(directory, "w", &position);
    }
    must(traind_checkpoint_finish(TRAIND_NO_STEP, NULL));
}

static void work(traind_worker *worker, const traind_batch *batch)
{
    const traind_batch_info *info = traind_batch_get_info(batch);
    const int32_t *samples = traind_batch_data(batch, 0, "x");

    int before = traind_progress_switch(TRAIND_WAITING_FOR_DATA);
    usleep(setting("LOAD_MS", 0) * 1000);
    traind_progress_switch((traind_activity)before);
    printf("epoch %ld:", (long)info->epoch);
    for (int64_t i = 0; i < info->count; i++)
        printf(" %d", samples[i]);
    printf("\n");
    fflush(stdout);
    usleep(setting("WORK_MS", 5) * 1000);
    if (setting("SLOW_RANK", -1) == traind_rank(worker))
        usleep(setting("SLOW_MS", 0) * 1000);
}

static int is_done(traind_worker *worker, traind_position position)
{
    const char *file = getenv("FINISH_WHEN");
    int32_t done = !file || access(file, F_OK) == 0;

    if (position.consumed || position.epoch < setting("EPOCHS", 1))
        return 0;
    must(traind_host_broadcast(worker, &done, 1, TRAIND_INT32, 0));
    return done;
}

int main(void)
{
    traind_field field = {.name = "x", .dtype = TRAIND_INT32};
    traind_loader_options options = TRAIND_LOADER_OPTIONS;
    traind_position position = {0};
    traind_worker *worker;
    traind_source *source;
    traind_loader *loader;
    traind_batch *batch = NULL;
    const char *directory;
    static int32_t samples[100000];

    for (int i = 0; i < 100000; i++)
        samples[i] = i;
    options.global_batch_size = 12;
    options.shuffle = 1;
    int stop = must(traind_should_stop());
    must(traind_open(NULL, &worker));
    must(traind_source_array(&field, samples, setting("SAMPLES", 100000), &source));
    must(traind_loader_open(worker, source, &options, &loader));
    must(traind_checkpoint_to_resume(&directory));
    if (directory) {
        pass_position(directory, "r", &position);
        must(traind_loader_restore(loader, &position));
    }
    for (long step = 1; !stop && !is_done(worker, position); step++) {
        while (must(traind_loader_next(loader, &batch)) == 0)
            continue;
        work(worker, batch);
        stop = must(traind_should_stop());
        traind_loader_position(loader, &position);
        if (stop || step % setting("CHECKPOINT_EVERY", LONG_MAX) == 0)
            save(worker, position);
    }
    return 0;
}
