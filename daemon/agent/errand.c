/* errand.c - give traind-shim an errand, and collect the answer without waiting for it. */
#include "daemon/agent/driver.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "daemon/shim/contract.h"
#include "daemon/shim/facts.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

struct errand {
    struct driver *driver;
    pid_t pid;
    ev_io readable;
    struct buffer answer;
    errand_callback *callback;
    void *owner;
    struct errand **handle;
};

void request_add_user(struct buffer *request, const struct prepare *prepare)
{
    facts_add(request, FACT_USER, prepare->user);
    if (prepare->spec.umask.given)
        facts_add_number(request, FACT_UMASK, prepare->spec.umask.value);
}

static void errand_free(struct errand *errand)
{
    ev_io_stop(errand->driver->loop, &errand->readable);
    close_fd(&errand->readable.fd);
    buffer_free(&errand->answer);
    free(errand);
}

static void finish(struct errand *errand, const char *failure)
{
    if (errand->handle)
        *errand->handle = NULL;
    if (!facts_number(&errand->answer, FACT_DONE)) {
        buffer_free(&errand->answer);
        facts_add(&errand->answer, FACT_ERROR, failure);
    }
    if (errand->callback)
        errand->callback(errand->owner, &errand->answer, true);
    errand_free(errand);
}

static void on_readable(struct ev_loop *loop, ev_io *readable, int events)
{
    (void)loop, (void)events;
    struct errand *errand = readable->data;
    struct driver *driver = errand->driver;

    if (facts_read(&errand->answer, readable->fd) != -EAGAIN ||
        facts_number(&errand->answer, FACT_DONE))
        finish(errand, SHIM_NAME " was killed before it had answered");
    else if (errand->callback)
        errand->callback(errand->owner, &errand->answer, false);
    driver_act(driver);
}

void errand_start(struct driver *driver, const char *verb, struct buffer *request,
                  errand_callback *callback, void *owner, struct errand **handle)
{
    struct errand *errand = xcalloc(1, sizeof *errand);
    int ends[2] = {-1, -1};
    struct error err;

    *errand =
        (struct errand){.driver = driver, .callback = callback, .owner = owner, .handle = handle};
    errand->pid = pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0
                      ? error_sys(&err, errno, "cannot make a pipe")
                      : shim_spawn(driver, verb, request, &ends[1], 1, &err);
    close_fd(&ends[1]);
    buffer_free(request);
    ev_io_init(&errand->readable, on_readable, ends[0], EV_READ);
    errand->readable.data = errand;
    if (errand->pid < 0) {
        finish(errand, err.message);
        return;
    }
    ev_io_start(driver->loop, &errand->readable);
    if (handle)
        *handle = errand;
}

void errand_cancel(struct errand **handle)
{
    if (!*handle)
        return;
    /* The loop reaps all children, after which the pid could be another's. */
    if (waitpid((*handle)->pid, NULL, WNOHANG) == 0) {
        kill((*handle)->pid, SIGKILL); /* it may not lead its group yet */
        kill(-(*handle)->pid, SIGKILL);
    }
    errand_free(*handle);
    *handle = NULL;
}
