/* The map is in a folder that anyone can write to, and may be left over from an earlier process
 * with the same pid. It is believed only if it is a plain file, of the target's user or of root,
 * written since the target began. */
#include "nmtbpf/symbolize/perf_names.h"

#include "nmtbpf/base/search.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/symbolize/demangle.h"
#include "nmtbpf/target/opener.h"

#include <pthread.h>
#include <time.h>

#define CHUNK_BYTES 65536
#define MAX_BYTES_PER_REFRESH (256 << 20)
#define MAX_SPANS (1 << 22)
#define MAX_NAME_TOTAL_BYTES (256 << 20)
#define TAIL_BYTES 256
#define CLOCK_SLACK_SECONDS 2

struct span {
    uint64_t start, end;
    const char *name;
};

struct span_list {
    VEC(struct span) spans;
};

struct perf_names {
    pthread_mutex_t lock;

    pid_t namespace_pid;
    uid_t owner;
    time_t started; /* 0 until the target is known */

    /* How far the file has been read, and a hash of what came last, to notice a rewrite. */
    off_t offset;
    uint64_t tail_hash;
    uint64_t identity; /* of the file when it had been read to its end */

    struct span_list list; /* by address, without overlaps */
    struct string_pool strings;
    size_t name_bytes;
    struct table frames; /* by return address */
    struct arena arena;
    struct demangler demangler;
};

struct perf_names *perf_names_create(void)
{
    struct perf_names *names = mem_alloc(1, sizeof(*names));

    pthread_mutex_init(&names->lock, NULL);
    return names;
}

void perf_names_destroy(struct perf_names *names)
{
    if (!names)
        return;
    vec_free(&names->list.spans);
    pool_release(&names->strings);
    table_release(&names->frames);
    arena_release(&names->arena);
    pthread_mutex_destroy(&names->lock);
    free(names);
}

/* Lays `newer` over `older`, which are each sorted and without overlaps, and frees both. */
static struct span_list overlay(struct span_list older, struct span_list newer)
{
    struct span_list merged = {0};
    uint64_t covered = 0;
    size_t old = 0;

    for (size_t i = 0; i <= newer.spans.count; i++) {
        uint64_t next = i < newer.spans.count ? newer.spans.items[i].start : UINT64_MAX;

        for (; old < older.spans.count; old++) {
            struct span span = older.spans.items[old];
            struct span visible = {MAX(span.start, covered), MIN(span.end, next), span.name};

            if (visible.start < visible.end)
                vec_push(&merged.spans, visible);
            if (span.end > next)
                break;
        }
        if (i < newer.spans.count) {
            vec_push(&merged.spans, newer.spans.items[i]);
            covered = newer.spans.items[i].end;
        }
    }
    vec_free(&older.spans);
    vec_free(&newer.spans);
    return merged;
}

/* What shows of `count` lines, of which there is at least one. */
static struct span_list flatten(const struct span *lines, size_t count)
{
    struct span_list list = {0};

    if (count > 1)
        return overlay(flatten(lines, count / 2), flatten(lines + count / 2, count - count / 2));
    vec_push(&list.spans, lines[0]);
    return list;
}

/* "START SIZE NAME", with the numbers in hex. */
static void parse_line(struct perf_names *names, char *line, struct span_list *lines)
{
    char *after_start, *name;
    uint64_t start = strtoull(line, &after_start, 16), size = strtoull(after_start, &name, 16);

    if (after_start == line || *after_start != ' ' || *name != ' ' || start + size <= start)
        return;
    name += strspn(name, " ");
    name[strcspn(name, "\r")] = '\0';
    if (!name[0])
        return;

    /* Past the limits, a line still hides what it replaced. */
    bool fits = names->name_bytes < MAX_NAME_TOTAL_BYTES && names->strings.index.count < MAX_SPANS;
    size_t known = names->strings.index.count;
    const char *shown =
        fits ? pool_intern(&names->strings, demangle(&names->demangler, name)) : NULL;

    if (shown && names->strings.index.count > known)
        names->name_bytes += strlen(shown);
    vec_push(&lines->spans, (struct span){start, start + size, shown});
}

