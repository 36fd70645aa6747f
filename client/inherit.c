/* inherit.c - what a job gets from its submitter: most variables, and the umask. */
#include "client/job_line.h"
#include "common/memory.h"
#include "config/config.h"
#include "proto/environment.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* These describe the submitter's own place in another job, and would mislead a framework. */
/* clang-format off */
static const char *const left_behind[] = {
    /* torchrun, and launchers that copy it */
    "RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME", "NODE_RANK", "CROSS_RANK",
    "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "CROSS_SIZE",
    "LOCAL_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_*", "PET_*",
    "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
    /* Slurm, LSF and MPI */
    "SLURM_*", "SLURMD_*", "SRUN_*", "LSB_*", "JSM_*", "PMI_*", "PMIX_*", "OMPI_COMM_WORLD_*",
    "MV2_COMM_WORLD_*", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
    /* traind, when one job submits another */
    ENV_JOB_ID, ENV_JOB_NAME, ENV_ATTEMPT, ENV_NODE, ENV_NUM_NODES, ENV_GPUS, ENV_DEVICES,
    ENV_SIMULATED, ENV_RUN_DIR, ENV_CHECKPOINT, ENV_COLLECTIVE_PORT, ENV_ATTEMPT_KEY, ENV_REPORTS,
    ENV_PROGRESS, ENV_RUN_DIR_UNSHARED, "TRAIND_WORKER",
    /* systemd, and the shell's account of where it is */
    "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_FDS", "LISTEN_PID", "JOURNAL_STREAM",
    "HOSTNAME", "PWD", "OLDPWD", "_",
};
/* clang-format on */

static bool is_left_behind(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(left_behind); i++)
        if (fnmatch(left_behind[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_set_by_job(const struct job_spec *job, const char *entry, size_t name_length)
{
    for (size_t i = 0; i < job->env.count; i++)
        if (strncmp(job->env.items[i], entry, name_length + 1) == 0)
            return true;
    return false;
}

void inherit_environment(struct job_spec *job, struct arena *arena)
{
    struct strings env = {0};

    for (char **entry = environ; *entry; entry++) {
        if (!env_entry_is_valid(*entry))
            continue;
        size_t length = strcspn(*entry, "=");
        const char *name = arena_strndup(arena, *entry, length);
        bool first_of_its_name = getenv(name) == *entry + length + 1;
        if (first_of_its_name && !is_left_behind(name) && !is_set_by_job(job, *entry, length))
            strings_add(arena, &env, *entry);
    }
    for (size_t i = 0; i < job->env.count; i++)
        strings_add(arena, &env, job->env.items[i]);
    job->env = env;

    mode_t mask = umask(0);
    umask(mask);
    job->umask = (struct optional){true, mask};
}
