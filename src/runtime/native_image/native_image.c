/* GraalVM Native Image. Images are usually stripped, so everything here goes by the .svm_heap
 * section, which holds the objects made at build time, and by what the process has mapped.
 *
 * Each isolate maps a copy of that section. Newer images do so at the start of one reservation that
 * also holds the collected heap. Older ones map each chunk of the heap wherever the kernel likes,
 * and those are known by their headers. */
#include "../adapter.h"
#include "categories.h"
#include "code.h"
#include "objects.h"

#include <sys/mman.h>

/* The default is 32 GiB. Nothing else that an image maps has so much address space to spare. */
#define MIN_SPARE_RESERVATION (1ULL << 30)
#define CHUNK_ALIGNMENT (512 * 1024)
#define MIN_LARGE_ARRAY_BYTES (64 * 1024)
#define MAX_CHUNK_READS 65536

struct native_image {
    const struct target *target;
    uint64_t address, size, file_offset; /* of the section, where the loader put it */
};

static int image_open(const struct runtime_host *host, struct runtime_module *module, void **self,
                      struct error *err)
{
    (void)host;
    (void)err;
    if (!elf_file_has_section(module->file, HEAP_SECTION))
        return -ENOENT;

    uint16_t *ids = mem_alloc(IMAGE_CATEGORIES, sizeof(*ids));

    for (unsigned i = 0; module->find_category && i < IMAGE_CATEGORIES; i++)
        ids[i] = module->find_category(module->context, image_category_name(i));
    *self = ids;
    return 0;
}

static void image_describe(const void *self, bool started, struct jit_layout *layout)
{
    (void)started;
    memcpy(layout->tag_categories + FIRST_IMAGE_TAG, self, IMAGE_CATEGORIES * sizeof(uint16_t));
}

/* The end of the reservation whose image heap ends at `start`, or 0 if there is none: the mappings
 * that follow without a gap, up to the spare address space. */
static uint64_t reservation_end(const struct vma_list *vmas, uint64_t start)
{
    const struct vma *end = vmas->vmas.items + vmas->vmas.count;

    for (const struct vma *vma = vma_list_find(vmas, start); vma && vma < end; vma++) {
        if (vma->start > start || !vma_is_plain(vma))
            break;
        /* A thread's guard pages may lie just above, and have merged with it. */
        if (vma->prot == PROT_NONE && vma->end - vma->start >= MIN_SPARE_RESERVATION)
            return align_down(vma->end, CHUNK_ALIGNMENT);
        start = vma->end;
    }
    return 0;
}

/* Returns whether the isolate has a reservation. */
static bool add_isolate(const struct native_image *image, const struct vma_list *vmas,
                        uint64_t start, struct claim_list *out)
{
    uint64_t end = align_up(start + image->size, page_size()), last = reservation_end(vmas, end);
    const struct vma *below = vma_list_find(vmas, start - 1);

    /* Inaccessible pages come first, so that a null reference faults. */
    if (last && below && below->prot == PROT_NONE && vma_is_plain(below))
        adapter_claim_reservation(out, CATEGORY_JAVA_HEAP,
                                  MAX(below->start, start - CHUNK_ALIGNMENT), start);
    adapter_claim_reservation(out, CATEGORY_JAVA_HEAP, end, last);
    adapter_claim_reservation(out, CATEGORY_IMAGE_HEAP, start, end);
    return last != 0;
}

/* A chunk starts with its end, then in newer images a salt, and then these. `space` is
 * counted from the start of the image heap. The others are addresses in the oldest images, and
 * counted from the chunk in later ones. */
struct chunk_links {
    uint64_t next, previous, space, top;
};

static bool is_chunk(const struct native_image *image, uint64_t start, uint64_t size, uint64_t top,
                     const struct chunk_links *links)
{
    if ((links->next | links->previous) % page_size() ||
        (links->next && links->next == links->previous) || links->space % sizeof(uint64_t) ||
        links->space >= image->size + 2 * CHUNK_ALIGNMENT)
        return false;
    /* While a thread allocates from a chunk, it keeps the top itself and leaves null here. */
    if ((size == CHUNK_ALIGNMENT || size == 2 * CHUNK_ALIGNMENT) && start % size == 0)
        return !top || (top > start + sizeof(*links) && top <= start + size);
    /* A chunk that is not aligned holds one large array, which fills it. */
    return size >= MIN_LARGE_ARRAY_BYTES && top == start + size;
}

