/* The reader against the real kernel. The target is this process, or a child of it. */
#include "nmtbpf/target/target.h"

#include "unit.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PAGES 64
#define READ_WRITE (PROT_READ | PROT_WRITE)

static char *map(int prot, int flags, int fd)
{
    char *area = mmap(NULL, PAGES * page_size(), prot, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    assert_true(area != MAP_FAILED);
    return area;
}

/* One bit for each page that the page tables have. */
static uint64_t mapped_pages(const char *area)
{
    AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    uint64_t entries[PAGES], bits = 0;

    assert_int_equal(pread(pagemap, entries, sizeof(entries), (uintptr_t)area / page_size() * 8),
                     sizeof(entries));
    for (int i = 0; i < PAGES; i++)
        bits |= (entries[i] >> 63) << i;
    return bits;
}

static struct target *open_target(pid_t pid)
{
    struct target *target;

    assert_int_equal(target_open(pid, &target, NULL), 0);
    return target;
}

static int open_self(void **state)
{
    *state = open_target(getpid());
    return 0;
}

static int close_self(void **state)
{
    target_close(*state);
    return 0;
}

static void scan(const struct target *target)
{
    struct vma_list vmas = {0};

    assert_int_equal(target_read_smaps(target, &vmas, NULL), 0);
    vma_list_release(&vmas);
}

/* The byte, or -errno. */
static int byte_at(const struct target *target, const volatile void *address)
{
    uint8_t byte;
    ssize_t got = target_read_some(target, (uintptr_t)address, &byte, 1);

    return got == 1 ? byte : (int)got;
}

static void any_range_reads_as_the_target_sees_it_and_no_page_comes_in(void **state)
{
    size_t size = PAGES * page_size();
    AUTO_FREE char *wanted = mem_alloc(size, 1);
    AUTO_FREE char *found = mem_alloc(size, 1);
    uint64_t seed = 1;

    for (int kind = 0; kind < 4; kind++) {
        AUTO_CLOSE int fd = kind & 1 ? memfd_create("file", 0) : -1;
        char *area = map(READ_WRITE, kind & 2 ? MAP_SHARED : MAP_PRIVATE, fd);
        size_t filled = fd < 0 ? 0 : size - 100;

        memset(wanted, 0, size);
        for (size_t i = 0; i < filled; i++)
            wanted[i] = (char)random_below(&seed, 256);
        assert_true(fd < 0 || write(fd, wanted, filled) == (ssize_t)filled);
        for (int i = 0; i < PAGES / 2; i++) {
            size_t at = random_below(&seed, size - page_size());

            area[at] = wanted[at] = (char)(i + 1);
        }

        uint64_t before = mapped_pages(area);

        scan(*state);
        assert_true(before != UINT64_MAX);
        for (int i = 0; i < 200; i++) {
            size_t start = random_below(&seed, size - 100);
            size_t length = i % 2 ? size - start : random_below(&seed, size - start);

            assert_true(target_read(*state, (uintptr_t)area + start, found, length));
            assert_memory_equal(found, wanted + start, length);
        }
        assert_int_equal(mapped_pages(area), before);
        munmap(area, size);
    }
}

static void protection_is_respected_and_its_lifting_is_noticed(void **state)
{
    char *area = map(READ_WRITE, MAP_PRIVATE, -1);

    *area = 7;
    mprotect(area, page_size(), PROT_NONE);
    scan(*state);
    assert_int_equal(byte_at(*state, area), -EFAULT);
    mprotect(area, page_size(), PROT_READ);
    assert_int_equal(byte_at(*state, area), 7);
    assert_int_equal(byte_at(*state, (void *)(1ULL << 60)), -EFAULT);
}

/* The kernel maps an array's pages as a driver does its buffers, and /proc/PID/mem reads them. */
static void a_device_is_not_read_even_where_memory_was_a_moment_ago(void **state)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    AUTO_CLOSE int array = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 8, 1, &options);
    char *area = map(READ_WRITE, MAP_PRIVATE, -1);

    scan(*state);
    assert_ptr_equal(mmap(area, page_size(), READ_WRITE, MAP_SHARED | MAP_FIXED, array, 0), area);
    *area = 7;
    assert_int_equal(byte_at(*state, area), -EFAULT);
    assert_int_equal(byte_at(*state, area), -EFAULT);
}

