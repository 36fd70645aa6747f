#include "worker/collective/element.h"

#include "common/memory.h"
#include "worker/collective/nccl.h"

#include <math.h>
#include <string.h>

enum {
    HALVES_AT_ONCE = 256
};

#define LOOSE __attribute__((aligned(1), may_alias))
#define NEVER(value) false

/* `wrapping` is the type in which overflow is defined. */
#define DEFINE_FOLD(name, type, wrapping, is_nan)                                                  \
    typedef type LOOSE loose_##name;                                                               \
    static void fold_##name(void *total, const void *part, size_t count,                           \
                            traind_reduction reduction)                                            \
    {                                                                                              \
        loose_##name *a = total;                                                                   \
        const loose_##name *b = part;                                                              \
        if (reduction == TRAIND_PRODUCT)                                                           \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = (type)((wrapping)a[i] * (wrapping)b[i]);                                    \
        else if (reduction == TRAIND_MIN)                                                          \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] < a[i] || is_nan(b[i]) ? b[i] : a[i];                                  \
        else if (reduction == TRAIND_MAX)                                                          \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] > a[i] || is_nan(b[i]) ? b[i] : a[i];                                  \
        else                                                                                       \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = (type)((wrapping)a[i] + (wrapping)b[i]);                                    \
    }

DEFINE_FOLD(int8, int8_t, uint8_t, NEVER)
DEFINE_FOLD(uint8, uint8_t, uint8_t, NEVER)
DEFINE_FOLD(int32, int32_t, uint32_t, NEVER)
DEFINE_FOLD(uint32, uint32_t, uint32_t, NEVER)
DEFINE_FOLD(int64, int64_t, uint64_t, NEVER)
DEFINE_FOLD(uint64, uint64_t, uint64_t, NEVER)
DEFINE_FOLD(float32, float, float, isnan)
DEFINE_FOLD(float64, double, double, isnan)
typedef uint16_t LOOSE loose_half;

static const struct element elements[] = {
    {"int8", kDLInt, 8, NCCL_INT8, fold_int8},
    {"uint8", kDLUInt, 8, NCCL_UINT8, fold_uint8},
    {"int32", kDLInt, 32, NCCL_INT32, fold_int32},
    {"uint32", kDLUInt, 32, NCCL_UINT32, fold_uint32},
    {"int64", kDLInt, 64, NCCL_INT64, fold_int64},
    {"uint64", kDLUInt, 64, NCCL_UINT64, fold_uint64},
    {"float16", kDLFloat, 16, NCCL_FLOAT16, NULL},
    {"bfloat16", kDLBfloat, 16, NCCL_BFLOAT16, NULL},
    {"float32", kDLFloat, 32, NCCL_FLOAT32, fold_float32},
    {"float64", kDLFloat, 64, NCCL_FLOAT64, fold_float64},
};

const struct element *element_find(DLDataType type)
{
    for (size_t i = 0; type.lanes == 1 && i < COUNT_OF(elements); i++)
        if (elements[i].code == type.code && elements[i].bits == type.bits)
            return &elements[i];
    return NULL;
}

bool element_is_float(const struct element *element)
{
    return element->code == kDLFloat || element->code == kDLBfloat;
}

/* The two 16-bit formats differ only in how many of their bits are fraction. */
static float widen(uint16_t half, int fraction_bits)
{
    int top = 0x7fff >> fraction_bits, one = 1 << fraction_bits;
    int exponent = (half & 0x7fff) >> fraction_bits, fraction = half & (one - 1);
    float value = fraction ? NAN : INFINITY;

    if (exponent < top)
        value = ldexpf((float)(exponent ? one + fraction : fraction),
                       (exponent ? exponent : 1) - top / 2 - fraction_bits);
    return half >> 15 ? -value : value;
}

/* To the nearest, ties to even. A fraction that rounds up carries into the exponent. */
static uint16_t narrow(float value, int fraction_bits)
{
    int top = 0x7fff >> fraction_bits, bias = top / 2, infinity = top << fraction_bits;
    int sign = signbit(value) ? 0x8000 : 0;

    if (!isfinite(value))
        return (uint16_t)(isnan(value) ? 0x7fff : sign | infinity);
    int exponent = value != 0 && ilogbf(value) > -bias ? ilogbf(value) : 1 - bias;
    int steps = (int)nearbyintf(ldexpf(fabsf(value), fraction_bits - exponent));
    int bits = ((exponent + bias - 1) << fraction_bits) + steps;
    return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

static void reduce_halves(int fraction_bits, traind_reduction reduction, loose_half *total,
                          const char *const parts[], size_t part_count, size_t count)
{
    float sums[HALVES_AT_ONCE] = {0}, values[HALVES_AT_ONCE];
    float divisor = reduction == TRAIND_AVERAGE ? (float)part_count : 1;

    for (size_t first = 0; first < count; first += HALVES_AT_ONCE) {
        size_t length = count - first < HALVES_AT_ONCE ? count - first : HALVES_AT_ONCE;
        for (size_t part = 0; part < part_count; part++) {
            const loose_half *halves = (const loose_half *)parts[part] + first;
            for (size_t i = 0; i < length; i++)
                (part ? values : sums)[i] = widen(halves[i], fraction_bits);
            if (part)
                fold_float32(sums, values, length, reduction);
        }
        for (size_t i = 0; i < length; i++)
            total[first + i] = narrow(sums[i] / divisor, fraction_bits);
    }
}

void element_reduce(const struct element *element, traind_reduction reduction, void *total,
                    const char *const parts[], size_t part_count, size_t count)
{
    if (!element->fold) {
        reduce_halves(element->code == kDLBfloat ? 7 : 10, reduction, total, parts, part_count,
                      count);
        return;
    }
    memcpy(total, parts[0], count * element->bits / 8);
    for (size_t part = 1; part < part_count; part++)
        element->fold(total, parts[part], count, reduction);
    for (size_t i = 0; reduction == TRAIND_AVERAGE && i < count; i++)
        if (element->bits == 32)
            ((loose_float32 *)total)[i] /= (float)part_count;
        else
            ((loose_float64 *)total)[i] /= (double)part_count;
}
