/* random.h - identifiers that nobody can guess or repeat. */
#pragma once

enum {
    RANDOM_ID_SIZE = 33
};

/* 128 random bits as hexadecimal text. */
void random_id(char id[RANDOM_ID_SIZE]);
