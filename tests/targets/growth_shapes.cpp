// Until its input ends: one line that leaks through 1,024 paths, an array that doubles, two pools
// that fill, and threads that nobody joins.
#include <cstdlib>
#include <cstring>
#include <memory_resource>
#include <obstack.h>
#include <poll.h>
#include <pthread.h>
#include <vector>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free
#define FRAME extern "C" __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static void *volatile kept;
static obstack strings;
static std::pmr::monotonic_buffer_resource nodes;
static std::vector<long> samples;

FRAME void leak_here()
{
    kept = memset(malloc(1000), 1, 1000); // the leak
}

FRAME void go_right(int depth, long path);

FRAME void go_left(int depth, long path)
{
    depth ? (path & 1 ? go_right : go_left)(depth - 1, path >> 1) : leak_here();
}

FRAME void go_right(int depth, long path)
{
    depth ? (path & 1 ? go_right : go_left)(depth - 1, path >> 1) : leak_here();
}

FRAME void record_samples()
{
    for (long i = 0; i < 2048; i++)
        samples.push_back(i);
}

FRAME void bystander()
{
    kept = memset(obstack_alloc(&strings, 1000), 1, 1000);
    kept = memset(nodes.allocate(16384), 1, 16384);
}

FRAME void start_worker()
{
    pthread_t thread;

    pthread_create(
        &thread, nullptr, [](void *) -> void * { return nullptr; }, nullptr);
}

int main()
{
    pollfd input = {0, POLLIN, 0};

    obstack_init(&strings);
    for (long tick = 0; !poll(&input, 1, 10); tick++) {
        go_left(10, random());
        record_samples();
        bystander();
        if (tick % 10 == 0)
            start_worker();
    }
    return 0;
}
