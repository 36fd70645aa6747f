/* gpus.c - the real GPUs that this node offers, and why one must not be given out.
 *
 * STATE/gpus lists those seen since the machine booted, with their faults. So a broken GPU stays
 * out of use across restarts of the agent, and one that has vanished is shown as missing, until a
 * reboot or a RECHECK.
 */
#include "daemon/agent/survey.h"

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/nvml.h"
#include "daemon/agent/lease.h"
#include "daemon/shim/contract.h"
#include "daemon/shim/process.h"
#include "proto/schemas.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum {
    /* At boot, the driver may come after the agent. */
    RETRY_DRIVER_MS = 30000
};

struct known_gpus {
    const char *boot_id;
    struct gpu_info *gpus; /* `unusable` is a lasting fault */
    size_t gpu_count;
};

#define CODEC_TYPE struct known_gpus
SCHEMA(known_gpus, REQUIRED(boot_id), ARRAY(gpus, gpu_count, gpu_info));
#undef CODEC_TYPE

struct gpu_watch {
    const char *state;
    char *path;
    int leases; /* holds none; only asks */
    struct arena arena;
    struct known_gpus known;
    bool unsaved;

    struct nvml *nvml;
    struct error trouble;
    int64_t retry_ms;
    int offered[MAX_GPUS_IN_NODE]; /* NVML's indices, ascending */
    size_t offered_count;
    struct numbers links;
};

struct gpu_watch *gpu_watch_create(const char *state)
{
    struct gpu_watch *watch = xcalloc(1, sizeof *watch);
    CLEANUP(buffer_free) struct buffer text = {0};
    struct error err;

    watch->state = state;
    watch->path = xasprintf("%s/gpus", state);
    watch->leases = leases_open(&err);
    if (file_read(watch->path, 1 << 20, &text, &err) < 0 ||
        codec_parse(&known_gpus_schema, buffer_text(&text), text.length, &watch->arena,
                    &watch->known, &err) < 0 ||
        strcmp(watch->known.boot_id, process_boot_id()) != 0)
        watch->known = (struct known_gpus){.boot_id = process_boot_id()};
    return watch;
}

void gpu_watch_forget_faults(struct gpu_watch *watch)
{
    nvml_close(watch->nvml);
    watch->nvml = NULL;
    watch->retry_ms = 0;
    watch->offered_count = 0;
    arena_free(&watch->arena);
    watch->known = (struct known_gpus){.boot_id = process_boot_id()};
    unlink(watch->path);
}

static void save(struct gpu_watch *watch)
{
    CLEANUP(free_pointer) char *text = codec_print(&known_gpus_schema, &watch->known);
    struct error err;

    if (file_replace(watch->path, text, strlen(text), 0600, &err) < 0)
        log_warning("%s", err.message);
    watch->unsaved = false;
}

static struct gpu_info *remember(struct gpu_watch *watch, const struct nvml_gpu *gpu)
{
    struct known_gpus *known = &watch->known;

    for (size_t i = 0; i < known->gpu_count; i++)
        if (strcmp(known->gpus[i].uuid, gpu->uuid) == 0)
            return &known->gpus[i];
    struct gpu_info *added = ARENA_APPEND(&watch->arena, known->gpus, known->gpu_count);
    *added = (struct gpu_info){.index = gpu->index,
                               .uuid = arena_strdup(&watch->arena, gpu->uuid),
                               .model = arena_strdup(&watch->arena, gpu->model),
                               .memory = gpu->memory};
    watch->unsaved = true;
    return added;
}

static void mark_broken(struct gpu_watch *watch, const struct nvml_gpu *gpu, const char *fault)
{
    struct gpu_info *known = remember(watch, gpu);

    if (known->broken)
        return;
    log_error("taking %s out of use: %s", gpu->uuid, fault);
    known->unusable = arena_strdup(&watch->arena, fault);
    known->broken = watch->unsaved = true;
}

static int64_t link_between(struct nvml *nvml, int from, int to)
{
    static const enum link by_ancestor[] = {
        [NVML_ANCESTOR_UNKNOWN] = LINK_UNKNOWN, [NVML_ANCESTOR_SYS] = LINK_SYS,
        [NVML_ANCESTOR_NODE] = LINK_NODE,       [NVML_ANCESTOR_PHB] = LINK_PHB,
        [NVML_ANCESTOR_PXB] = LINK_PXB,         [NVML_ANCESTOR_PIX] = LINK_PIX};
    struct nvml_link link = nvml_link(nvml, from, to);

    return link.nvlinks ? LINK_NVLINK + link.nvlinks - 1 : (int64_t)by_ancestor[link.ancestor];
}

static void open_driver(struct gpu_watch *watch)
{
    int visible[MAX_GPUS_IN_NODE];

    watch->retry_ms = clock_steady_ms() + RETRY_DRIVER_MS;
    watch->trouble.code = 0;
    if (nvml_open(&watch->nvml, &watch->trouble) < 0)
        return;
    const struct nvml_inventory *inventory = nvml_inventory(watch->nvml);
    int count = nvml_visible(inventory, getenv("CUDA_VISIBLE_DEVICES"), visible, MAX_GPUS_IN_NODE);

    for (int index = 0; index < inventory->count; index++)
        for (int i = 0; i < count; i++) {
            const struct nvml_gpu *gpu = &inventory->gpus[index];
            if (visible[i] == index && *gpu->uuid && gpu->fault.code != EACCES)
                watch->offered[watch->offered_count++] = index;
            else if (visible[i] == index)
                watch->trouble = gpu->fault;
        }
    size_t side = watch->offered_count;
    watch->links =
        (struct numbers){arena_alloc(&watch->arena, side * side, sizeof(int64_t)), side * side};
    for (size_t i = 0; i < side * side; i++)
        watch->links.items[i] =
            link_between(watch->nvml, watch->offered[i / side], watch->offered[i % side]);
}

