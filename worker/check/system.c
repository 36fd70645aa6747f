/* system.c - what a node's system must agree on with the pool: its users, and logind. */
#include "common/cleanup.h"
#include "common/memory.h"
#include "worker/check/check.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>

enum {
    FIRST_UID = 1000, /* of people, as adduser counts */
    LAST_UID = 59999,
    MAX_USERS = 10000
};

static void add_user(struct arena *arena, struct strings *users, const struct passwd *user)
{
    *ARENA_APPEND(arena, users->items, users->count) =
        arena_printf(arena, "%s:%u", user->pw_name, user->pw_uid);
}

/* A directory service can be slow or away, hence a probe. */
static bool list_users(const struct check *check, struct finding about, const void *unused)
{
    (void)unused;
    CLEANUP(arena_free) struct arena arena = {0};
    const struct passwd *user = getpwuid(getuid());
    if (!user) {
        about.status = STATUS_WARNING;
        about.cause = "unknown_user";
        return record(check, about, "uid %u has no name here, which breaks many programs; add it",
                      getuid());
    }
    CLEANUP(free_pointer) char *name = xstrdup(user->pw_name);
    add_user(&arena, &about.users, user);
    while (about.users.count < MAX_USERS && (user = getpwent()))
        if (user->pw_uid >= FIRST_UID && user->pw_uid <= LAST_UID &&
            strcmp(user->pw_name, name) != 0)
            add_user(&arena, &about.users, user);
    return record(check, about, "jobs run as %s, with uid %u", name, getuid());
}

static bool ask_logind(const struct check *check, struct finding about, const void *unused)
{
    (void)unused;
    char answer[64] = "";
    /* With no session named, this shows logind's own settings; without logind, nothing. */
    FILE *output = popen("exec loginctl show-session --property=RemoveIPC 2>/dev/null", "r");
    bool removes = output && fgets(answer, sizeof answer, output) && strstr(answer, "=yes");
    if (output)
        pclose(output);
    about.status = STATUS_WARNING;
    about.cause = "remove_ipc";
    return !removes ||
           record(check, about,
                  "RemoveIPC is on, so logging out of this node wipes the shared memory of one's "
                  "running jobs; set RemoveIPC=no in /etc/systemd/logind.conf and restart "
                  "systemd-logind");
}

void check_system(const struct check *check)
{
    probe(check, (struct finding){.stage = STAGE_POOL, .subject = "users"}, list_users, NULL);
    probe(check, (struct finding){.stage = STAGE_POOL, .subject = "logind"}, ask_logind, NULL);
}