static void a_userfaultfd_gets_no_event(void **state)
{
    const uint64_t modes[] = {UFFDIO_REGISTER_MODE_MISSING, UFFDIO_REGISTER_MODE_MINOR};

    for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
        AUTO_CLOSE int faults = (int)syscall(SYS_userfaultfd, O_NONBLOCK);
        char *area = map(READ_WRITE, i ? MAP_SHARED : MAP_PRIVATE, -1);
        struct uffdio_register range = {{(uintptr_t)area, PAGES * page_size()}, .mode = modes[i]};
        char *unmapped = area + page_size();

        *area = *unmapped = 7;
        madvise(unmapped, page_size(), MADV_DONTNEED);
        scan(*state);
        assert_int_equal(ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}), 0);
        assert_int_equal(ioctl(faults, UFFDIO_REGISTER, &range), 0);
        byte_at(*state, unmapped); /* before the reader can know */
        scan(*state);
        assert_int_equal(byte_at(*state, area), -EFAULT);
        assert_int_equal(byte_at(*state, unmapped), -EFAULT);
        assert_int_equal(poll(&(struct pollfd){faults, .events = POLLIN}, 1, 0), 0);
    }
}

static void lone_pages_are_found_in_a_reservation(void **state)
{
    const uint64_t size = 4 * TARGET_EDGE_BYTES, page = page_size();
    char *area = mmap(NULL, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const uint64_t touched[] = {0, 17 * page, 3000 * page, size - page};
    uint64_t start = (uintptr_t)area, at = start;

    madvise(area, size, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < ARRAY_SIZE(touched); i++)
        area[touched[i]] = 1;
    for (size_t i = 0; i < ARRAY_SIZE(touched); i++, at += page) {
        at = target_next_present(*state, at, start + size, NULL);
        assert_int_equal(at - start, touched[i]);
    }
    assert_int_equal(target_next_present(*state, start + page, start + 9 * page, NULL),
                     start + 9 * page);
    munmap(area, size);
}

static void *become_cat(void *pipes)
{
    const int *input = pipes;
    char byte;

    if (read(input[0], &byte, 1) == 1)
        execlp("cat", "cat", NULL);
    _exit(1);
}

static bool runs_cat(const struct target *target)
{
    AUTO_FREE char *program = target_program(target);

    return strcmp(program, "cat") == 0;
}

static void reads_follow_an_exit_of_the_main_thread_an_exec_and_the_end(void **state)
{
    static volatile char mark;
    struct vma_list vmas = {0};
    int input[2];

    (void)state;
    assert_int_equal(pipe(input), 0);
    mark = 7;

    pid_t child = fork();

    if (!child) {
        pthread_t thread;

        dup2(input[0], STDIN_FILENO);
        close(input[1]);
        pthread_create(&thread, NULL, become_cat, input);
        syscall(SYS_exit, 0);
    }

    struct target *target = NULL;

    while (target_open(child, &target, NULL))
        sched_yield();
    while (target_live_thread(target) == child)
        sched_yield();
    assert_int_equal(byte_at(target, &mark), 7);
    assert_int_equal(write(input[1], "", 1), 1);
    while (!runs_cat(target))
        sched_yield();
    assert_int_not_equal(byte_at(target, &mark), 7);
    assert_int_equal(target_read_maps(target, &vmas, NULL), 0);
    close(input[1]);
    waitpid(child, NULL, 0);
    assert_int_equal(byte_at(target, (void *)vmas.vmas.items[0].start), -ESRCH);
    vma_list_release(&vmas);
    target_close(target);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_reads_as_the_target_sees_it_and_no_page_comes_in),
        cmocka_unit_test(protection_is_respected_and_its_lifting_is_noticed),
        cmocka_unit_test(a_device_is_not_read_even_where_memory_was_a_moment_ago),
        cmocka_unit_test(a_userfaultfd_gets_no_event),
        cmocka_unit_test(lone_pages_are_found_in_a_reservation),
        cmocka_unit_test(reads_follow_an_exit_of_the_main_thread_an_exec_and_the_end),
    };

    return cmocka_run_group_tests(tests, open_self, close_self);
}
