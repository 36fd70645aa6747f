/* scaling.h - keys under `scaling` that are each valid but cannot hold together. */
#pragma once

#include "config/reader.h"

/* With a reader, the message says where each key was given; it may be NULL. */
int scaling_check(const struct scaling_spec *scaling, const struct reader *reader,
                  struct error *err);
/* If settings changed only one of use_gpu and the count, the other follows. `file` may be NULL. */
void scaling_follow_settings(struct scaling_spec *scaling, const struct reader *reader,
                             const struct source *file);
