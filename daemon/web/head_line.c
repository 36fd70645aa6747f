/* head_line.c - ask the head, one request at a time, and never for much of its time.
 *
 * Each moment spent waiting for the head is owed back to it several times over. A little debt is
 * allowed, so that a page loads at once; past that, the next request waits.
 */
#include "common/clock.h"
#include "daemon/web/web.h"

#include <zmq.h>

enum {
    SILENCE_MS = 5000,
    SHARE_OF_HEAD = 5, /* one part in this many */
};

#define MOST_DEBT_NS INT64_C(3000000000)
/* A longer wait means that the head was held up by something else. */
#define MOST_CHARGED_NS INT64_C(200000000)

static void let_head_rest(const struct head_line *line)
{
    int64_t excess = line->rested_at_ns - clock_steady_ns() - MOST_DEBT_NS;

    if (excess > 0)
        usleep((useconds_t)(excess / 1000));
}

static void charge(struct head_line *line, int64_t asked_ns, int64_t answered_ns)
{
    int64_t took = answered_ns - asked_ns;

    if (line->rested_at_ns < asked_ns)
        line->rested_at_ns = asked_ns;
    line->rested_at_ns += SHARE_OF_HEAD * (took < MOST_CHARGED_NS ? took : MOST_CHARGED_NS);
}

/* Answers to requests that were given up are dropped. */
static int await_reply(struct head_line *line, struct arena *arena, struct message *reply,
                       struct error *err)
{
    int64_t asked_ns = clock_steady_ns(), deadline = clock_steady_ms() + SILENCE_MS;

    for (int64_t left; (left = deadline - clock_steady_ms()) > 0;) {
        zmq_poll(&(zmq_pollitem_t){line->channel.socket, .events = ZMQ_POLLIN}, 1, left);
        int64_t answered_ns = clock_steady_ns();
        int result = channel_receive(&line->channel, arena, NULL, reply, err);

        if (result < 0 && result != -EAGAIN)
            return error_context(err, "cannot read the head's answer");
        if (result == 0 && reply->id == line->last_id) {
            charge(line, asked_ns, answered_ns);
            return 0;
        }
    }
    return error_set(err, ETIMEDOUT, "no answer from the head in %s",
                     text_duration(SILENCE_MS).text);
}

int head_ask(struct web *web, const struct ticket *viewer, struct message request,
             struct arena *arena, struct message *reply, struct error *err)
{
    struct head_line *line = &web->head;

    request.id = ++line->last_id;
    request.user = viewer->admin ? NULL : viewer->user;
    let_head_rest(line);
    if (channel_send(&line->channel, NULL, &request, err) < 0 ||
        await_reply(line, arena, reply, err) < 0)
        return error_result(err);
    if (reply->type == MSG_ERROR)
        return error_set(err, (int)reply->refusal.code, "%s",
                         reply->refusal.message ? reply->refusal.message : "the head refused");
    return 0;
}

int ask(struct exchange *exchange, struct message request, struct message *reply, struct error *err)
{
    return head_ask(exchange->web, &exchange->viewer, request, &exchange->arena, reply, err);
}
