/* The tracker and the server share one pointer, under a lock that is held only to swap or retain
 * it. Answers are made and sent on the server's thread, so no client can delay tracking. */
#include "address.h"
#include "clients.h"
#include "nmtbpf/base/file.h"
#include "nmtbpf/output/html.h"
#include "nmtbpf/output/metrics.h"
#include "nmtbpf/output/profiles.h"
#include "nmtbpf/output/report_json.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define MOST_HEADER_BYTES 8192
#define MOST_ANSWER_BYTES ((size_t)32 << 20)
#define SWEEP_MS 500
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define HTML_TEXT "text/html; charset=utf-8"

struct http_server {
    union http_address address;
    struct event_base *base;
    struct evhttp *http; /* owns the listener */
    struct evconnlistener *listener;
    struct event *sweep, *stop;
    int stop_fd;
    struct clients clients;

    pthread_t thread;
    bool running;
    pthread_mutex_t lock;
    struct report *report;
};

static int write_index(FILE *out, const void *report, struct error *err);

static const struct route {
    const char *path, *type;
    output_writer writer;
    bool is_small; /* however many sites there are */
} routes[] = {
    {"/", HTML_TEXT, write_index, true},
    {"/metrics", METRICS_CONTENT_TYPE, metrics_write, true},
    {"/report.json", "application/json", report_write_json, false},
    {"/report.html", HTML_TEXT, html_write_live, false},
    {"/debug/pprof/heap", "application/octet-stream", pprof_serve_heap, false},
    {"/debug/pprof/allocs", "application/octet-stream", pprof_serve_allocs, false},
};

/* Each path has a line to itself, for curl and grep. Links are relative, for a proxy. */
static int write_index(FILE *out, const void *report, struct error *err)
{
    (void)report, (void)err;
    fputs("<!DOCTYPE html><title>nmtbpf</title><link rel=\"icon\" href=\"data:,\">"
          "<meta name=\"color-scheme\" content=\"light dark\">\n"
          "nmtbpf " NMTBPF_VERSION " serves:\n",
          out);
    for (size_t i = 1; i < ARRAY_SIZE(routes); i++)
        fprintf(out, "<p><a href=\".%s\">\n%s\n</a>", routes[i].path, routes[i].path);
    return 0;
}

static const struct route *find_route(const char *path)
{
    for (size_t i = 0; path && i < ARRAY_SIZE(routes); i++) {
        if (strcmp(path, routes[i].path) == 0)
            return &routes[i];
    }
    return NULL;
}

/* The body is in the request's output buffer. */
static void send_answer(struct http_server *server, struct evhttp_request *request, int status,
                        const char *type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    size_t size = evbuffer_get_length(body);
    char length[24];

    snprintf(length, sizeof(length), "%zu", size);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, size);
    clients_note_answer(&server->clients,
                        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)),
                        size);
    evhttp_send_reply(request, status, NULL, NULL);
}

static void refuse(struct http_server *server, struct evhttp_request *request, int status,
                   const char *why)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);

    evbuffer_drain(body, evbuffer_get_length(body));
    evbuffer_add_printf(body, "%s\n", why);
    /* With this, pprof shows the body to its user. */
    evhttp_add_header(evhttp_request_get_output_headers(request), "X-Go-Pprof", "1");
    send_answer(server, request, status, PLAIN_TEXT);
}

static ssize_t append(void *body, const char *data, size_t size)
{
    return evbuffer_add(body, data, size) ? 0 : (ssize_t)size;
}

static int write_body(struct http_server *server, output_writer writer, struct evbuffer *body,
                      struct error *err)
{
    AUTO_FCLOSE FILE *out = fopencookie(body, "w", (cookie_io_functions_t){.write = append});

    if (!out)
        return fail_errno(err, "cannot make the answer");
    pthread_mutex_lock(&server->lock);

    struct report *report = report_retain(server->report);

    pthread_mutex_unlock(&server->lock);

    int rc = writer(out, report, err);

    report_release(report);
    if (fflush(out) || ferror(out))
        return fail(err, -ENOMEM, "cannot make the answer: out of memory");
    return rc;
}

