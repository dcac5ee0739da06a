/* Serves the latest report over HTTP, from a thread of its own. docs/prometheus.md has the routes
 * and the limits. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/report.h"

#include <netinet/in.h>

/* Zeroed, it is no address. */
union http_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct http_url {
    char text[INET6_ADDRSTRLEN + 16];
};

/* Reads "PORT", ":PORT", "localhost:PORT", "1.2.3.4:PORT" or "[::1]:PORT". The first three mean
 * loopback, and port 0 any that is free. No name is looked up. */
bool http_parse_address(const char *text, union http_address *address);

struct http_server;

/* Takes the port. It starts no thread, so the caller may still fork or block signals. */
int http_server_create(const union http_address *address, struct http_server **out,
                       struct error *err);
/* Closes every connection, and releases the report. Accepts NULL. */
void http_server_destroy(struct http_server *server);

/* "http://127.0.0.1:9000", with the port that it took. */
struct http_url http_server_url(const struct http_server *server);

/* Retains the report, and serves it from now on. It never waits for a client. Clients wait until
 * the first call, which starts the thread with the caller's signal mask. */
int http_server_publish(struct http_server *server, struct report *report, struct error *err);
