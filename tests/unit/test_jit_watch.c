/* This program is its own target, with the GDB hook for a JIT, and stands in for the kernel's maps.
 * A call that waits where it must not ends the program by its alarm. */
#include "unit.h"

#include "nmtbpf/probe/jit_maps.h"
#include "nmtbpf/runtime/jit_watch.h"

#include <dirent.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/auxv.h>

#define PATIENCE_S 60
#define TOKEN (JIT_FRAME_TOKEN | 1)

enum epoch {
    STALLED = 1,
    OTHER,
    EPOCHS,
};

uint64_t gdb_descriptor[3] __asm__("__jit_debug_descriptor") = {1};

static struct {
    _Atomic uint32_t next_event_epoch;
    _Atomic int sources[EPOCHS];
    struct jit_event event;
    sem_t stall_begun, stall_ended;
} kernel;

int jit_maps_open(struct bpf_object *object, struct jit_maps **out, struct error *err)
{
    (void)object, (void)out, (void)err;
    return 0;
}

void jit_maps_close(struct jit_maps *maps)
{
    (void)maps;
}

int jit_maps_event_fd(const struct jit_maps *maps)
{
    (void)maps;
    return -1;
}

int jit_maps_set_layout(struct jit_maps *maps, uint32_t epoch, const struct jit_layout *layout)
{
    int count = 0;

    (void)maps;
    for (size_t i = 0; i < JIT_MAX_SOURCES; i++)
        count += layout->sources[i].gdb_descriptor != 0;
    kernel.sources[epoch] = count;
    return 0;
}

void jit_maps_forget(struct jit_maps *maps, uint32_t epoch)
{
    (void)maps;
    kernel.sources[epoch] = 0;
}

/* A refresh asks this between taking its events and scanning. */
uint64_t jit_maps_lost_events(const struct jit_maps *maps, uint32_t epoch)
{
    (void)maps;
    if (epoch == STALLED) {
        sem_post(&kernel.stall_begun);
        sem_wait(&kernel.stall_ended);
    }
    return 0;
}

size_t jit_maps_take_events(struct jit_maps *maps, const struct jit_event **events)
{
    (void)maps;
    kernel.event = (struct jit_event){.type = JIT_FRAME, .object = TOKEN};
    kernel.event.epoch = atomic_exchange(&kernel.next_event_epoch, 0);
    *events = &kernel.event;
    return kernel.event.epoch != 0;
}

struct subject {
    struct target *target;
    struct elf_file *file;
    struct jit_hub *hub;
};

static int set_up(void **state)
{
    struct subject *subject = *state = mem_alloc(1, sizeof(*subject));

    alarm(PATIENCE_S);
    sem_init(&kernel.stall_begun, 0, 0);
    sem_init(&kernel.stall_ended, 0, 0);
    assert_int_equal(target_open(getpid(), &subject->target, NULL), 0);
    assert_int_equal(elf_file_open_path("/proc/self/exe", &subject->file), 0);
    return jit_hub_create(NULL, &subject->hub, NULL);
}

static int tear_down(void **state)
{
    struct subject *subject = *state;

    jit_hub_destroy(subject->hub);
    elf_file_close(subject->file);
    target_close(subject->target);
    free(subject);
    return 0;
}

static struct jit_watch *create_watch(const struct subject *subject, enum epoch epoch)
{
    return jit_watch_create(subject->hub, subject->target,
                            &(struct jit_watch_options){.epoch = epoch, .no_perf_map = true});
}

static void load_jit(const struct subject *subject, struct jit_watch *watch, const char *name)
{
    jit_watch_add_module(watch, subject->file, getauxval(AT_ENTRY) - elf_file_entry(subject->file),
                         name, &(struct probe_plan){0});
}

static bool is_named(struct jit_watch *watch)
{
    const struct frame *frames;
    bool named;

    assert_int_equal(jit_watch_resolve(watch, TOKEN, &frames, &named), 1);
    return named;
}

static void *refresh(void *watch)
{
    jit_watch_refresh(watch, &(struct jit_mapping_list){0}, true);
    return NULL;
}

static void a_stalled_scan_holds_up_no_other_process_and_no_library(void **state)
{
    struct jit_watch *stalled = create_watch(*state, STALLED), *other = create_watch(*state, OTHER);
    pthread_t account;

    load_jit(*state, stalled, "first");
    load_jit(*state, other, "first");
    assert_int_equal(pthread_create(&account, NULL, refresh, stalled), 0);
    sem_wait(&kernel.stall_begun);

    load_jit(*state, stalled, "second");
    assert_int_equal(kernel.sources[STALLED], 2);
    kernel.next_event_epoch = STALLED;
    assert_false(is_named(other));
    kernel.next_event_epoch = OTHER;
    assert_true(is_named(other));

    sem_post(&kernel.stall_ended);
    pthread_join(account, NULL);
    assert_true(is_named(stalled));
    jit_watch_destroy(stalled);
    jit_watch_destroy(other);
}

static int open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static void a_watch_holds_nothing_before_its_jit_and_only_names_once_stopped(void **state)
{
    int before = open_descriptors();
    struct jit_watch *watch = create_watch(*state, OTHER);

    refresh(watch);
    assert_int_equal(open_descriptors(), before);
    load_jit(*state, watch, "first");
    assert_int_equal(kernel.sources[OTHER], 1);
    assert_true(open_descriptors() > before);
    kernel.next_event_epoch = OTHER;
    jit_watch_stop(watch);
    assert_int_equal(kernel.sources[OTHER], 0);
    assert_int_equal(open_descriptors(), before);
    assert_true(is_named(watch));
    jit_watch_destroy(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stalled_scan_holds_up_no_other_process_and_no_library),
        cmocka_unit_test(a_watch_holds_nothing_before_its_jit_and_only_names_once_stopped),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
