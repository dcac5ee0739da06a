#include "clients.h"

#include "nmtbpf/base/util.h"

#define REQUEST_MS 10000
#define ANSWER_MS 60000
#define MOST_UNREAD_BYTES ((size_t)32 << 10)

/* bufferevent_free clears the callbacks, even while another reference keeps the stream. */
static bool is_finished(const struct client *client)
{
    bufferevent_event_cb on_event = NULL;

    bufferevent_getcb(client->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void drop(struct clients *clients, struct client *client)
{
    /* evhttp frees a connection whose time is up. */
    if (!is_finished(client))
        bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
    bufferevent_decref(client->stream);
    clients->count--;
    memmove(client, client + 1, (clients->items + clients->count - client) * sizeof(*client));
}

void clients_sweep(struct clients *clients)
{
    int64_t now = now_ms();

    for (size_t i = clients->count; i-- > 0;) {
        if (is_finished(&clients->items[i]) || now >= clients->items[i].deadline_ms)
            drop(clients, &clients->items[i]);
    }
}

static struct client *least_deserving(struct clients *clients)
{
    /* The younger half may have sent requests that have not been read yet. */
    for (size_t i = 0; i < clients->count / 2; i++) {
        if (!clients->items[i].answer_bytes)
            return &clients->items[i];
    }
    return &clients->items[0];
}

struct bufferevent *clients_admit(struct clients *clients, struct event_base *base)
{
    struct bufferevent *stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);

    if (!stream)
        return NULL;
    clients_sweep(clients);
    if (clients->count == MAX_CLIENTS)
        drop(clients, least_deserving(clients));
    /* While it answers, evhttp goes on reading, and would keep all that a client sends. */
    bufferevent_setwatermark(stream, EV_READ, 0, MOST_UNREAD_BYTES);
    bufferevent_incref(stream);
    clients->items[clients->count++] = (struct client){stream, now_ms() + REQUEST_MS, 0};
    return stream;
}

void clients_note_answer(struct clients *clients, const struct bufferevent *stream, size_t bytes)
{
    for (size_t i = 0; i < clients->count; i++) {
        if (clients->items[i].stream == stream) {
            clients->items[i].deadline_ms = now_ms() + ANSWER_MS;
            clients->items[i].answer_bytes = bytes;
        }
    }
}

size_t clients_answer_bytes(const struct clients *clients)
{
    size_t sum = 0;

    for (size_t i = 0; i < clients->count; i++)
        sum += is_finished(&clients->items[i]) ? 0 : clients->items[i].answer_bytes;
    return sum;
}
