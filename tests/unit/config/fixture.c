#include "tests/unit/config/fixture.h"

#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct arena arena;
struct error err;
char directory[] = "/tmp/traind-config-XXXXXX";

int enter_directory(void **state)
{
    (void)state;
    return mkdtemp(directory) && setenv("PWD", directory, 1) == 0 ? chdir(directory) : -1;
}

int leave_directory(void **state)
{
    (void)state;
    arena_free(&arena);
    return directory_remove(directory, &err);
}

void save(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        abort();
}

static int load_job(const char *text, const char *setting, struct job_spec *job)
{
    save("job.yaml", text);
    return job_spec_load("job.yaml", (struct strings){&setting, setting != NULL}, &arena, job,
                         &err);
}

struct job_spec good_job(const char *text, const char *setting)
{
    struct job_spec job;

    if (load_job(text, setting, &job) < 0)
        fail_msg("%s", err.message);
    return job;
}

const char *job_error(const char *text, const char *setting)
{
    return load_job(text, setting, &(struct job_spec){0}) < 0 ? err.message : "accepted";
}

struct cluster_spec good_cluster(const char *text)
{
    struct cluster_spec cluster;

    save("c.yaml", text);
    if (cluster_spec_load("c.yaml", &arena, &cluster, &err) < 0)
        fail_msg("%s", err.message);
    return cluster;
}

const char *cluster_error(const char *text)
{
    save("c.yaml", text);
    return cluster_spec_load("c.yaml", &arena, &(struct cluster_spec){0}, &err) < 0 ? err.message
                                                                                    : "accepted";
}
