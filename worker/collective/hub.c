#include "worker/collective/hub.h"

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/memory.h"
#include "common/text.h"
#include "proto/transport.h"
#include "worker/collective/exchange.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <zmq.h>

enum {
    TICK_MS = 100,
    LONGEST_RANK_LIST = 200
};

struct seat {
    struct route route; /* empty until the rank's first request */
    bool waiting, unconfirmed, gone;
};

struct hub {
    struct endpoint endpoint;
    struct channel channel;
    void *gate;
    int world_size, waiting, unconfirmed;
    struct seat *seats;
    struct buffer *payloads, result;
    struct request call; /* the first request of the exchange in progress */
    int64_t deadline_ms;
    bool met;              /* an exchange is complete */
    struct error failure;  /* its code is 0 until there is one */
    int64_t held_until_ms; /* not 0 while rank 0's answer waits for the others to confirm theirs */
};

static bool is_absent(const struct seat *seat)
{
    return !seat->waiting;
}

static bool is_gone(const struct seat *seat)
{
    return seat->gone;
}

/* Such as "rank 2" or "ranks 1-3, 7". Returns how many there are. */
static int name_ranks(const struct hub *hub, bool (*chosen)(const struct seat *),
                      struct buffer *out)
{
    CLEANUP(buffer_free) struct buffer list = {0};
    int count = 0, unnamed = 0;

    for (int rank = 0; rank < hub->world_size; rank++) {
        int first = rank;
        if (!chosen(&hub->seats[rank]))
            continue;
        while (rank + 1 < hub->world_size && chosen(&hub->seats[rank + 1]))
            rank++;
        if (list.length > LONGEST_RANK_LIST)
            unnamed += rank - first + 1;
        else if (rank > first)
            buffer_printf(&list, "%s%d-%d", count ? ", " : "", first, rank);
        else
            buffer_printf(&list, "%s%d", count ? ", " : "", rank);
        count += rank - first + 1;
    }
    buffer_printf(out, "%s %s", count == 1 ? "rank" : "ranks", buffer_text(&list));
    if (unnamed)
        buffer_printf(out, " and %d more", unnamed);
    return count;
}

