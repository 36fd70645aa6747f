/* links.c - the two connections to the head.
 *
 * ZeroMQ remakes a connection by itself, except when its key was refused, or when a local socket's
 * directory was missing or has been replaced. So a link that stays down is also opened anew.
 */
#include "daemon/agent/driver.h"

#include "common/cleanup.h"
#include "common/log.h"

#include <zmq.h>

enum {
    MESSAGES_PER_TURN = 64,
    REDIAL_LOCAL_SECONDS = 1,
    REDIAL_REMOTE_SECONDS = 10
};

static enum agent_link kind_of(const struct head_link *link)
{
    return (enum agent_link)(link - link->driver->links);
}

void links_send(struct driver *driver, enum agent_link link, const struct message *message)
{
    struct error err;

    if (driver->links[link].connected &&
        channel_send(&driver->links[link].channel, NULL, message, &err) < 0)
        log_warning("%s", err.message);
}

static void set_connected(struct head_link *link, bool connected)
{
    struct driver *driver = link->driver;

    if (link->connected == connected)
        return;
    link->connected = connected;
    if (kind_of(link) == AGENT_CONTROL_LINK) {
        if (!connected && driver->admitted)
            log_warning("lost the head at %s; workers go on", driver->head);
        if (connected && *driver->head != '/')
            survey_ask(driver->survey, (struct survey_request){.find_address = true});
        if (!connected)
            sessions_cut(driver);
        driver->admitted = driver->complained = false;
    }
    ev_timer_again(driver->loop, &driver->redial);
    driver_tell(driver,
                (struct agent_event){.kind = connected ? AGENT_CONNECTED : AGENT_DISCONNECTED,
                                     .link = kind_of(link)});
}

/* Once, until the next connection. */
static void complain(struct driver *driver, const char *trouble, bool fatal)
{
    struct error err;

    if (driver->complained && !(fatal && driver->ready_fd >= 0))
        return;
    driver->complained = true;
    error_fill(&err, EPERM, "the head at %s %s", driver->head, trouble);
    if (fatal)
        driver_turned_away(driver, err.message);
    else
        log_warning("%s", err.message);
}

static void on_event(void *owner)
{
    struct head_link *link = owner;
    struct driver *driver = link->driver;

    for (enum channel_event event; (event = channel_event(link->monitor)) != CHANNEL_QUIET;) {
        if (event == CHANNEL_CONNECTED || event == CHANNEL_DISCONNECTED)
            set_connected(link, event == CHANNEL_CONNECTED);
        if (event == CHANNEL_REFUSED) {
            complain(driver,
                     "does not admit this node's key; if it was revoked, join again with a new "
                     "token from `trainctl token`",
                     true);
        }
    }
    driver_act(driver);
}

static void on_message(void *owner)
{
    struct head_link *link = owner;
    struct driver *driver = link->driver;

    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        CLEANUP(arena_free) struct arena arena = {0};
        struct message message;
        struct error err;
        int result = channel_receive(&link->channel, &arena, NULL, &message, &err);

        if (result < 0 && result != -EPROTO)
            return;
        if (result < 0)
            log_warning("cannot read a message from the head: %s", err.message);
        else if (message.via)
            relay_answer(driver, &message);
        else if (message.type == MSG_TERMINAL)
            session_receive(driver, &message);
        else
            driver_tell(driver, (struct agent_event){.kind = AGENT_MESSAGE,
                                                     .arena = &arena,
                                                     .link = kind_of(link),
                                                     .message = &message});
        driver_act(driver);
    }
}

static void close_link(struct head_link *link)
{
    if (!link->channel.socket)
        return;
    socket_watch_stop(link->driver->loop, &link->messages);
    socket_watch_stop(link->driver->loop, &link->events);
    channel_close(&link->channel);
    zmq_close(link->monitor);
}

static void open_link(struct head_link *link)
{
    struct driver *driver = link->driver;
    struct error err;

    if (channel_connect(driver->context, driver->head, driver->membership.head_key,
                        &driver->membership.key, &link->channel, &link->monitor, &err) < 0) {
        if (driver->ready_fd >= 0)
            driver_turned_away(driver, err.message);
        return;
    }
    socket_watch_start(driver->loop, &link->messages, link->channel.socket, on_message, link);
    socket_watch_start(driver->loop, &link->events, link->monitor, on_event, link);
}

static void on_redial(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct driver *driver = timer->data;

    ev_timer_stop(loop, timer);
    for (struct head_link *link = driver->links; link < driver->links + AGENT_LINKS; link++) {
        if (link->channel.socket)
            on_event(link);
        if (link->connected)
            continue;
        complain(driver, "does not answer, or is not the one that this node joined; still trying",
                 false);
        close_link(link);
        open_link(link);
        ev_timer_again(loop, timer);
    }
}

void links_open(struct driver *driver)
{
    ev_timer_init(&driver->redial, on_redial, 0,
                  *driver->head == '/' ? REDIAL_LOCAL_SECONDS : REDIAL_REMOTE_SECONDS);
    driver->redial.data = driver;
    ev_now_update(driver->loop);
    ev_timer_again(driver->loop, &driver->redial);
    for (int i = 0; i < AGENT_LINKS; i++) {
        driver->links[i].driver = driver;
        open_link(&driver->links[i]);
    }
}

void links_close(struct driver *driver)
{
    for (int i = 0; i < AGENT_LINKS; i++)
        close_link(&driver->links[i]);
}
