#include "worker/devices/affinity.h"
#include "common/cleanup.h"
#include "common/file.h"
#include "common/memory.h"

#include <hwloc.h>
#include <stdbool.h>
#include <string.h>

/* Loading a topology is slow, and with one NUMA node there is nothing to choose. */
static bool has_choice(void)
{
    CLEANUP(buffer_free) struct buffer nodes = {0};
    struct error ignored;
    if (getenv("HWLOC_XMLFILE"))
        return true;
    return file_read("/sys/devices/system/node/online", 4096, &nodes, &ignored) == 0 &&
           strpbrk(buffer_text(&nodes), ",-");
}

static bool load(hwloc_topology_t topology)
{
    /* These start other drivers, open a display, or visit every core. */
    static const char *const unwanted[] = {"opencl", "gl",        "cuda", "nvml",
                                           "rsmi",   "levelzero", "x86"};
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    return hwloc_topology_load(topology) == 0;
}

static void bind_to(hwloc_topology_t topology, hwloc_obj_t place)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    hwloc_membind_policy_t policy;
    if (!set)
        return;
    if (hwloc_get_cpubind(topology, set, HWLOC_CPUBIND_THREAD) == 0 &&
        hwloc_bitmap_and(set, set, place->cpuset) == 0 && !hwloc_bitmap_iszero(set))
        hwloc_set_cpubind(topology, set, HWLOC_CPUBIND_PROCESS);
    /* A policy from numactl stands. Ours is not strict: a full node overflows to the others. */
    int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    if (hwloc_get_membind(topology, set, &policy, flags) == 0 && policy == HWLOC_MEMBIND_FIRSTTOUCH)
        hwloc_set_membind(topology, place->nodeset, HWLOC_MEMBIND_BIND, flags);
    hwloc_bitmap_free(set);
}

void affinity_move_near(const char *pci_id)
{
    hwloc_topology_t topology;
    if (!has_choice() || hwloc_topology_init(&topology) < 0)
        return;
    hwloc_obj_t gpu = load(topology) ? hwloc_get_pcidev_by_busidstring(topology, pci_id) : NULL;
    hwloc_obj_t place = gpu ? hwloc_get_non_io_ancestor_obj(topology, gpu) : NULL;
    if (place && place != hwloc_get_root_obj(topology))
        bind_to(topology, place);
    hwloc_topology_destroy(topology);
}