/* The size of the chunk at `start`, or 0 if there is none. */
static uint64_t chunk_size(const struct native_image *image, const struct vma *vma, uint64_t start)
{
    uint64_t words[2 + sizeof(struct chunk_links) / sizeof(uint64_t)];

    if (!target_read(image->target, start, words, sizeof(words)))
        return 0;

    uint64_t origin = words[0] > start ? 0 : start, size = origin + words[0] - start;

    for (size_t salt = 0; salt <= 1 && size <= vma->end - start; salt++) {
        struct chunk_links links;

        memcpy(&links, words + 1 + salt, sizeof(links));
        if (is_chunk(image, start, size, origin + links.top, &links))
            return size;
    }
    return 0;
}

/* The kernel merges neighbours, so a mapping may hold many chunks and other memory besides. */
static void add_chunks(const struct native_image *image, const struct vma_list *vmas,
                       struct claim_list *out)
{
    size_t reads = 0;

    vec_for_each (vma, &vmas->vmas) {
        if (!vma_is_plain(vma) || vma->prot != (PROT_READ | PROT_WRITE))
            continue;
        for (uint64_t at = vma->start; at < vma->end && reads < MAX_CHUNK_READS; reads++) {
            uint64_t end = align_up(at + chunk_size(image, vma, at), page_size());

            if (end > at)
                vec_push(&out->claims,
                         (struct claim){at, end, CATEGORY_JAVA_HEAP, .reach = CLAIM_ANY_KIND});
            at = end > at ? end : align_up(at + 1, CHUNK_ALIGNMENT);
        }
    }
}

static void add_heaps(const struct native_image *image, const struct vma_list *vmas,
                      struct claim_list *out)
{
    const struct vma *loaded = vma_list_find(vmas, image->address);
    bool copied = false, reserved = false;

    if (!loaded || !loaded->inode)
        return;
    vec_for_each (vma, &vmas->vmas) {
        if (vma != loaded && vma->inode == loaded->inode && vma->device == loaded->device &&
            vma->offset == image->file_offset) {
            copied = true;
            reserved |= add_isolate(image, vmas, vma->start, out);
        }
    }
    /* Without isolates the section is used where it is. With them it may not be copied yet. */
    if (!copied)
        vec_push(&out->claims, (struct claim){align_up(image->address, page_size()),
                                              align_down(image->address + image->size, page_size()),
                                              CATEGORY_IMAGE_HEAP, .reach = CLAIM_ANY_KIND});
    if (!reserved)
        add_chunks(image, vmas, out);
}

static void claim_heaps(struct inquiry *inquiry)
{
    const struct loaded_code *module = inquiry->module;
    struct elf_range section;
    uint64_t offset;

    if (elf_file_section_range(module->file, HEAP_SECTION, &section) &&
        elf_file_offset_of(module->file, section.vaddr, &offset))
        add_heaps(&(struct native_image){inquiry->target, module->bias + section.vaddr,
                                         section.size, offset},
                  inquiry->vmas, &inquiry->answer->ranges);
}

static bool holds_image(const struct loaded_code *module)
{
    return elf_file_has_section(module->file, HEAP_SECTION);
}

static const struct memory_owner owner = {
    .lives_in = holds_image,
    .claim = claim_heaps,
    .pace = ASK_EVERY_SCAN,
};

const struct runtime_ops native_image_ops = {
    .name = "native-image",
    .owner = &owner,
    .traits.names[RUNTIME_CATEGORY] = NAMES(CATEGORY_IMAGE_HEAP, CATEGORY_JAVA_HEAP),
    .traits.names[WRAPPER_FUNCTION] = image_wrappers,
    .traits.names[PLATFORM_FUNCTION] = NAMES("com.oracle.svm.*", "org.graalvm.*"),
    .traits.names[MACHINE_FUNCTION] = NAMES("com.oracle.svm.core.*"),
    .read_code = image_read_code,
    .open = image_open,
    .close = free,
    .describe = image_describe,
};
