/* Adds up smaps by path and category. */
#include "inventory_part.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/ledger/ledger.h"
#include "nmtbpf/model/row_parts.h"

/* More than the libraries of all but the largest programs. */
#define MAX_FILES_OF_A_CATEGORY 256

struct entry {
    struct mapped_file file; /* its path is not yet cleaned */
    uint16_t category;
};

struct listing {
    const struct inventory_input *input;
    struct table index;
    VEC(struct entry *) entries;
    struct entry *image; /* the last one below the present mapping */
    struct arena arena;
};

static void add_file(struct mapped_file *sum, const struct mapped_file *file)
{
    sum->path_count += file->path_count;
    sum->mapping_count += file->mapping_count;
    sum->resident_bytes += file->resident_bytes;
    sum->swap_bytes += file->swap_bytes;
    sum->dirty_bytes += file->dirty_bytes;
    sum->clean_file_bytes += file->clean_file_bytes;
    sum->bss_bytes += file->bss_bytes;
}

static struct entry *entry_of(struct listing *listing, const char *path, uint16_t category)
{
    uint64_t key = hash_text(category, path);
    struct entry *entry = table_get(&listing->index, key);

    if (!entry) {
        entry = arena_alloc(&listing->arena, 1, sizeof(*entry));
        *entry = (struct entry){
            {path, categories_name(listing->input->categories, category), .path_count = 1},
            category};
        table_put(&listing->index, key, entry);
        vec_push(&listing->entries, entry);
    }
    return entry;
}

/* The kernel's own pages, such as [vdso], are listed among the images. */
static bool is_listed(const struct vma *vma, uint16_t category)
{
    if (!*vma->path || vma_is_private_anonymous(vma) || strcmp(vma->path, "/dev/zero") == 0)
        return false;
    return vma->inode || vma->shared || category == CATEGORY_ID_PROGRAM_IMAGES;
}

/* `mapping` is the first that ends beyond the start of the vma, and `end` that of their list. */
static void add_vma(struct listing *listing, const struct vma *vma, const struct mapping *mapping,
                    const struct mapping *end)
{
    if (mapping->start < vma->end && is_listed(vma, mapping->category)) {
        struct entry *entry = entry_of(listing, vma->path, mapping->category);
        struct pages pages = pages_of_vma(vma);

        add_file(&entry->file, &(struct mapped_file){.mapping_count = 1,
                                                     .resident_bytes = pages.resident,
                                                     .swap_bytes = pages.swapped,
                                                     .dirty_bytes = (int64_t)vma->dirty,
                                                     .clean_file_bytes = pages.clean_file});
        if (vma->inode && mapping->category == CATEGORY_ID_PROGRAM_IMAGES)
            listing->image = entry;
        return;
    }
    for (; listing->image && mapping < end && mapping->start < vma->end; mapping++) {
        if (mapping->category == CATEGORY_ID_PROGRAM_IMAGES)
            listing->image->file.bss_bytes +=
                inventory_resident_in(listing->input, vma, mapping->start, mapping->end);
    }
}

static int largest_first(const void *left, const void *right)
{
    const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
    int order = COMPARE(mapped_file_size(&b->file), mapped_file_size(&a->file));

    return order ?: strcmp(a->file.path, b->file.path) ?: COMPARE(a->category, b->category);
}

static void keep_largest(const struct listing *listing, struct report *found)
{
    VEC(struct mapped_file) kept = {0}, others = {0};
    size_t counts[CATEGORY_ID_LIMIT] = {0}, sums[CATEGORY_ID_LIMIT];

    vec_for_each (entry, &listing->entries) {
        struct mapped_file file = (*entry)->file;
        size_t rank = counts[(*entry)->category]++;

        if (rank < MAX_FILES_OF_A_CATEGORY) {
            file.path = text_clean(arena_strdup(&found->arena, file.path));
            vec_push(&kept, file);
            continue;
        }
        if (rank == MAX_FILES_OF_A_CATEGORY) {
            sums[(*entry)->category] = others.count;
            vec_push(&others, (struct mapped_file){.category = file.category});
        }
        add_file(&others.items[sums[(*entry)->category]], &file);
    }
    found->files = arena_copy(&found->arena, kept.items, kept.count * sizeof(*kept.items));
    found->file_count = kept.count;
    found->other_files =
        arena_copy(&found->arena, others.items, others.count * sizeof(*others.items));
    found->other_file_count = others.count;
    vec_free(&kept);
    vec_free(&others);
}

static void measure(const struct inventory_input *input, struct report *found)
{
    const struct mapping *mappings = input->mappings->mappings.items;
    size_t count = input->mappings->mappings.count, next = 0;
    struct listing listing = {.input = input};

    vec_for_each (vma, &input->vmas->vmas) {
        while (next < count && mappings[next].end <= vma->start)
            next++;
        if (next < count)
            add_vma(&listing, vma, &mappings[next], &mappings[count]);
    }
    vec_sort(&listing.entries, largest_first);
    keep_largest(&listing, found);
    table_release(&listing.index);
    vec_free(&listing.entries);
    arena_release(&listing.arena);
}

static void copy(const struct report *found, struct report *report)
{
    struct arena *arena = &report->arena;
    struct mapped_file *files = arena_copy(arena, found->files, found->file_count * sizeof(*files));

    for (size_t i = 0; i < found->file_count; i++)
        files[i].path = arena_strdup(arena, files[i].path);
    report->files = files;
    report->file_count = found->file_count;
    report->other_files =
        arena_copy(arena, found->other_files, found->other_file_count * sizeof(*files));
    report->other_file_count = found->other_file_count;
}

/* It must agree with the categories, so it is part of every scan. */
const struct inventory_part files_part = {0, measure, copy};
