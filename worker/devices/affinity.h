/* affinity.h - keep a worker beside its GPU. */
#pragma once

/* Move this process to the CPUs nearest a PCI device, among those that it may use, and have this
 * thread and those it starts prefer that NUMA node's memory. It only affects speed, so what cannot
 * be done is left undone. */
void affinity_move_near(const char *pci_id);
