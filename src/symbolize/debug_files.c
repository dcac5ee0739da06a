/* The places are gdb's. A file counts only if its build id or its checksum is the expected one:
 * the debug file of another build would give wrong names. */
#include "debug_files.h"

#include <fcntl.h>
#include <limits.h>
#include <lzma.h>
#include <sys/stat.h>
#include <zlib.h>

#define DEBUG_ROOT "/usr/lib/debug"
#define MAX_LINK_BYTES (PATH_MAX + 128)
#define MAX_CHECKSUMMED_BYTES (4LL << 30)
#define MAX_EMBEDDED_BYTES (128 << 20)

struct search {
    const struct target *target, *self; /* whose roots to look in; either may be NULL */
    const char *build_id;               /* or NULL, to go by the checksum */
    uint32_t checksum;
    struct elf_file *found;
    char *found_path;
};

static bool has_checksum(int fd, uint32_t expected)
{
    uint8_t chunk[32768];
    uint32_t checksum = 0;
    struct stat status;
    ssize_t got;

    if (fstat(fd, &status) != 0 || status.st_size > MAX_CHECKSUMMED_BYTES)
        return false;
    for (off_t at = 0; at < status.st_size && (got = pread(fd, chunk, sizeof(chunk), at)) > 0;
         at += got)
        checksum = crc32(checksum, chunk, got);
    return checksum == expected;
}

static bool is_wanted(const struct search *search, const struct elf_file *file)
{
    const char *build_id = elf_file_build_id(file);

    if (!elf_file_has_section(file, ".symtab") && !elf_file_has_section(file, ".debug_info") &&
        !elf_file_has_section(file, ".debug_str"))
        return false;
    if (search->build_id)
        return build_id && strcmp(build_id, search->build_id) == 0;
    return has_checksum(elf_file_fd(file), search->checksum);
}

/* Takes `path`. */
static void look_in(struct search *search, const struct target *root, char *path)
{
    int fd = root && !search->found ? target_open_path(root, path) : -1;
    struct elf_file *file = NULL;

    if (fd >= 0 && elf_file_open_debug(fd, &file, NULL) == 0 && is_wanted(search, file)) {
        search->found = file;
        search->found_path = path;
        return;
    }
    elf_file_close(file);
    free(path);
}

/* A path that the target chose stays inside its root. */
static void look_at(struct search *search, char *path)
{
    look_in(search, search->target ? search->target : search->self, path);
}

/* A container seldom has debug files, so the host's serve too. */
static void look_by_build_id(struct search *search)
{
    if (!search->build_id)
        return;

    char *path =
        mem_printf(DEBUG_ROOT "/.build-id/%.2s/%s.debug", search->build_id, search->build_id + 2);

    look_in(search, search->target, mem_strdup(path));
    look_in(search, search->self, path);
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash - path : 0;
}

static char *load_link(const struct elf_file *file, const char *section, size_t *size)
{
    *size = 0;
    return elf_file_section_size(file, section) <= MAX_LINK_BYTES
               ? elf_file_load_section(file, section, size)
               : NULL;
}

/* The section holds a file name and, at the next multiple of 4, a CRC-32. */
static void look_by_debuglink(struct search *search, const struct elf_file *file, const char *path)
{
    size_t size;
    AUTO_FREE char *name = load_link(file, ".gnu_debuglink", &size);
    int folder = folder_length(path);

    if (!name || strchr(name, '/') || align_up(strlen(name) + 1, 4) + 4 > size)
        return;
    memcpy(&search->checksum, name + align_up(strlen(name) + 1, 4), 4);
    look_at(search, mem_printf("%.*s/%s", folder, path, name));
    look_at(search, mem_printf("%.*s/.debug/%s", folder, path, name));
    look_at(search, mem_printf(DEBUG_ROOT "%.*s/%s", folder, path, name));
}

/* The section holds a path and then a build id. */
static struct elf_file *find_shared(const struct search *first, const struct elf_file *file,
                                    const char *path)
{
    size_t size;
    AUTO_FREE char *name = load_link(file, ".gnu_debugaltlink", &size);

    if (!name || strlen(name) + 3 > size)
        return NULL;

    AUTO_FREE char *build_id = mem_alloc(size, 2);
    struct search search = {first->target, first->self, .build_id = build_id};

    for (size_t start = strlen(name) + 1, i = start; i < size; i++)
        snprintf(build_id + 2 * (i - start), 3, "%02x", (uint8_t)name[i]);
    look_at(&search, name[0] == '/' ? mem_strdup(name)
                                    : mem_printf("%.*s/%s", folder_length(path), path, name));
    look_by_build_id(&search);
    free(search.found_path);
    return search.found;
}

struct debug_files debug_files_find(const struct elf_file *file, const char *path,
                                    const struct target *target)
{
    struct target *self = NULL;

    target_open(getpid(), &self, NULL);

    struct search search = {target, self, .build_id = elf_file_build_id(file)};

    if (!elf_file_has_section(file, ".debug_info")) {
        look_by_build_id(&search);
        look_by_debuglink(&search, file, path);
    }

    struct debug_files files = {
        .separate = search.found,
        .shared = search.found ? find_shared(&search, search.found, search.found_path)
                               : find_shared(&search, file, path),
    };

    free(search.found_path);
    target_close(self);
    return files;
}

struct elf_file *debug_files_open_embedded(const struct elf_file *file)
{
    size_t size;
    AUTO_FREE uint8_t *packed = elf_file_load_section(file, ".gnu_debugdata", &size);
    lzma_stream stream = {.next_in = packed, .avail_in = size};
    struct elf_file *embedded = NULL;
    uint8_t *image = NULL;

    if (!packed)
        return NULL;

    lzma_ret rc = lzma_stream_decoder(&stream, MAX_EMBEDDED_BYTES, 0);

    for (size_t capacity = 4 * size; rc == LZMA_OK && capacity <= MAX_EMBEDDED_BYTES;
         capacity *= 2) {
        image = mem_resize(image, 1, capacity);
        stream.next_out = image + stream.total_out;
        stream.avail_out = capacity - stream.total_out;
        rc = lzma_code(&stream, LZMA_FINISH);
    }
    if (rc == LZMA_STREAM_END)
        elf_file_open_image(image, stream.total_out, &embedded, NULL);
    else
        free(image);
    lzma_end(&stream);
    return embedded;
}
