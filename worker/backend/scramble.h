/* scramble.h - a small computation with one right answer, which every backend can run. */
#pragma once

#include <stdint.h>

/* Uses the integer and the floating-point units; each float is a whole number below 2^24. */
static inline uint32_t scramble(uint32_t word, uint32_t rounds)
{
    for (uint32_t round = 0; round < rounds; round++) {
        word = word * 1664525U + 1013904223U;
        float high = (float)(word >> 21);
        word ^= (uint32_t)(high * high + high);
    }
    return word;
}
