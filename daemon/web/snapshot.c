/* snapshot.c - one copy of the pool's public state, which serves every viewer and scrape.
 *
 * The longer it takes to fetch, the longer it is kept, so a large pool is asked less often.
 */
#include "common/clock.h"
#include "daemon/web/web.h"

enum {
    LEAST_KEPT_MS = 500,
    MOST_KEPT_MS = 30000,
    KEPT_FOR_EACH_MS = 10,
    ENDED_KEPT = 200,
};

/* All who may look at a personal pool may see all of it. */
static int ask_for_all(struct web *web, struct snapshot *snapshot, struct message request,
                       struct message *reply, struct error *err)
{
    return head_ask(web, web->personal ? &(struct ticket){.admin = true} : &VISITOR, request,
                    &snapshot->arena, reply, err);
}

static int fetch_nodes(struct web *web, struct snapshot *snapshot, struct error *err)
{
    struct message request = {.type = MSG_NODES}, reply;
    struct node_page *all = &snapshot->nodes;

    do {
        if (ask_for_all(web, snapshot, request, &reply, err) < 0)
            return error_result(err);
        for (size_t i = 0; i < reply.node_page.node_count; i++) {
            struct node_view *node = ARENA_APPEND(&snapshot->arena, all->nodes, all->node_count);
            *node = reply.node_page.nodes[i];
            request.nodes.after = node->name;
        }
    } while (reply.node_page.more);
    return 0;
}

static int fetch_jobs(struct web *web, struct snapshot *snapshot, struct list list,
                      struct job_page *all, struct error *err)
{
    struct message reply;

    do {
        if (ask_for_all(web, snapshot, (struct message){MSG_LIST, .list = list}, &reply, err) < 0)
            return error_result(err);
        for (size_t i = 0; i < reply.job_page.job_count; i++) {
            struct job_view *job = ARENA_APPEND(&snapshot->arena, all->jobs, all->job_count);
            *job = reply.job_page.jobs[i];
            list.after = job->id;
        }
    } while (reply.job_page.more && !list.last_ended);
    return 0;
}

int snapshot_refresh(struct web *web, struct error *err)
{
    struct snapshot fresh = {.taken = clock_wall_ms()};
    int64_t began = clock_steady_ms();
    struct message reply;

    if (began < web->snapshot.stale_at)
        return 0;
    if (ask_for_all(web, &fresh, (struct message){.type = MSG_POOL}, &reply, err) < 0 ||
        fetch_nodes(web, &fresh, err) < 0 ||
        fetch_jobs(web, &fresh, (struct list){0}, &fresh.unfinished, err) < 0 ||
        fetch_jobs(web, &fresh, (struct list){.last_ended = ENDED_KEPT}, &fresh.ended, err) < 0) {
        arena_free(&fresh.arena);
        return error_result(err);
    }
    int64_t now = clock_steady_ms(), kept_ms = LEAST_KEPT_MS + (now - began) * KEPT_FOR_EACH_MS;
    fresh.pool = reply.pool_view;
    fresh.stale_at = now + (kept_ms < MOST_KEPT_MS ? kept_ms : MOST_KEPT_MS);
    arena_free(&web->snapshot.arena);
    web->snapshot = fresh;
    return 0;
}
