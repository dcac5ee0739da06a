#include "cache.h"

#include <sys/mman.h>

static bool holds_box64(const struct loaded_code *code)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(code->file, BOX64_MARKER, &symbol);
}

/* Another box64 may have replaced the file since. */
static bool is_cache(const struct vma *vma)
{
    const char *extension = strrchr(vma->path, '.');

    return vma->inode && (vma->prot & PROT_EXEC) && extension &&
           (strcmp(extension, ".box64") == 0 || strcmp(extension, ".box64 (deleted)") == 0);
}

/* The state says only that there has been one. */
static void claim_caches(struct inquiry *inquiry)
{
    vec_for_each (vma, &inquiry->vmas->vmas) {
        if (!is_cache(vma))
            continue;
        inquiry_add(inquiry,
                    (struct claim){vma->start, vma->end, CATEGORY_CODE, .reach = CLAIM_ANY_KIND});
        inquiry->state = inquiry->state ?: mem_alloc(1, 1);
    }
}

static void warn_of_files(const void *state, struct report *report)
{
    (void)state;
    report_warn(report, "box64 maps code from its cache's files, and perf takes no names for such "
                        "code from a map; run box64 with BOX64_DYNACACHE=0 while you profile");
}

const struct memory_owner box64_cache_owner = {
    .lives_in = holds_box64,
    .claim = claim_caches,
    .pace = ASK_EVERY_SCAN,
    .warn = warn_of_files,
    .release = free,
};
