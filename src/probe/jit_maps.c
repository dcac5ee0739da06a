#include "nmtbpf/probe/jit_maps.h"

#include "nmtbpf/base/vec.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>
#include <sys/epoll.h>

/* A target that compiles without pause must not keep one call going for ever. */
#define MAX_BATCH (1 << 17)
#define KEPT_CAPACITY 4096

struct jit_maps {
    int layouts, losses, rings;
    int poll_fd, ring_fd;
    pthread_mutex_t making_ring;
    struct ring_buffer *_Atomic ring; /* NULL until the first layout */
    VEC(struct jit_event) batch;
};

static int collect(void *context, void *data, size_t size)
{
    struct jit_maps *maps = context;
    struct jit_event event = {0};

    memcpy(&event, data, MIN(size, sizeof(event)));
    vec_push(&maps->batch, event);
    return maps->batch.count < MAX_BATCH ? 0 : -EAGAIN;
}

int jit_maps_open(struct bpf_object *object, struct jit_maps **out, struct error *err)
{
    struct jit_maps *maps = mem_alloc(1, sizeof(*maps));

    maps->layouts = bpf_object__find_map_fd_by_name(object, "jit_layouts");
    maps->losses = bpf_object__find_map_fd_by_name(object, "jit_losses");
    maps->rings = bpf_object__find_map_fd_by_name(object, "jit_events");
    maps->poll_fd = epoll_create1(EPOLL_CLOEXEC);
    maps->ring_fd = -1;
    pthread_mutex_init(&maps->making_ring, NULL);
    if (maps->poll_fd < 0) {
        int rc = fail_errno(err, "cannot open the ring of JIT events");

        free(maps);
        return rc;
    }
    *out = maps;
    return 0;
}

void jit_maps_close(struct jit_maps *maps)
{
    ring_buffer__free(maps->ring);
    cleanup_close(&maps->ring_fd);
    close(maps->poll_fd);
    vec_free(&maps->batch);
    free(maps);
}

static int make_ring(struct jit_maps *maps)
{
    int fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "jit_events", 0, 0, JIT_RING_BYTES, NULL);
    struct ring_buffer *ring = fd < 0 ? NULL : ring_buffer__new(fd, collect, maps, NULL);
    uint32_t key = 0;

    if (!ring ||
        epoll_ctl(maps->poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ||
        bpf_map_update_elem(maps->rings, &key, &fd, BPF_ANY)) {
        int rc = -errno;

        ring_buffer__free(ring);
        cleanup_close(&fd);
        return rc;
    }
    maps->ring_fd = fd;
    maps->ring = ring;
    return 0;
}

int jit_maps_set_layout(struct jit_maps *maps, uint32_t epoch, const struct jit_layout *layout)
{
    uint64_t none = 0;

    pthread_mutex_lock(&maps->making_ring);

    int rc = maps->ring ? 0 : make_ring(maps);

    pthread_mutex_unlock(&maps->making_ring);
    if (rc)
        return rc;
    if (bpf_map_update_elem(maps->losses, &epoch, &none, BPF_NOEXIST) && errno != EEXIST)
        return -errno;
    return bpf_map_update_elem(maps->layouts, &epoch, layout, BPF_ANY) ? -errno : 0;
}

void jit_maps_forget(struct jit_maps *maps, uint32_t epoch)
{
    bpf_map_delete_elem(maps->layouts, &epoch);
    bpf_map_delete_elem(maps->losses, &epoch);
}

uint64_t jit_maps_lost_events(const struct jit_maps *maps, uint32_t epoch)
{
    uint64_t lost;

    return bpf_map_lookup_elem(maps->losses, &epoch, &lost) ? 0 : lost;
}

int jit_maps_event_fd(const struct jit_maps *maps)
{
    return maps->poll_fd;
}

size_t jit_maps_take_events(struct jit_maps *maps, const struct jit_event **events)
{
    if (maps->batch.capacity > KEPT_CAPACITY)
        vec_free(&maps->batch);
    maps->batch.count = 0;
    if (maps->ring)
        ring_buffer__consume(maps->ring);
    *events = maps->batch.items;
    return maps->batch.count;
}
