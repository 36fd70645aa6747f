/* order.h - a keyed permutation of 0..length-1 that keeps nothing per sample.
 *
 * A Feistel network permutes the next power of two, and is applied again while the result is past
 * the end. Saved positions depend on every constant here, so none may ever change.
 */
#pragma once

#include <stdint.h>

#define MAX_SAMPLES (INT64_C(1) << 62)
#define MAX_EPOCH (INT64_C(1) << 62)

struct permutation {
    uint64_t length, key;
    int low_bits, high_bits, rounds;
};

uint64_t hash_pair(uint64_t first, uint64_t second);
struct permutation permutation_make(int64_t length, uint64_t seed, uint64_t pass);
/* Replace each position by the index that the order has there. */
void permutation_apply(struct permutation order, int64_t *values, int64_t count);
