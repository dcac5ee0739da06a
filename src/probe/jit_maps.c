#include "nmtbpf/probe/jit_maps.h"

#include "nmtbpf/base/vec.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

/* A target that compiles without pause must not keep one call going for ever. */
#define MAX_BATCH (1 << 17)
#define KEPT_CAPACITY 4096

struct jit_maps {
    int layouts, losses;
    struct ring_buffer *ring;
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
    maps->ring = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "jit_events"), collect,
                                  maps, NULL);
    if (!maps->ring) {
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
    vec_free(&maps->batch);
    free(maps);
}

int jit_maps_set_layout(struct jit_maps *maps, uint32_t epoch, const struct jit_layout *layout)
{
    uint64_t none = 0;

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
    return ring_buffer__epoll_fd(maps->ring);
}

size_t jit_maps_take_events(struct jit_maps *maps, const struct jit_event **events)
{
    if (maps->batch.capacity > KEPT_CAPACITY)
        vec_free(&maps->batch);
    maps->batch.count = 0;
    ring_buffer__consume(maps->ring);
    *events = maps->batch.items;
    return maps->batch.count;
}