static bool is_shim(const struct process *process, const void *context)
{
    (void)context;
    return strcmp(process->name, SHIM_NAME) == 0;
}

static const char *describe_outsider(const struct process *process, struct arena *arena)
{
    struct passwd entry, *found = NULL;
    struct stat owner = {0};
    char room[4096];

    stat(arena_printf(arena, "/proc/%d", process->pid), &owner);
    getpwuid_r(owner.st_uid, &entry, room, sizeof room, &found);
    return arena_printf(arena, "in use outside the pool, by pid %d (%s) of user %s", process->pid,
                        process->name,
                        found ? found->pw_name : arena_printf(arena, "%u", owner.st_uid));
}

/* In a container the driver may give the host's pids, which mean nothing here. So a process that
 * cannot be seen is an outsider only while no job of ours has the GPU. */
static const char *find_outsider(struct gpu_watch *watch, const struct nvml_gpu *gpu,
                                 struct arena *arena)
{
    CLEANUP(free_pointer) struct nvml_process *users = NULL;
    bool ours = gpu_is_leased_here(watch->leases, watch->state, gpu->uuid);
    struct error err;
    int count = nvml_processes(watch->nvml, gpu->index, &users, &err);

    if (gpu_is_leased_elsewhere(watch->leases, watch->state, gpu->uuid))
        return "in use by a job of another pool, or of another version, on this machine";
    for (int i = 0; i < count; i++) {
        struct process process;
        if (process_descends(users[i].pid, is_shim, NULL))
            continue;
        if (process_read(users[i].pid, &process))
            return describe_outsider(&process, arena);
        if (!ours && !gpu_is_leased_here(watch->leases, watch->state, gpu->uuid))
            return arena_printf(arena, "in use outside the pool, by pid %d", users[i].pid);
    }
    return NULL;
}

static void add_gpu(struct node_report *report, struct gpu_info gpu)
{
    struct arena *arena = &report->arena;

    gpu.uuid = arena_strdup(arena, gpu.uuid);
    gpu.model = arena_strdup(arena, gpu.model);
    gpu.unusable = arena_strdup(arena, gpu.unusable);
    *ARENA_APPEND(arena, report->node.gpus, report->node.gpu_count) = gpu;
}

static void add_offered(struct gpu_watch *watch, const struct nvml_gpu *gpu,
                        struct node_report *report)
{
    if (gpu->fault.code)
        mark_broken(watch, gpu, gpu->fault.message);

    struct gpu_info info = *remember(watch, gpu);
    info.index = gpu->index;
    if (!info.broken && gpu->mig)
        info.unusable = "it is split into MIG instances, which traind does not give out";
    else if (!info.broken)
        info.unusable = find_outsider(watch, gpu, &report->arena);
    add_gpu(report, info);
}

static void add_missing(const struct gpu_watch *watch, const struct nvml_inventory *inventory,
                        struct node_report *report)
{
    for (size_t i = 0; i < watch->known.gpu_count; i++) {
        struct gpu_info info = watch->known.gpus[i];
        bool there = false;

        for (int index = 0; index < inventory->count; index++)
            there = there || strcmp(inventory->gpus[index].uuid, info.uuid) == 0;
        if (there || report->node.gpu_count == MAX_GPUS_IN_NODE)
            continue;
        if (!info.broken)
            info.unusable = "missing: the driver no longer lists it; look in `dmesg`";
        info.broken = true;
        add_gpu(report, info);
    }
}

static void add_links(const struct gpu_watch *watch, struct node_report *report)
{
    size_t side = report->node.gpu_count, known = watch->offered_count;
    int64_t *links = arena_alloc(&report->arena, side * side, sizeof *links);

    for (size_t row = 0; row < known; row++)
        memcpy(links + row * side, watch->links.items + row * known, known * sizeof *links);
    report->node.links = (struct numbers){links, side * side};
}

static void list_devices(const struct nvml_inventory *inventory, struct gpu_devices *devices)
{
    for (int i = 0; i < inventory->count && devices->count < MAX_GPUS_IN_NODE; i++) {
        const struct nvml_gpu *gpu = &inventory->gpus[i];
        if (gpu->minor < 0)
            continue;
        memcpy(devices->items[devices->count].uuid, gpu->uuid, sizeof gpu->uuid);
        devices->items[devices->count++].minor = gpu->minor;
    }
}

void gpu_watch_describe(struct gpu_watch *watch, struct node_report *report)
{
    static const struct nvml_inventory none;

    if (!watch->nvml && clock_steady_ms() >= watch->retry_ms)
        open_driver(watch);
    /* A machine with no driver is simply one with no GPU. */
    if (watch->trouble.code && watch->trouble.code != ENODEV)
        report->node.gpu_trouble = arena_strdup(&report->arena, watch->trouble.message);

    const struct nvml_inventory *inventory = watch->nvml ? nvml_inventory(watch->nvml) : &none;
    for (size_t i = 0; watch->nvml && i < watch->offered_count; i++)
        add_offered(watch, &inventory->gpus[watch->offered[i]], report);
    /* After an upgrade of the driver nothing can be listed, yet running jobs still work. */
    if (watch->nvml)
        add_missing(watch, inventory, report);
    add_links(watch, report);
    list_devices(inventory, &report->devices);
    if (watch->unsaved)
        save(watch);
}
