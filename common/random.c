#include "common/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void random_id(char id[RANDOM_ID_SIZE])
{
    unsigned char bits[RANDOM_ID_SIZE / 2];

    if (getentropy(bits, sizeof bits) < 0)
        abort();
    for (size_t i = 0; i < sizeof bits; i++)
        snprintf(id + 2 * i, 3, "%02x", bits[i]);
}

bool random_id_is_valid(const char *text)
{
    return strspn(text, "0123456789abcdef") == RANDOM_ID_SIZE - 1 && !text[RANDOM_ID_SIZE - 1];
}
