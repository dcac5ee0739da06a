/* A toy service for `make run`, with three things to find: a leak through zlib, a cache that
 * levels off, and a large reservation of which little is in use. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#define REQUESTS 2000
#define CACHE_ENTRIES 256
#define JOURNAL_BYTES (512 << 20)

struct service {
    char *cache[CACHE_ENTRIES];
    char *journal;
};

__attribute__((noinline)) static void compress_reply(const char *reply, int request)
{
    unsigned char packed[1024];
    z_stream stream = {.next_in = (unsigned char *)reply,
                       .avail_in = strlen(reply),
                       .next_out = packed,
                       .avail_out = sizeof(packed)};

    if (deflateInit(&stream, Z_DEFAULT_COMPRESSION) != Z_OK)
        return;
    deflate(&stream, Z_FINISH);
    if (request % 20 == 0)
        return; /* the leak: this path forgets deflateEnd */
    deflateEnd(&stream);
}

__attribute__((noinline)) static void remember(struct service *service, const char *reply,
                                               int request)
{
    char **entry = &service->cache[request % CACHE_ENTRIES];

    free(*entry);
    *entry = calloc(1, 8192);
    if (*entry)
        snprintf(*entry, 8192, "%s", reply);
}

int main(void)
{
    struct service service = {.journal = mmap(NULL, JOURNAL_BYTES, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};

    if (service.journal == MAP_FAILED)
        return 1;
    for (int request = 0; request < REQUESTS; request++) {
        char *reply = service.journal + request * 512;

        snprintf(reply, 512, "reply to request %d", request);
        compress_reply(reply, request);
        remember(&service, reply, request);
        usleep(1000);
    }
    for (int i = 0; i < CACHE_ENTRIES; i++)
        free(service.cache[i]);
    return 0;
}
