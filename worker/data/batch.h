/* batch.h - a batch as other languages see it. */
#pragma once

#include "worker/data/slot.h"

/* One field of one part. The tensor holds the batch until its deleter runs. */
DLManagedTensor *batch_export(traind_batch *batch, int part, int field);
