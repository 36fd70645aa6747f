/* help.h - what is made from the table of verbs: help, the manual page, and completion. */
#pragma once

#include "client/verb.h"

#include <stdio.h>

void help_overview(FILE *out);
/* Each of these gives the exit status. */
int help_verb(const struct verb *verb);
/* trainctl(1), as roff. */
int help_manual(void);
/* The words that may come last, after the others; see completion.c. */
int complete(int count, char **words);
