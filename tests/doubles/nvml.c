/* nvml.c - a strict double of NVML, for the machine in machine.h. */
#include "tests/doubles/machine.h"

#pragma GCC visibility push(default)
#include <nvml.h>
/* Lets a hardware run prove that it is not talking to a double. */
extern const char traind_test_double[];
#pragma GCC visibility pop

#include <stdatomic.h>

const char traind_test_double[] = "NVML";

struct nvmlDevice_st {
    int card;
};

static struct nvmlDevice_st devices[DOUBLE_MAX_CARDS];
static atomic_int users, calls;

static nvmlReturn_t enter(void)
{
    if (users == 0)
        return NVML_ERROR_UNINITIALIZED;
    return ++calls == machine_number("DOUBLE_NVML_FAIL", 0) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

static nvmlReturn_t enter_device(nvmlDevice_t device)
{
    if (device < devices || device >= devices + DOUBLE_MAX_CARDS)
        return NVML_ERROR_INVALID_ARGUMENT;
    return machine_lists("DOUBLE_LOST", device->card) ? NVML_ERROR_GPU_IS_LOST : enter();
}

#define REQUIRE(call)                                                                              \
    do {                                                                                           \
        nvmlReturn_t status = (call);                                                              \
        if (status != NVML_SUCCESS)                                                                \
            return status;                                                                         \
    } while (0)

static nvmlReturn_t give_text(char *out, unsigned size, const char *text)
{
    return (unsigned)snprintf(out, size, "%s", text) < size ? NVML_SUCCESS
                                                            : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* Calls are counted from here. */
nvmlReturn_t nvmlInit_v2(void)
{
    if (machine_is("DOUBLE_DRIVER", "missing"))
        return NVML_ERROR_DRIVER_NOT_LOADED;
    if (machine_is("DOUBLE_DRIVER", "mismatch"))
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    calls = 1;
    if (machine_number("DOUBLE_NVML_FAIL", 0) == 1)
        return NVML_ERROR_UNKNOWN;
    users++;
    return NVML_SUCCESS;
}

/* torch asks for this name, which the header hides behind a macro. */
#undef nvmlInit
__attribute__((visibility("default"), alias("nvmlInit_v2"))) nvmlReturn_t nvmlInit(void);

nvmlReturn_t nvmlShutdown(void)
{
    if (users == 0)
        return NVML_ERROR_UNINITIALIZED;
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_SUCCESS ? "Success" : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    REQUIRE(enter());
    return give_text(version, length, machine_is("DOUBLE_DRIVER", "old") ? "510.0" : "580.0");
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    REQUIRE(enter());
    *version = machine_cuda_version();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    int cards[DOUBLE_MAX_CARDS];
    REQUIRE(enter());
    *count = (unsigned)machine_cards(cards);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    int cards[DOUBLE_MAX_CARDS] = {0};
    if (index >= (unsigned)machine_cards(cards))
        return NVML_ERROR_INVALID_ARGUMENT;
    int card = cards[index];
    if (machine_lists("DOUBLE_FORBIDDEN", card))
        return NVML_ERROR_NO_PERMISSION;
    devices[card].card = card;
    REQUIRE(enter_device(&devices[card]));
    *device = &devices[card];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    char text[NVML_DEVICE_UUID_BUFFER_SIZE];
    REQUIRE(enter_device(device));
    machine_uuid(device->card, text, sizeof text);
    return give_text(uuid, length, text);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    REQUIRE(enter_device(device));
    return give_text(name, length, DOUBLE_MODEL);
}

static void give_pci(unsigned bus, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.bus = bus};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0U, bus, 0U);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    REQUIRE(enter_device(device));
    give_pci(machine_bus(device->card), pci);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor)
{
    REQUIRE(enter_device(device));
    *minor = (unsigned)device->card + 10;
    return NVML_SUCCESS;
}

static unsigned process_count(int card)
{
    if (machine_lists("DOUBLE_SHARED", card))
        return 40;
    return machine_lists("DOUBLE_HELD", card) || machine_lists("DOUBLE_FULL", card);
}

static unsigned long long process_memory(int card)
{
    return machine_lists("DOUBLE_FULL", card) ? DOUBLE_MEMORY : 64 << 20;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    REQUIRE(enter_device(device));
    memory->total = DOUBLE_MEMORY;
    memory->used = process_count(device->card) * process_memory(device->card);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    REQUIRE(enter_device(device));
    *mode = machine_lists("DOUBLE_HELD", device->card) ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
                                                       : NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    (void)current, (void)pending;
    REQUIRE(enter_device(device));
    return NVML_ERROR_NOT_SUPPORTED;
}

/* Two cards to a PCIe switch, four to a socket. */
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t first, nvmlDevice_t second,
                                                 nvmlGpuTopologyLevel_t *level)
{
    REQUIRE(enter_device(first));
    REQUIRE(enter_device(second));
    *level = first->card / 2 == second->card / 2   ? NVML_TOPOLOGY_SINGLE
             : first->card / 4 == second->card / 4 ? NVML_TOPOLOGY_NODE
                                                   : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

/* The active links are the last ones, so that a walk must not stop at the first idle one. */
static nvmlReturn_t enter_link(nvmlDevice_t device, unsigned link, bool *active)
{
    REQUIRE(enter_device(device));
    int links = machine_nvlinks(device->card, device->card ^ 1);
    if (link >= NVML_NVLINK_MAX_LINKS)
        return NVML_ERROR_INVALID_ARGUMENT;
    *active = (int)link >= NVML_NVLINK_MAX_LINKS - links;
    return links ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state)
{
    bool active;
    REQUIRE(enter_link(device, link, &active));
    *state = active ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type)
{
    bool active;
    REQUIRE(enter_link(device, link, &active));
    *type = machine_is("DOUBLE_LINKS", "switch") ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                                                 : NVML_NVLINK_DEVICE_TYPE_GPU;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    bool active;
    REQUIRE(enter_link(device, link, &active));
    if (machine_is("DOUBLE_LINKS", "switch"))
        return NVML_ERROR_NOT_SUPPORTED;
    give_pci(machine_bus(device->card ^ 1), pci);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes)
{
    REQUIRE(enter_device(device));
    unsigned room = *count;
    *count = process_count(device->card);
    if (room < *count)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        processes[i] = (nvmlProcessInfo_t){i + 1, process_memory(device->card), -1U, -1U};
    return NVML_SUCCESS;
}
