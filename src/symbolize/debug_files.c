/* The places are gdb's. A file counts only if its build id or its checksum is the expected one:
 * the debug file of another build would give wrong names. */
#include "debug_files.h"

#include "dwarf_image.h"

#include <limits.h>
#include <lzma.h>
#include <zlib.h>

#define DEBUG_ROOT "/usr/lib/debug"
#define MAX_LINK_BYTES (PATH_MAX + 128)
#define MAX_CHECKSUMMED_BYTES (4LL << 30)
#define MAX_EMBEDDED_BYTES (128 << 20)

struct search {
    const struct target *target; /* or NULL */
    const char *build_id;        /* or NULL, to go by the checksum */
    uint32_t checksum;
    struct elf_file *found;
    char *found_path;
};

static bool has_checksum(struct target_file *file, uint32_t expected)
{
    off_t size = target_file_info(file)->st_size;
    uint8_t chunk[32768];
    uint32_t checksum = 0;
    ssize_t got;

    if (size > MAX_CHECKSUMMED_BYTES)
        return false;
    for (off_t at = 0; at < size && (got = target_file_read(file, at, chunk, sizeof(chunk))) > 0;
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
    return has_checksum(elf_file_source(file), search->checksum);
}

/* Takes `path`. */
static void look_in(struct search *search, bool on_host, char *path)
{
    struct target_file *source = NULL;
    struct elf_file *file = NULL;

    if (!search->found)
        (on_host ? target_open_host_path : target_open_path)(search->target, path, &source);
    if (source && elf_file_open(source, ELF_HEADERS, &file) == 0 && is_wanted(search, file)) {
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
    look_in(search, !search->target, path);
}

/* A container seldom has debug files, so the host's serve too. */
static void look_by_build_id(struct search *search)
{
    if (!search->build_id)
        return;

    char *path =
        mem_printf(DEBUG_ROOT "/.build-id/%.2s/%s.debug", search->build_id, search->build_id + 2);

    look_at(search, mem_strdup(path));
    look_in(search, true, path);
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
char *debug_files_shared_build_id(const struct elf_file *file)
{
    size_t size;
    AUTO_FREE char *name = load_link(file, ".gnu_debugaltlink", &size);

    if (!name || strlen(name) + 3 > size)
        return NULL;

    char *build_id = mem_alloc(size, 2);

    for (size_t start = strlen(name) + 1, i = start; i < size; i++)
        snprintf(build_id + 2 * (i - start), 3, "%02x", (uint8_t)name[i]);
    return build_id;
}

static struct elf_file *find_shared(const struct target *target, const struct elf_file *file,
                                    const char *path)
{
    size_t size;
    AUTO_FREE char *name = load_link(file, ".gnu_debugaltlink", &size);
    AUTO_FREE char *build_id = debug_files_shared_build_id(file);
    struct search search = {target, .build_id = build_id};

    if (!name || !build_id)
        return NULL;
    look_at(&search, name[0] == '/' ? mem_strdup(name)
                                    : mem_printf("%.*s/%s", folder_length(path), path, name));
    look_by_build_id(&search);
    free(search.found_path);
    return search.found;
}

/* Names may never be wanted, so the file is only read in earnest when they are. */
static struct target_file *keep_for_later(struct elf_file *file)
{
    struct target_file *source = file ? elf_file_close_keeping_source(file) : NULL;

    if (source)
        target_file_rest(source);
    return source;
}

struct debug_files debug_files_find(const struct elf_file *file, const char *path,
                                    const struct target *target)
{
    struct search search = {target, .build_id = elf_file_build_id(file)};

    if (!elf_file_has_section(file, ".debug_info")) {
        look_by_build_id(&search);
        look_by_debuglink(&search, file, path);
    }

    const struct elf_file *with_dwarf = search.found ? search.found : file;
    struct elf_file *shared =
        find_shared(target, with_dwarf, search.found ? search.found_path : path);
    size_t bytes = dwarf_image_size(with_dwarf) + dwarf_image_size(shared);

    free(search.found_path);
    return (struct debug_files){keep_for_later(search.found), keep_for_later(shared), bytes};
}

struct elf_file *debug_files_open_if_built_as(const char *path, const char *build_id)
{
    struct search search = {.build_id = build_id};

    look_in(&search, true, mem_strdup(path));
    free(search.found_path);
    return search.found;
}

struct debug_files debug_files_keep(struct elf_file *separate, struct elf_file *shared)
{
    size_t bytes = dwarf_image_size(separate) + dwarf_image_size(shared);

    return (struct debug_files){keep_for_later(separate), keep_for_later(shared), bytes};
}

struct elf_file *debug_files_open_embedded(const struct elf_file *file)
{
    size_t size;
    AUTO_FREE uint8_t *packed = elf_file_load_section(file, ".gnu_debugdata", &size);
    lzma_stream stream = {.next_in = packed, .avail_in = size};
    struct elf_file *embedded = NULL;
    AUTO_FREE uint8_t *image = NULL;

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
    if (rc == LZMA_STREAM_END && elf_file_open_image(image, stream.total_out, &embedded) == 0)
        target_file_let_go(elf_file_source(embedded));
    lzma_end(&stream);
    return embedded;
}
