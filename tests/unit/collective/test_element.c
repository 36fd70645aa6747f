/* test_element.c - the host's arithmetic, at the edges of each type. */
#include "tests/unit/unit.h"
#include "worker/collective/element.h"

#include <math.h>

#define REDUCED(type, dtype, reduction, ...)                                                       \
    (*(type *)reduce(dtype, reduction, (type[]){__VA_ARGS__},                                      \
                     sizeof((type[]){__VA_ARGS__}) / sizeof(type), &(type){0}))

static void *reduce(DLDataType type, traind_reduction reduction, const void *values, size_t count,
                    void *total)
{
    const char *parts[4];

    for (size_t i = 0; i < count; i++)
        parts[i] = (const char *)values + i * type.bits / 8;
    element_reduce(element_find(type), reduction, total, parts, count, 1);
    return total;
}

static void integers_wrap_and_keep_their_sign(void **state)
{
    (void)state;
    assert_true(REDUCED(int32_t, TRAIND_INT32, TRAIND_SUM, INT32_MAX, 1) == INT32_MIN);
    assert_true(REDUCED(int64_t, TRAIND_INT64, TRAIND_PRODUCT, -3, 1LL << 40) == -(3LL << 40));
    assert_true(REDUCED(int8_t, TRAIND_INT8, TRAIND_MIN, 5, -7, 0) == -7);
    assert_true(REDUCED(uint8_t, TRAIND_UINT8, TRAIND_MAX, 5, 249, 0) == 249);
    assert_true(REDUCED(uint32_t, TRAIND_UINT32, TRAIND_MIN, UINT32_MAX, 2) == 2);
    assert_true(REDUCED(uint64_t, TRAIND_UINT64, TRAIND_MAX, 1, UINT64_MAX) == UINT64_MAX);
}

static void floats_average_and_pass_on_a_nan(void **state)
{
    (void)state;
    assert_true(REDUCED(float, TRAIND_FLOAT32, TRAIND_AVERAGE, 1, 2, 6) == 3);
    assert_true(REDUCED(double, TRAIND_FLOAT64, TRAIND_AVERAGE, 1, 2) == 1.5);
    assert_true(isnan(REDUCED(float, TRAIND_FLOAT32, TRAIND_MIN, 1, NAN, 0)));
    assert_true(isnan(REDUCED(double, TRAIND_FLOAT64, TRAIND_MAX, NAN, 1)));
}

static void every_16_bit_float_survives_the_trip_through_float32(void **state)
{
    (void)state;
    for (uint32_t i = 0; i <= UINT16_MAX; i++) {
        uint16_t bits = (uint16_t)i, size = bits & 0x7fff;
        assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_AVERAGE, bits),
                         size > 0x7c00 ? 0x7fff : bits);
        assert_int_equal(REDUCED(uint16_t, TRAIND_BFLOAT16, TRAIND_AVERAGE, bits),
                         size > 0x7f80 ? 0x7fff : bits);
    }
}

static void a_sum_of_16_bit_floats_is_rounded_once(void **state)
{
    (void)state;
    enum {
        ONE = 0x3c00,
        TWO_TO_THE_11 = 0x6800,
        LARGEST = 0x7bff,
        BRAIN_ONE = 0x3f80
    };
    assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_SUM, TWO_TO_THE_11, ONE),
                     TWO_TO_THE_11);
    assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_SUM, TWO_TO_THE_11, ONE, ONE),
                     TWO_TO_THE_11 + 1);
    assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_SUM, TWO_TO_THE_11, ONE, ONE, ONE),
                     TWO_TO_THE_11 + 2);
    assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_SUM, LARGEST, LARGEST), 0x7c00);
    assert_int_equal(REDUCED(uint16_t, TRAIND_FLOAT16, TRAIND_AVERAGE, LARGEST, LARGEST), LARGEST);
    assert_int_equal(
        REDUCED(uint16_t, TRAIND_BFLOAT16, TRAIND_SUM, BRAIN_ONE, BRAIN_ONE, BRAIN_ONE), 0x4040);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_and_keep_their_sign),
        cmocka_unit_test(floats_average_and_pass_on_a_nan),
        cmocka_unit_test(every_16_bit_float_survives_the_trip_through_float32),
        cmocka_unit_test(a_sum_of_16_bit_floats_is_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
