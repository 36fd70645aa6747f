#include "worker/report/delivery.h"

#include "common/cleanup.h"
#include "common/file.h"
#include "common/memory.h"
#include "worker/report/progress.h"
#include "worker/report/run_dir.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

/* The courier polls, since waking it would cost a report as much as the append does. */
static const struct timespec COURIER_PAUSE = {.tv_nsec = 100L * 1000 * 1000};

/* Only the process that has the outbox takes this, so no forked child finds it held. */
static pthread_mutex_t outbox_lock = PTHREAD_MUTEX_INITIALIZER;
static char *courier_path;
static bool courier_runs;
/* The last append failed, so the next report must be told. */
static atomic_bool failing;

static int empty_outbox(struct outbox *outbox, int fd)
{
    size_t length;
    const char *unsent = outbox_prepare_append(outbox, fd, &length);
    int result = file_write_all(fd, unsent, length);

    if (result == 0)
        __atomic_store_n(&outbox->length, 0, __ATOMIC_SEQ_CST);
    return result;
}

static int append_line(const struct buffer *line, int fd)
{
    /* A full disk can leave half a line, which must not swallow the next one. */
    static atomic_bool torn;
    int result = file_write_all(fd, "\n", torn);

    if (result == 0)
        result = file_write_all(fd, line->data, line->length);
    torn = result < 0;
    return result;
}

/* Either of `outbox` and `line` may be NULL. */
static int append(const char *path, struct outbox *outbox, const struct buffer *line)
{
    CLEANUP(close_fd) int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
    int result = fd < 0 ? -errno : outbox && outbox->length ? empty_outbox(outbox, fd) : 0;

    if (result == 0 && line)
        result = append_line(line, fd);
    if (result == 0 && outbox)
        outbox->offset = lseek(fd, 0, SEEK_END);
    failing = result < 0;
    return result;
}

int deliver_now(const char *path, const struct buffer *line, struct error *err)
{
    struct outbox *outbox = progress_outbox();

    if (outbox)
        pthread_mutex_lock(&outbox_lock);
    int result = append(path, outbox, line);
    if (outbox)
        pthread_mutex_unlock(&outbox_lock);
    return result < 0 ? error_sys(err, -result, "cannot report to '%s'", path) : 0;
}

/* At exit and before a fork too, so that what the next process reports comes after. */
__attribute__((destructor)) static void collect(void)
{
    struct outbox *outbox = progress_outbox();

    if (!outbox || !__atomic_load_n(&outbox->length, __ATOMIC_RELAXED) ||
        pthread_mutex_trylock(&outbox_lock) != 0)
        return;
    if (courier_path)
        append(courier_path, outbox, NULL);
    pthread_mutex_unlock(&outbox_lock);
}

static void *run_courier(void *unused)
{
    pthread_setname_np(pthread_self(), "traind-reports");
    for (;;) {
        nanosleep(&COURIER_PAUSE, NULL);
        collect();
    }
    return unused;
}

/* The program's signals are for its own threads. */
static void start_courier(void)
{
    sigset_t all, before;
    pthread_t thread;

    courier_path = xstrdup(pool_reports());
    pthread_atfork(collect, NULL, NULL);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    courier_runs = pthread_create(&thread, NULL, run_courier, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (courier_runs)
        pthread_detach(thread);
}

bool deliver_soon(const struct buffer *line)
{
    struct outbox *outbox = progress_outbox();

    if (!outbox || pthread_mutex_trylock(&outbox_lock) != 0)
        return false;
    if (!courier_path && pool_reports())
        start_courier();
    size_t used = (size_t)outbox->length;
    bool fits =
        courier_runs && !failing && used <= OUTBOX_ROOM && line->length <= OUTBOX_ROOM - used;
    if (fits) {
        memcpy(outbox->lines + used, line->data, line->length);
        __atomic_store_n(&outbox->length, (int64_t)(used + line->length), __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&outbox_lock);
    return fits;
}
