#include "images.h"

#include "nmtbpf/base/search.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/runtime/runtime.h"
#include "nmtbpf/symbolize/symbolize.h"
#include "nmtbpf/target/opener.h"

#include <sys/mman.h>

#define FILE_WORK (1 << 20)
#define MAX_CONSTANTS_BYTES (32 << 20)
/* libdw's tables and ours come on top of the sections. */
#define DWARF_SHARE_OF_SPARE 3

static unsigned dialects_in(const struct elf_file *file, const char *section, const char *gnu,
                            const char *llvm)
{
    size_t size = 0;
    AUTO_FREE char *text = elf_file_section_size(file, section) <= MAX_CONSTANTS_BYTES
                               ? elf_file_load_section(file, section, &size)
                               : NULL;

    if (!text)
        return 0;
    if (memmem(text, size, llvm, strlen(llvm)))
        return DIALECT_LLVM;
    return memmem(text, size, gnu, strlen(gnu)) ? DIALECT_GNU : 0;
}

/* A C program has structures that look like C++'s, and may load C++'s library for its allocator's
 * sake. One that has the library linked in has the names of its exceptions. */
static unsigned find_dialects(const struct image *image)
{
    const struct elf_file *file = image->code.file;

    if (!image->is_program &&
        (module_is_runtime(image->code.name) || module_is_allocator(image->code.name)))
        return 0;

    unsigned imported = dialects_in(file, ".dynstr", "libstdc++", "libc++.so");

    return imported || !image->is_program ? imported
                                          : dialects_in(file, ".rodata", "St9exception", "NSt3__1");
}

static void add_image(struct images *images, const struct vma *vma)
{
    const struct target *target = images->host.target;
    struct image image = {.code = {.start = vma->start, .end = vma->end}, .path = vma->path};
    struct target_file *source;

    if (target_open_mapped(target, vma, &source))
        return;
    image.is_program = target_runs_file(target, source);
    if (elf_file_open(source, ELF_CODE, &image.code.file))
        return;
    if (!elf_file_bias(image.code.file, vma->start, vma->offset, &image.code.bias)) {
        elf_file_close(image.code.file);
        return;
    }
    elf_file_extent(image.code.file, &image.start, &image.end);
    image.start = align_down(image.start + image.code.bias, page_size());
    image.end = align_up(image.end + image.code.bias, page_size());

    AUTO_FREE char *program = image.is_program ? target_program(target) : NULL;

    image.code.name = symbolizer_module_name(program ?: vma->path);
    images->dialects |= find_dialects(&image);
    target_file_let_go(source);
    vec_push(&images->all, image);
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct image *)left)->start, ((const struct image *)right)->start);
}

static void open_guides(struct images *images, const struct image *image)
{
    for (const struct runtime_ops *const *ops = runtime_registry; *ops; ops++) {
        void *self = (*ops)->guide ? (*ops)->guide->open(&images->host, &image->code) : NULL;

        if (self)
            vec_push(&images->guides, (struct open_guide){(*ops)->guide, self});
    }
}

void images_open(struct images *images, const struct target *target, const struct vma_list *vmas,
                 struct effort *effort)
{
    *images = (struct images){{target, vmas}, .effort = effort};
    vec_for_each (vma, &vmas->vmas) {
        if (vma->loaded && (vma->prot & PROT_EXEC) && vma->path[0] == '/' &&
            !(images->all.count && vma->start < vec_last(&images->all)->end) &&
            effort_spend(effort, FILE_WORK))
            add_image(images, vma);
    }
    vec_sort(&images->all, by_start);
    vec_for_each (image, &images->all)
        open_guides(images, image);
}

void images_close(struct images *images)
{
    vec_for_each (guide, &images->guides)
        guide->ops->close(guide->self);
    vec_for_each (image, &images->all) {
        data_names_close(image->names);
        elf_file_close(image->code.file);
        free((char *)image->code.name);
    }
    vec_free(&images->guides);
    vec_free(&images->all);
}

struct image *images_at(const struct images *images, uint64_t address)
{
    size_t after =
        count_starts_up_to(images->all.items, images->all.count, sizeof(struct image), address);

    return after && address < images->all.items[after - 1].end ? &images->all.items[after - 1]
                                                               : NULL;
}

struct image *images_program(const struct images *images)
{
    vec_for_each (image, &images->all) {
        if (image->is_program)
            return image;
    }
    return NULL;
}

/* The C library's DWARF is large, and its variables hold little. */
struct data_names *image_names(const struct images *images, struct image *image)
{
    if (!image->names) {
        int64_t spare =
            module_is_runtime(image->code.name) ? 0 : effort_spare_bytes(images->effort);

        image->names = data_names_open(image->code.file, image->path, images->host.target,
                                       (size_t)MAX(spare, 0) / DWARF_SHARE_OF_SPARE);
        target_file_let_go(elf_file_source(image->code.file));
        effort_spend(images->effort, FILE_WORK);
    }
    return image->names;
}

enum guided_word images_judge_word(const struct images *images, uint64_t address)
{
    enum guided_word verdict = WORD_UNJUDGED;

    vec_for_each (guide, &images->guides) {
        if (!verdict && guide->ops->judge)
            verdict = guide->ops->judge(guide->self, address);
    }
    return verdict;
}