/* Go answers ?seconds=N with the change over that time; the whole would pass for the change. */
static bool asks_for_change(const struct evhttp_uri *uri)
{
    const char *query = evhttp_uri_get_query(uri);

    return query && (starts_with(query, "seconds=") || strstr(query, "&seconds="));
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http_server *server = context;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const struct route *route = find_route(evhttp_uri_get_path(uri));
    struct error err;

    if (!route)
        refuse(server, request, HTTP_NOTFOUND, "there is no such path; / lists them");
    else if (starts_with(route->path, "/debug/pprof/") && asks_for_change(uri))
        refuse(server, request, HTTP_BADREQUEST,
               "seconds is not supported; fetch two profiles, and give pprof the first as -base");
    else if (!route->is_small && clients_answer_bytes(&server->clients) >= MOST_ANSWER_BYTES)
        refuse(server, request, HTTP_SERVUNAVAIL,
               "other clients are still reading large answers; try again later");
    else if (write_body(server, route->writer, evhttp_request_get_output_buffer(request), &err))
        refuse(server, request, HTTP_INTERNAL, err.text);
    else
        send_answer(server, request, HTTP_OK, route->type);
}

static struct bufferevent *on_connection(struct event_base *base, void *context)
{
    struct http_server *server = context;

    return clients_admit(&server->clients, base);
}

/* Out of descriptors, accept would fail in a busy loop. The next sweep tries again. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)context;
    evconnlistener_disable(listener);
}

static void on_sweep(evutil_socket_t fd, short events, void *context)
{
    struct http_server *server = context;

    (void)fd, (void)events;
    clients_sweep(&server->clients);
    evconnlistener_enable(server->listener);
}

static void on_stop(evutil_socket_t fd, short events, void *base)
{
    (void)fd, (void)events;
    event_base_loopbreak(base);
}

static bool create_loop(struct http_server *server)
{
    struct timeval period = {.tv_usec = SWEEP_MS * 1000L};

    server->stop_fd = eventfd(0, EFD_CLOEXEC);
    server->base = server->stop_fd < 0 ? NULL : event_base_new();
    if (!server->base)
        return false;
    server->http = evhttp_new(server->base);
    server->sweep = event_new(server->base, -1, EV_PERSIST, on_sweep, server);
    server->stop = event_new(server->base, server->stop_fd, EV_READ, on_stop, server->base);
    if (!server->http || !server->sweep || !server->stop)
        return false;
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server->http, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_bevcb(server->http, on_connection, server);
    evhttp_set_gencb(server->http, on_request, server);
    return event_add(server->sweep, &period) == 0 && event_add(server->stop, NULL) == 0;
}

static int open_port(struct http_server *server, struct error *err)
{
    int fd = address_listen(&server->address, err);

    if (fd < 0)
        return fd;
    /* A backlog of 0 says that the socket listens already. */
    server->listener = evconnlistener_new(server->base, NULL, NULL,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (server->listener && evhttp_bind_listener(server->http, server->listener)) {
        evconnlistener_set_error_cb(server->listener, on_accept_error);
        return 0;
    }
    if (server->listener)
        evconnlistener_free(server->listener);
    else
        close(fd);
    return fail(err, -ENOMEM, "cannot start the HTTP server: out of memory");
}

int http_server_create(const union http_address *address, struct http_server **out,
                       struct error *err)
{
    struct http_server *server = mem_alloc(1, sizeof(*server));

    server->address = *address;
    pthread_mutex_init(&server->lock, NULL);

    int rc = create_loop(server) ? open_port(server, err)
                                 : fail_errno(err, "cannot start the HTTP server");

    if (rc)
        http_server_destroy(server);
    else
        *out = server;
    return rc;
}

void http_server_destroy(struct http_server *server)
{
    if (!server)
        return;
    if (server->running) {
        eventfd_write(server->stop_fd, 1);
        pthread_join(server->thread, NULL);
    }
    if (server->http)
        evhttp_free(server->http);
    clients_sweep(&server->clients);
    if (server->sweep)
        event_free(server->sweep);
    if (server->stop)
        event_free(server->stop);
    if (server->base)
        event_base_free(server->base);
    cleanup_close(&server->stop_fd);
    report_release(server->report);
    pthread_mutex_destroy(&server->lock);
    free(server);
}

struct http_url http_server_url(const struct http_server *server)
{
    return address_url(&server->address);
}

static void *serve(void *base)
{
    event_base_dispatch(base);
    return NULL;
}

int http_server_publish(struct http_server *server, struct report *report, struct error *err)
{
    pthread_mutex_lock(&server->lock);

    struct report *previous = server->report;

    server->report = report_retain(report);
    pthread_mutex_unlock(&server->lock);
    report_release(previous);
    if (server->running)
        return 0;
    errno = pthread_create(&server->thread, NULL, serve, server->base);
    if (errno)
        return fail_errno(err, "cannot start a thread for --listen");
    pthread_setname_np(server->thread, "http");
    server->running = true;
    return 0;
}
