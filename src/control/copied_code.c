#include "copied_code.h"

#include <sys/ptrace.h>

#ifdef __x86_64__
static const uint8_t breakpoint[] = {0xcc};
#else
static const uint8_t breakpoint[] = {0xa0, 0x00, 0x20, 0xd4};
#endif

/* So much must be as in the file for memory to pass as a copy. */
#define COMPARED_BYTES 32

static bool is_copy(const uint8_t *memory, const uint8_t *file)
{
    for (size_t at = 0; at < COMPARED_BYTES; at += sizeof(breakpoint)) {
        if (memcmp(memory + at, file + at, sizeof(breakpoint)) != 0 &&
            memcmp(memory + at, breakpoint, sizeof(breakpoint)) != 0)
            return false;
    }
    return true;
}

/* False if a breakpoint stays. */
static bool repair(const struct subject *subject, const struct code_mapping *code, pid_t tid,
                   uint64_t address)
{
    uint64_t start = align_down(address, COMPARED_BYTES), word_at = (address - start) / 8 * 8, word;
    uint8_t memory[COMPARED_BYTES], file[COMPARED_BYTES];
    uint8_t *probed = memory + (address - start);

    if (!target_read(subject->target, start, memory, sizeof(memory)))
        return true;
    /* Past the end of its segment, the file is taken to agree. */
    memcpy(file, memory, sizeof(file));
    if (!elf_file_read(code->module->file, start - code->bias, file, sizeof(file)) ||
        memcmp(probed, breakpoint, sizeof(breakpoint)) != 0 || !is_copy(memory, file))
        return true;
    memcpy(probed, file + (address - start), sizeof(breakpoint));
    memcpy(&word, memory + word_at, sizeof(word));
    return ptrace(PTRACE_POKETEXT, tid, start + word_at, word) == 0;
}

/* Returns whether any of the plan's probes has gone. */
static bool repair_plan(const struct subject *subject, const struct vma_list *vmas,
                        const struct code_mapping *code, const struct probe_plan *plan, pid_t tid)
{
    bool gone = false;

    vec_for_each (group, &plan->groups) {
        vec_for_each (offset, &group->offsets) {
            uint64_t address = code->start + *offset - code->offset;
            const struct vma *vma = vma_list_find(vmas, address);

            if (address - code->start >= code->end - code->start || !vma ||
                vma->inode == code->inode)
                continue;
            gone = true;
            if (strcmp(group->family, ALLOC_FAMILY) == 0)
                notes_mark_probes_missing(subject->notes);
            if (!repair(subject, code, tid, address))
                notes_warn(subject->notes,
                           "a breakpoint cannot be taken out of the copy of %s, and may kill the "
                           "process; attach with -p once it has started",
                           code->module->name);
        }
    }
    return gone;
}

void copied_code_repair(const struct subject *subject, const struct image *image, pid_t tid)
{
    struct vma_list vmas = {0};

    if (target_read_maps(subject->target, &vmas, NULL))
        return;
    vec_for_each (code, &image->probed) {
        bool gone = repair_plan(subject, &vmas, code, &code->module->plan, tid);

        if (!repair_plan(subject, &vmas, code, &code->module->gates, tid) && !gone)
            continue;
        notes_add_loss(subject->notes, "code_replaced", 1);
        notes_warn(
            subject->notes,
            "the process has replaced the code of %s with a copy, which cannot be probed, so "
            "its calls are not seen; turn off its use of huge pages for code",
            code->module->name);
    }
    vma_list_release(&vmas);
}
