#include "address.h"

#include "nmtbpf/base/text.h"

#include <arpa/inet.h>

#define BACKLOG 128

bool http_parse_address(const char *text, union http_address *address)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    char host[INET6_ADDRSTRLEN + 2] = "";
    int64_t port;

    if (length >= sizeof(host) || !parse_integer(colon ? colon + 1 : text, 0, UINT16_MAX, &port))
        return false;
    memcpy(host, text, length);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4 = (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return !*host || strcasecmp(host, "localhost") == 0 ||
           inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

struct http_url address_url(const union http_address *address)
{
    bool is_v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    struct http_url url;

    inet_ntop(address->any.sa_family,
              is_v6 ? (const void *)&address->v6.sin6_addr : (const void *)&address->v4.sin_addr,
              host, sizeof(host));
    snprintf(url.text, sizeof(url.text), is_v6 ? "http://[%s]:%u" : "http://%s:%u", host,
             ntohs(is_v6 ? address->v6.sin6_port : address->v4.sin_port));
    return url;
}

static const char *cure_for(int code)
{
    if (code == EACCES)
        return "give --listen a port above 1023";
    if (code == EADDRINUSE)
        return "give --listen another port, or 0 for any that is free";
    return "give --listen an address of this machine, or a port alone";
}

int address_listen(union http_address *address, struct error *err)
{
    socklen_t size = address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    /* SO_REUSEADDR, or a restart would have to wait for the last run's connections to expire. */
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, size) == 0 && listen(fd, BACKLOG) == 0 &&
        getsockname(fd, &address->any, &size) == 0)
        return fd;

    int code = errno;

    cleanup_close(&fd);
    return fail(err, -code, "cannot listen on %s: %s; %s", address_url(address).text,
                strerror(code), cure_for(code));
}
