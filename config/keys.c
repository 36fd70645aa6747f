/* keys.c - every key of a job file and a cluster file. schema.h says how to add one. */
#include "common/memory.h"
#include "config/schema.h"

#define KIB INT64_C(1024)
#define MIB (KIB * KIB)
#define PIB (MIB * MIB * KIB)
#define DAY_MS INT64_C(86400000)
#define MOST_CPUS (INT64_C(65536) * WHOLE)

#define CHOICES(names, first) .choices = (names), .min = (first), .max = COUNT_OF(names) - 1

static const char *const booleans[] = {"false", "true"};
static const char *const use_gpu_names[] = {
    [USE_GPU_AUTO] = "auto", [USE_GPU_YES] = "true", [USE_GPU_NO] = "false"};
static const char *const placement_names[] = {[PLACEMENT_PACK] = "PACK",
                                              [PLACEMENT_SPREAD] = "SPREAD",
                                              [PLACEMENT_STRICT_PACK] = "STRICT_PACK",
                                              [PLACEMENT_STRICT_SPREAD] = "STRICT_SPREAD"};
static const char *const gpu_id_names[] = {[GPU_IDS_UUID] = "uuid", [GPU_IDS_INDEX] = "index"};
static const char *const score_order_names[] = {[SCORE_MAX] = "max", [SCORE_MIN] = "min"};

/* These have no presets, since the pool's values come first: see scaling_spec_inherit. */
#define SCALING(field) .offset = offsetof(struct scaling_spec, field)

static const struct key resource_keys[] = {
    {"GPU", .type = &gpus_type, SCALING(gpus), .max = MAX_GPUS_IN_NODE * WHOLE,
     .otherwise = "by `use_gpu`", .doc = "GPUs for each worker. A fraction is a share of one GPU."},
    {"CPU", .type = &thousandths_type, SCALING(cpus), .max = MOST_CPUS,
     .doc = "CPUs reserved for each worker."},
    {"memory", .type = &size_type, SCALING(memory), .min = MIB, .max = PIB,
     .doc = "Memory reserved for each worker."},
    {0},
};

static const struct key scaling_keys[] = {
    {"num_workers", .type = &integer_type, SCALING(num_workers), .min = 1,
     .max = MAX_WORKERS_IN_JOB, .otherwise = "`1`", .doc = "Workers in each attempt."},
    {"workers_per_node", .type = &integer_type, SCALING(workers_per_node), .min = 1,
     .max = MAX_WORKERS_IN_JOB, .otherwise = "the fewest nodes, evenly filled",
     .doc = "Workers on each node."},
    {"use_gpu", .type = &choice_type, SCALING(use_gpu), CHOICES(use_gpu_names, USE_GPU_AUTO),
     .otherwise = "`auto`", .doc = "`auto` gives each worker one GPU if the pool has any."},
    {"resources_per_worker", .type = &section_type, .keys = resource_keys},
    {"accelerator_type", .type = &model_type, SCALING(accelerator_type), .otherwise = "any",
     .doc = "The GPU model that the job needs."},
    {"placement_strategy", .type = &choice_type, SCALING(placement),
     CHOICES(placement_names, PLACEMENT_PACK), .otherwise = "`PACK`",
     .doc = "Prefer few nodes or many; insist on one node, or on a node for each worker."},
    {0},
};

#define JOB(field) .offset = offsetof(struct job_spec, field)

static const struct key failure_keys[] = {
    {"max_failures", .type = &integer_type, JOB(failure.max_failures), .min = -1, .max = 1000000,
     .preset = "0", .doc = "Restarts after the job's own failures; -1 for no limit."},
    {"requeue", .type = &boolean_type, JOB(failure.requeue), CHOICES(booleans, 0), .preset = "true",
     .doc = "Restart after losing a node."},
    {0},
};

static const struct key checkpoint_keys[] = {
    {"num_to_keep", .type = &integer_type, JOB(checkpoint.num_to_keep), .min = 1, .max = 1000000,
     .otherwise = "all", .doc = "Checkpoints to keep."},
    {"checkpoint_score_attribute", .type = &name_type, JOB(checkpoint.score_attribute),
     .otherwise = "the newest are kept", .doc = "The reported metric that ranks checkpoints."},
    {"checkpoint_score_order", .type = &choice_type, JOB(checkpoint.score_order),
     CHOICES(score_order_names, 0), .preset = "max", .doc = "Which end of that metric is best."},
    {0},
};

