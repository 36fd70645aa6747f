#include "worker/data/order.h"

#include "worker/devices/worker.h"
#include "worker/include/traind/data.h"

#include <errno.h>
#include <inttypes.h>

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

enum {
    GROUP = 64
};

/* SplitMix64's output function. */
static uint64_t avalanche(uint64_t word)
{
    word = (word ^ (word >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ (word >> 27)) * UINT64_C(0x94d049bb133111eb);
    return word ^ (word >> 31);
}

uint64_t hash_pair(uint64_t first, uint64_t second)
{
    return avalanche(avalanche(first + GOLDEN) + second * GOLDEN);
}

struct permutation permutation_make(int64_t length, uint64_t seed, uint64_t pass)
{
    int bits = length <= 16 ? 4 : 64 - __builtin_clzll((uint64_t)length - 1);

    /* Narrow halves mix slowly, so short orders get more rounds. */
    return (struct permutation){.length = length,
                                .key = hash_pair(seed, pass),
                                .low_bits = bits / 2,
                                .high_bits = bits - bits / 2,
                                .rounds = bits < 12 ? 24 : 6};
}

static uint64_t round_value(uint64_t half, uint64_t key)
{
    uint64_t word = (half ^ key) * UINT64_C(0xbf58476d1ce4e5b9);
    return ((word ^ (word >> 32)) * UINT64_C(0x94d049bb133111eb)) >> 32;
}

static uint64_t feistel(const struct permutation *order, uint64_t value)
{
    uint64_t low_mask = (UINT64_C(1) << order->low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << order->high_bits) - 1;
    uint64_t low = value & low_mask, high = value >> order->low_bits, key = order->key;

    /* With exclusive-or in place of addition, only even permutations would come out. */
    for (int round = 0; round < order->rounds; round += 2) {
        high = (high + round_value(low, key += GOLDEN)) & high_mask;
        low = (low + round_value(high, key += GOLDEN)) & low_mask;
    }
    return high << order->low_bits | low;
}

/* A group goes round together, with no branch on any one value, so the CPU overlaps their work. */
void permutation_apply(struct permutation order, int64_t *values, int64_t count)
{
    for (int64_t first = 0; first < count; first += GROUP) {
        int64_t *pending[GROUP];
        int left = 0;

        for (; left < GROUP && first + left < count; left++)
            pending[left] = &values[first + left];
        while (left > 0) {
            int kept = 0;
            for (int i = 0; i < left; i++) {
                int64_t *value = pending[i];
                *value = (int64_t)feistel(&order, *value);
                pending[kept] = value;
                kept += (uint64_t)*value >= order.length;
            }
            left = kept;
        }
    }
}

int traind_order(int64_t length, uint64_t seed, int64_t epoch, int64_t first, int64_t count,
                 int64_t *indices)
{
    if (length < 0 || length > MAX_SAMPLES || epoch < 0 || epoch > MAX_EPOCH)
        return error_set(last_error(), EINVAL,
                         "the length is %" PRId64 " and the epoch %" PRId64 "; use 0 to 2^62",
                         length, epoch);
    if (first < 0 || count < 0 || count > length - first)
        return error_set(last_error(), EINVAL,
                         "%" PRId64 " positions from %" PRId64
                         " do not lie within an order of %" PRId64 " samples",
                         count, first, length);
    if (count && !indices)
        return error_set(last_error(), EINVAL, "indices is NULL; pass room for the order");

    for (int64_t i = 0; i < count; i++)
        indices[i] = first + i;
    permutation_apply(permutation_make(length, seed, epoch), indices, count);
    return 0;
}
