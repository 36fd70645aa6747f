/* main.c - trainctl's verbs, its help, and its exit status. */
#include "client/interrupt.h"
#include "client/pool.h"
#include "client/print.h"
#include "client/verb.h"
#include "common/memory.h"

#include <stdio.h>
#include <string.h>

/* In the order of --help; HEADING begins a group. */
#define VERBS(VERB, HEADING)                                                                       \
    HEADING("Run jobs")                                                                            \
    VERB(run)                                                                                      \
    VERB(submit)                                                                                   \
    VERB(attach)                                                                                   \
    VERB(exec)                                                                                     \
    VERB(validate)                                                                                 \
    HEADING("Look at jobs")                                                                        \
    VERB(list)                                                                                     \
    VERB(show)                                                                                     \
    VERB(why)                                                                                      \
    VERB(logs)                                                                                     \
    VERB(metrics)                                                                                  \
    VERB(wait)                                                                                     \
    HEADING("Change jobs")                                                                         \
    VERB(cancel)                                                                                   \
    VERB(update)                                                                                   \
    VERB(hold)                                                                                     \
    VERB(release)                                                                                  \
    VERB(scale)                                                                                    \
    VERB(resume)                                                                                   \
    VERB(rm)                                                                                       \
    HEADING("The pool")                                                                            \
    VERB(up)                                                                                       \
    VERB(down)                                                                                     \
    VERB(status)                                                                                   \
    VERB(nodes)                                                                                    \
    VERB(check)                                                                                    \
    VERB(drain)                                                                                    \
    VERB(undrain)                                                                                  \
    VERB(backup)                                                                                   \
    HEADING("Access")                                                                              \
    VERB(token)                                                                                    \
    VERB(join)                                                                                     \
    VERB(login)                                                                                    \
    VERB(logout)                                                                                   \
    VERB(revoke)

#define DECLARE(name) extern const struct verb verb_##name;
#define NOTHING(text)
VERBS(DECLARE, NOTHING)

#define VERB_ROW(name) {.verb = &verb_##name},
#define HEADING_ROW(text) {.heading = (text)},
static const struct {
    const char *heading;
    const struct verb *verb;
} rows[] = {VERBS(VERB_ROW, HEADING_ROW)};

static void print_overview(FILE *out)
{
    fputs("Usage: trainctl VERB [FLAG...] [OPERAND...]\n", out);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].verb)
            fprintf(out, "  %-10s%s\n", rows[i].verb->name, rows[i].verb->summary);
        else
            fprintf(out, "\n%s:\n", rows[i].heading);
    fputs("\nEach verb takes --help. An ID is a job's number, a range such as 3-7, the name of\n"
          "one of your jobs, or 'last'.\n",
          out);
}

static void print_flags(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        if (!flag->help)
            continue;
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
        width += printf("--%s %s", flag->name, flag->value ? flag->value : "");
        printf("%*s %s\n", width < 28 ? 28 - width : 0, "", flag->help);
    }
}

static int print_help(const struct verb *verb)
{
    printf("Usage: trainctl %s [FLAG...]%s%s\n\n%s.\n\n", verb->name, verb->operands ? " " : "",
           verb->operands ? verb->operands : "", verb->summary);
    if (verb->details)
        printf("%s\n\n", verb->details);
    print_flags(verb->flags);
    print_flags(verb->borrowed_flags);
    print_flags(common_flags);
    return 0;
}

static const struct verb *find_verb(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].verb && strcmp(rows[i].verb->name, name) == 0)
            return rows[i].verb;
    return NULL;
}

static int run_verb(const struct verb *verb, int argc, char **argv)
{
    struct invocation call = {.verb = verb};
    struct error err;
    int status = invocation_parse(&call, argc, argv, &err);

    if (status < 0) {
        remark("%s; see 'trainctl %s --help'", err.message, verb->name);
    } else {
        status = flag_value(&call, "help") ? print_help(verb) : verb->run(&call, &err);
        if (status < 0)
            remark("%s", err.message);
    }
    pool_close(call.pool);
    arena_free(&call.arena);

    if (status >= 0)
        return status;
    if (err.code == EINTR)
        return 128 + interrupt_last();
    return err.code == EINVAL ? EXIT_USAGE : err.code == ETIMEDOUT ? EXIT_TIMEOUT : EXIT_POOL;
}

/* --head may come before the verb, as it does in an alias. */
static void bring_verb_first(int argc, char **argv)
{
    int at = strcmp(argv[1], "--head") == 0 ? 3 : strncmp(argv[1], "--head=", 7) == 0 ? 2 : 1;

    for (; at > 1 && at < argc; at--) {
        char *verb = argv[at];
        argv[at] = argv[at - 1];
        argv[at - 1] = verb;
    }
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    bring_verb_first(argc, argv);
    const char *word = argv[1];
    if (strcmp(word, "--version") == 0)
        return puts("trainctl " TRAIND_VERSION) < 0;

    bool wants_help = !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
    if (wants_help && argc == 2) {
        print_overview(stdout);
        return 0;
    }
    const char *name = wants_help ? argv[2] : word;
    const struct verb *verb = find_verb(name);
    if (!verb) {
        remark("unknown verb '%s'; see 'trainctl --help'", name);
        return EXIT_USAGE;
    }
    return wants_help ? print_help(verb) : run_verb(verb, argc - 2, argv + 2);
}

int main(int argc, char **argv)
{
    print_prepare();
    int status = dispatch(argc, argv);

    if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0) {
        remark("cannot write to standard output");
        return EXIT_POOL;
    }
    return status;
}
