/* random.h - identifiers that nobody can guess or repeat. */
#pragma once

#include <stdbool.h>

enum {
    RANDOM_ID_SIZE = 33
};

/* 128 random bits as hexadecimal text. */
void random_id(char id[RANDOM_ID_SIZE]);
bool random_id_is_valid(const char *text);
