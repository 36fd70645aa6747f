/* fixture.h - load specs from text, in a temporary directory that is the current one. */
#pragma once

#include "config/config.h"
#include "tests/unit/unit.h"

extern struct arena arena;
extern struct error err;
extern char directory[];

int enter_directory(void **state);
int leave_directory(void **state);
void save(const char *path, const char *text);
/* Each of these takes one setting, or NULL. */
struct job_spec good_job(const char *text, const char *setting);
const char *job_error(const char *text, const char *setting);
struct cluster_spec good_cluster(const char *text);
const char *cluster_error(const char *text);