const struct key job_keys[] = {
    {"name", .type = &name_type, JOB(name), .otherwise = "chosen by trainctl",
     .doc = "What lists and commands call the job."},
    {"command", .type = &command_type, .otherwise = "required", .doc = "What each worker runs."},
    {"workdir", .type = &path_type, JOB(workdir), .preset = ".", .otherwise = "where trainctl runs",
     .doc = "The directory in which workers start."},
    {"storage", .type = &path_type, JOB(storage), .otherwise = "the pool's",
     .doc = "The parent of the job's run directory."},
    {"env", .type = &env_type, JOB(env), .doc = "Variables set on top of the submitter's."},
    {"scaling", "scaling_config", .type = &section_type, JOB(scaling), .keys = scaling_keys},
    {"failure", .type = &section_type, .keys = failure_keys},
    {"checkpoint", .type = &section_type, .keys = checkpoint_keys},
    {"gpu_ids", .type = &choice_type, JOB(gpu_ids), CHOICES(gpu_id_names, 0), .preset = "uuid",
     .doc = "How `CUDA_VISIBLE_DEVICES` names GPUs; `index` suits programs that parse it."},
    {"grace_period", .type = &duration_type, JOB(grace_period_ms), .max = DAY_MS, .preset = "30s",
     .doc = "Time to checkpoint before being killed. A failure or a cancel allows 10s at most."},
    {"time_limit", .type = &time_limit_type, JOB(time_limit_ms), .min = 1, .max = 3650 * DAY_MS,
     .doc = "The longest that one attempt may run."},
    {0},
};

#define NODE(field) .offset = offsetof(struct node_spec, field)

static const struct key simulate_keys[] = {
    {"gpus", .type = &integer_type, NODE(simulate.gpus), .max = MAX_GPUS_IN_NODE,
     .otherwise = "those of `topology`, or 0", .doc = "Simulated GPUs."},
    {"model", .type = &model_type, NODE(simulate.model), .doc = "Their model."},
    {"topology", .type = &topology_type, NODE(simulate.links),
     .doc = "The saved output of `nvidia-smi topo -m`."},
    {"cpus", .type = &thousandths_type, NODE(simulate.cpus), .min = 1, .max = MOST_CPUS,
     .otherwise = "this machine's", .doc = "Simulated CPUs."},
    {"memory", .type = &size_type, NODE(simulate.memory), .min = MIB, .max = PIB,
     .otherwise = "this machine's", .doc = "Simulated memory."},
    {0},
};

const struct key node_keys[] = {
    {"name", .type = &node_name_type, NODE(name), .otherwise = "required",
     .doc = "One node, or several."},
    {"max_workers", .type = &integer_type, NODE(max_workers), .min = 1, .max = MAX_WORKERS_IN_JOB,
     .otherwise = "the pool's", .doc = "The most workers that this node runs at once."},
    {"simulate", .type = &simulate_type, .keys = simulate_keys},
    {0},
};

#define CLUSTER(field) .offset = offsetof(struct cluster_spec, field)

const struct key cluster_keys[] = {
    {"name", .type = &name_type, CLUSTER(name), .preset = "traind", .doc = "The pool's name."},
    {"listen", .type = &address_type, CLUSTER(listen), .otherwise = "no TCP port",
     .doc = "Where the head listens for other machines."},
    {"storage", .type = &path_type, CLUSTER(storage), .doc = "The parent of run directories."},
    {"node_timeout", .type = &duration_type, CLUSTER(node_timeout_ms), .min = 100, .max = DAY_MS,
     .preset = "30s", .doc = "Silence after which a node is down."},
    {"output_limit", .type = &size_type, CLUSTER(output_limit), .min = 64 * KIB, .max = PIB,
     .preset = "1G", .doc = "Output kept for each worker: its start and its end."},
    {"max_workers", .type = &integer_type, CLUSTER(max_workers), .min = 1,
     .max = MAX_WORKERS_IN_JOB, .preset = "256",
     .doc = "The most workers that a node runs at once."},
    {"env", .type = &env_type, CLUSTER(env), .doc = "Variables for all jobs, beneath their own."},
    {"scaling", "scaling_config", .type = &section_type, CLUSTER(scaling), .keys = scaling_keys},
    {"nodes", .type = &nodes_type, .keys = node_keys},
    {0},
};
