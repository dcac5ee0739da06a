#include "unit.h"

#include "nmtbpf/output/http.h"

#include <arpa/inet.h>
#include <signal.h>

static void addresses_are_read(void **state)
{
    static const char *const loopback[] = {"9000", ":9000", "LocalHost:9000", "127.0.0.1:9000"};
    static const char *const bad[] = {"",
                                      ":",
                                      "65536",
                                      "-1",
                                      "1.2.3:4",
                                      "::1:9000",
                                      "[::1]",
                                      "[]:9000",
                                      "[::1:90",
                                      "host:1",
                                      "9000 ",
                                      "1.2.3.4",
                                      "[0000:0000:0000:0000:0000:0000:0000:0000:0000:0000]:1"};
    union http_address address;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(loopback); i++) {
        assert_true(http_parse_address(loopback[i], &address));
        assert_int_equal(address.any.sa_family, AF_INET);
        assert_int_equal(ntohl(address.v4.sin_addr.s_addr), INADDR_LOOPBACK);
        assert_int_equal(ntohs(address.v4.sin_port), 9000);
    }
    assert_true(http_parse_address("[::1]:65535", &address));
    assert_int_equal(address.any.sa_family, AF_INET6);
    assert_true(IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr));
    assert_int_equal(ntohs(address.v6.sin6_port), 65535);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(http_parse_address(bad[i], &address));
}

static void publish(struct http_server *server, int64_t resident_bytes)
{
    struct report *report = report_create();

    report->mode = "exact";
    report->started_at = report->target.command = report->target.program = "app";
    report->total.resident_bytes = resident_bytes;
    assert_int_equal(http_server_publish(server, report, NULL), 0);
    report_release(report);
}

static int send_to(const struct http_server *server, const char *text, size_t size)
{
    union http_address address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_true(http_parse_address(http_server_url(server).text + strlen("http://"), &address));
    assert_int_equal(connect(fd, &address.any, sizeof(address.v4)), 0);
    send(fd, text, size, 0);
    return fd;
}

static void expect_resident(const struct http_server *server, int64_t bytes)
{
    static const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
    AUTO_CLOSE int fd = send_to(server, request, strlen(request));
    AUTO_FREE char *line =
        mem_printf("\nnmtbpf_resident_bytes{program=\"app\",pid=\"0\"} %lld\n", (long long)bytes);
    char answer[16384] = "";

    assert_true(recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL) > 0);
    assert_non_null(strstr(answer, line));
}

/* The sanitizers judge what becomes of connections that are cut at any point, or never end. */
static void clients_come_and_go_while_reports_change(void **state)
{
    static const char *const requests[] = {
        "GET /metrics HTTP/1.1\r\n\r\nGET /metrics HTTP/1.1\r\n\r\n",
        "HEAD /report.json HTTP/1.0\r\n\r\n",
        "GET /debug/pprof/heap?seconds=1 HTTP/1.1\r\n\r\n",
        "GET /debug/pprof/heap HTTP/1.1\r\nConnection: keep-alive\r\n\r\n",
        "GET /report.html HTTP/1.1\r\n\r\n",
        "GET ? HTTP/1.1\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc"};
    struct http_server *server;
    union http_address address;
    uint64_t seed = 1;
    int held[64];

    (void)state;
    signal(SIGPIPE, SIG_IGN);
    memset(held, -1, sizeof(held));
    assert_true(http_parse_address("0", &address));
    assert_int_equal(http_server_create(&address, &server, NULL), 0);
    for (int64_t round = 0; round < 600; round++) {
        const char *request = requests[random_below(&seed, ARRAY_SIZE(requests))];
        size_t size = random_below(&seed, 2) ? strlen(request) : random_below(&seed, 16);
        int *slot = &held[random_below(&seed, ARRAY_SIZE(held))];

        publish(server, round);
        cleanup_close(slot);
        *slot = send_to(server, request, size);
        if (round % 50 == 0)
            expect_resident(server, round);
    }
    http_server_destroy(server);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        cleanup_close(&held[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_read),
        cmocka_unit_test(clients_come_and_go_while_reports_change),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