/* False if that connection has closed. */
static bool begin_message(struct hub *hub, const struct route *to)
{
    return zmq_send(hub->channel.socket, to->bytes, to->length, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0;
}

static bool send_failure(struct hub *hub, const struct route *to)
{
    const struct error *failure = &hub->failure;
    return begin_message(hub, to) &&
           exchange_send(hub->channel.socket, &(struct answer){failure->code},
                         sizeof(struct answer), failure->message, strlen(failure->message)) == 0;
}

static bool send_answer(struct hub *hub, int rank, bool scattered)
{
    const struct route *to = &hub->seats[rank].route;
    size_t length = hub->result.length / (size_t)(scattered ? hub->world_size : 1);

    if (hub->failure.code)
        return send_failure(hub, to);
    return begin_message(hub, to) &&
           exchange_send(hub->channel.socket, &(struct answer){0}, sizeof(struct answer),
                         buffer_text(&hub->result) + (scattered ? rank * length : 0), length) == 0;
}

static void set_unconfirmed(struct hub *hub, struct seat *seat, bool unconfirmed)
{
    hub->unconfirmed += unconfirmed - seat->unconfirmed;
    seat->unconfirmed = unconfirmed;
}

static void release_rank_0(struct hub *hub)
{
    if (hub->held_until_ms)
        send_answer(hub, 0, false);
    hub->held_until_ms = 0;
}

/* Rank 0's share of a result is its start, so the rest is cut off once it is sent. */
static void answer_all(struct hub *hub)
{
    bool scattered = hub->call.kind == REQUEST_SCATTER;
    /* A rank that gives up may leave the others waiting in NCCL, where they listen too. */
    bool all_listen = hub->call.kind == REQUEST_GIVE_UP;

    for (int rank = 1; rank < hub->world_size; rank++) {
        struct seat *seat = &hub->seats[rank];
        bool sent = seat->route.length && send_answer(hub, rank, scattered);
        set_unconfirmed(hub, seat, sent && (seat->waiting || all_listen));
        seat->waiting = false;
    }
    if (scattered)
        buffer_resize(&hub->result, hub->result.length / (size_t)hub->world_size);
    if (hub->seats[0].route.length)
        hub->held_until_ms = clock_steady_ms() + CONFIRM_TIMEOUT_MS;
    hub->seats[0].waiting = false;
    hub->waiting = 0;
}

static void fail(struct hub *hub, const struct error *failure)
{
    release_rank_0(hub);
    hub->failure = *failure;
    answer_all(hub);
}

/* A ROUTER learns of a closed connection only by sending on it. */
static void find_gone_ranks(struct hub *hub)
{
    for (int rank = 0; rank < hub->world_size; rank++) {
        struct seat *seat = &hub->seats[rank];
        if (!seat->route.length || seat->gone)
            continue;
        seat->gone = !begin_message(hub, &seat->route) ||
                     exchange_send(hub->channel.socket, NULL, 0, NULL, 0) < 0;
        if (seat->gone)
            set_unconfirmed(hub, seat, false);
    }
}

static int explain_giving_up(struct hub *hub, int rank, struct error *err)
{
    CLEANUP(buffer_free) struct buffer ranks = {0};
    const char *why = buffer_text(&hub->payloads[rank]);

    find_gone_ranks(hub);
    if (name_ranks(hub, is_gone, &ranks) > 0)
        return error_set(err, ECONNRESET, "%s died or exited, and rank %d gave up: %s", ranks.data,
                         rank, why);
    return error_set(err, ECONNABORTED, "rank %d gave up: %s", rank, why);
}

static int take_seat(struct hub *hub, const struct route *from, const struct request *request,
                     struct error *err)
{
    if (request->version != EXCHANGE_VERSION)
        return error_set(err, EPROTO, "the ranks run different versions of libtraind");
    if (request->world_size != hub->world_size || request->rank < 0 ||
        request->rank >= hub->world_size)
        return error_set(err, EINVAL, "rank %d has a WORLD_SIZE of %d, but rank 0 has %d",
                         request->rank, request->world_size, hub->world_size);
    struct seat *seat = &hub->seats[request->rank];
    if (seat->route.length && memcmp(&seat->route, from, sizeof *from) != 0)
        return error_set(err, EINVAL, "two processes are rank %d; give each its own RANK",
                         request->rank);
    seat->route = *from;
    return 0;
}

static int join(struct hub *hub, const struct request *request, struct error *err)
{
    hub->waiting += !hub->seats[request->rank].waiting;
    hub->seats[request->rank].waiting = true;
    if (hub->waiting == 1 || request->kind == REQUEST_GIVE_UP) {
        hub->call = *request;
        hub->deadline_ms = clock_steady_ms() + request->timeout_ms;
    }
    if (request->kind == REQUEST_GIVE_UP)
        return explain_giving_up(hub, request->rank, err);
    if (strcmp(request->call, hub->call.call) != 0 || request->kind != hub->call.kind)
        return error_set(err, EPROTO,
                         "rank %d called %s, but rank %d called %s; every rank must make the same "
                         "calls in the same order",
                         request->rank, request->call, hub->call.rank, hub->call.call);
    if (hub->waiting < hub->world_size)
        return 0;
    if (exchange_combine(&hub->call, hub->payloads, &hub->result, err) < 0)
        return error_result(err);
    if (!hub->met && hub->endpoint.local)
        unlink(hub->endpoint.listen);
    hub->met = true;
    answer_all(hub);
    return 0;
}

static void handle(struct hub *hub, const struct route *from, const char *bytes, size_t length)
{
    struct request request = {0};
    struct error err;

    if (length >= sizeof request)
        memcpy(&request, bytes, sizeof request);
    request.call[CALL_TEXT_SIZE - 1] = '\0';
    bool seated = take_seat(hub, from, &request, &err) == 0;
    if (request.kind == REQUEST_CONFIRM) {
        if (seated)
            set_unconfirmed(hub, &hub->seats[request.rank], false);
        return;
    }
    if (!seated && !hub->failure.code)
        fail(hub, &err);
    if (hub->failure.code) {
        send_failure(hub, from);
        return;
    }
    buffer_resize(&hub->payloads[request.rank], 0);
    buffer_append(&hub->payloads[request.rank], bytes + sizeof request, length - sizeof request);
    if (join(hub, &request, &err) < 0)
        fail(hub, &err);
}

static bool receive(struct hub *hub)
{
    struct route from = {0};
    zmq_msg_t frame;
    int length = zmq_recv(hub->channel.socket, from.bytes, sizeof from.bytes, ZMQ_DONTWAIT);

    if (length < 0)
        return false;
    from.length = (size_t)length <= sizeof from.bytes ? (uint8_t)length : 0;
    zmq_msg_init(&frame);
    while (zmq_msg_recv(&frame, hub->channel.socket, ZMQ_DONTWAIT) >= 0 && zmq_msg_more(&frame))
        continue;
    handle(hub, &from, zmq_msg_data(&frame), zmq_msg_size(&frame));
    zmq_msg_close(&frame);
    return true;
}

static int check_absent_ranks(struct hub *hub, struct error *err)
{
    CLEANUP(buffer_free) struct buffer gone = {0}, absent = {0};

    if (name_ranks(hub, is_gone, &gone) > 0)
        return error_set(err, ECONNRESET, "%s died or exited, so %s cannot finish", gone.data,
                         hub->call.call);
    if (clock_steady_ms() < hub->deadline_ms)
        return 0;
    name_ranks(hub, is_absent, &absent);
    return error_set(
        err, ETIMEDOUT, "%s did not call %s within %s of rank %d; every rank must make the call",
        absent.data, hub->call.call, text_duration(hub->call.timeout_ms).text, hub->call.rank);
}

static const char *admit(void *owner, const char *public_key, const char *address)
{
    const struct hub *hub = owner;
    (void)address;
    return strcmp(public_key, hub->endpoint.key.public_key) == 0 ? "rank" : NULL;
}

static void *serve(void *argument)
{
    struct hub *hub = argument;
    zmq_pollitem_t items[] = {{.socket = hub->channel.socket, .events = ZMQ_POLLIN},
                              {.socket = hub->gate, .events = ZMQ_POLLIN}};

    for (int64_t next_tick_ms = 0;;) {
        struct error err;
        zmq_poll(items, COUNT_OF(items), hub->waiting || hub->held_until_ms ? TICK_MS : -1);
        if (items[1].revents)
            gate_answer(hub->gate, admit, hub);
        while (receive(hub))
            continue;
        int64_t now_ms = clock_steady_ms();
        if (now_ms >= next_tick_ms && (hub->waiting || hub->unconfirmed)) {
            next_tick_ms = now_ms + TICK_MS;
            find_gone_ranks(hub);
            if (hub->waiting && check_absent_ranks(hub, &err) < 0)
                fail(hub, &err);
        }
        if (!hub->unconfirmed || now_ms >= hub->held_until_ms)
            release_rank_0(hub);
    }
    return NULL;
}

/* The program's signals are for its own threads. */
static int start_thread(struct hub *hub, struct error *err)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread, NULL, serve, hub);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code)
        return error_sys(err, code, "cannot start a thread");
    pthread_detach(thread);
    return 0;
}

int hub_start(void *context, const struct endpoint *endpoint, int world_size, struct error *err)
{
    static struct hub hub;

    hub = (struct hub){.endpoint = *endpoint,
                       .world_size = world_size,
                       .seats = xcalloc((size_t)world_size, sizeof *hub.seats),
                       .payloads = xcalloc((size_t)world_size, sizeof *hub.payloads)};
    if (gate_open(context, &hub.gate, err) < 0 ||
        channel_listen(context, endpoint->listen, &endpoint->key, &hub.channel, err) < 0)
        return error_result(err);
    if (zmq_bind(hub.channel.socket, HUB_INPROC) < 0)
        return error_sys(err, errno, "cannot listen on " HUB_INPROC);
    return start_thread(&hub, err);
}
