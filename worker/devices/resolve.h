/* resolve.h - from the environment to ranks, a primary and peers. */
#pragma once

#include "worker/devices/worker.h"

/* Each fills the whole of `placement` that it speaks of, and neither touches CUDA. */
int resolve_ranks(traind_placement *placement, struct error *err);
/* The ranks must be there already. */
int resolve_devices(traind_use use, traind_placement *placement, struct error *err);

/* Whether CUDA_VISIBLE_DEVICES says, on purpose, that there is to be no GPU. */
bool gpus_are_hidden(void);

/* Open exactly these devices. Ranks and options are taken as they are. */
int worker_open(const traind_options *options, const traind_placement *placement,
                struct traind_worker **opened, struct error *err);