/* Returns how many bytes it is done with: an unfinished line waits for its end. */
static size_t parse_chunk(struct perf_names *names, char *chunk, size_t size,
                          struct span_list *lines)
{
    char *line = chunk;

    for (char *end; (end = memchr(line, '\n', chunk + size - line)); line = end + 1) {
        *end = '\0';
        parse_line(names, line, lines);
    }
    return line == chunk && size == CHUNK_BYTES ? size : (size_t)(line - chunk);
}

static uint64_t hash_tail(struct target_file *file, off_t end)
{
    char tail[TAIL_BYTES];
    size_t size = MIN(end, TAIL_BYTES);

    return size && target_file_read(file, end - size, tail, size) == (ssize_t)size
               ? hash_bytes(0, tail, size)
               : 0;
}

static void read_new_lines(struct perf_names *names, struct target_file *file)
{
    AUTO_FREE char *chunk = mem_resize(NULL, 1, CHUNK_BYTES);
    struct span_list lines = {0};

    if (target_file_read(file, 0, chunk, 0) < 0)
        return;
    if (hash_tail(file, names->offset) != names->tail_hash)
        names->offset = 0;
    for (off_t stop = names->offset + MAX_BYTES_PER_REFRESH;
         names->offset < stop && lines.spans.count < MAX_SPANS;) {
        ssize_t got = target_file_read(file, names->offset, chunk, CHUNK_BYTES);
        size_t used = got > 0 ? parse_chunk(names, chunk, got, &lines) : 0;

        if (got == 0)
            names->identity = target_file_identity(file);
        if (used == 0)
            break;
        names->offset += used;
    }
    names->tail_hash = hash_tail(file, names->offset);
    if (names->list.spans.count > MAX_SPANS)
        vec_free(&names->list.spans);
    if (lines.spans.count)
        names->list = overlay(names->list, flatten(lines.spans.items, lines.spans.count));
    vec_free(&lines.spans);
}

/* Asked each time, since a server may change its user after it has started. */
static void learn_target(struct perf_names *names, const struct target *target)
{
    struct target_status status;

    if (target_read_status(target, &status))
        return;
    names->owner = status.file_uid;
    names->namespace_pid = status.namespace_pid;
    if (!names->started)
        names->started = target_start_time(target);
}

static bool is_trusted(const struct perf_names *names, const struct target_file *file,
                       const char *path)
{
    const struct stat *info = target_file_info(file);

    /* A symlink shows as a file of another name. */
    return strcmp(basename(target_file_path(file)), basename(path)) == 0 && info->st_nlink == 1 &&
           (info->st_uid == 0 || info->st_uid == names->owner) &&
           info->st_mtime + CLOCK_SLACK_SECONDS >= names->started;
}

void perf_names_refresh(struct perf_names *names, const struct target *target)
{
    pthread_mutex_lock(&names->lock);
    learn_target(names, target);

    AUTO_FREE char *path = mem_printf("/tmp/perf-%d.map", names->namespace_pid);
    AUTO_CLOSE_FILE struct target_file *file = NULL;

    if (names->started && target_open_path(target, path, &file) == 0 &&
        is_trusted(names, file, path) && target_file_identity(file) != names->identity)
        read_new_lines(names, file);
    pthread_mutex_unlock(&names->lock);
}

const struct frame *perf_names_find(struct perf_names *names, uint64_t return_address)
{
    struct frame *frame = NULL;

    pthread_mutex_lock(&names->lock);

    const struct span *spans = names->list.spans.items;
    uint64_t address = return_address - 1;
    size_t after = count_starts_up_to(spans, names->list.spans.count, sizeof(*spans), address);

    if (after && address < spans[after - 1].end && spans[after - 1].name) {
        frame = table_get(&names->frames, return_address);
        if (!frame || frame->function != spans[after - 1].name) {
            frame = arena_alloc(&names->arena, 1, sizeof(*frame));
            *frame = (struct frame){.function = spans[after - 1].name, .offset = return_address};
            table_put(&names->frames, return_address, frame);
        }
    }
    pthread_mutex_unlock(&names->lock);
    return frame;
}
