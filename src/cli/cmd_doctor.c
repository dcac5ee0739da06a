/* `nmtbpf doctor`: what this kernel, these privileges and this target allow. It probes nothing. */
#include "commands.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/heap/allocators.h"
#include "nmtbpf/probe/probes.h"
#include "nmtbpf/subject/file_tables.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/utsname.h>

enum verdict {
    OK,
    NOTE,
    FAILED
};

struct checkup {
    bool failed;
    struct kernel_features features;
    bool allocator_found;
};

__attribute__((format(printf, 4, 5))) static void say(struct checkup *checkup, enum verdict verdict,
                                                      const char *subject, const char *format, ...)
{
    static const char *const words[] = {[OK] = "ok", [NOTE] = "note", [FAILED] = "FAIL"};
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    printf("%-4s  %-13s  %s\n", words[verdict], subject, text_clean(text));
    checkup->failed |= verdict == FAILED;
}

static void check(struct checkup *checkup, const char *subject, int (*test)(struct error *err),
                  const char *when_good)
{
    struct error err;

    if (test(&err))
        say(checkup, FAILED, subject, "%s", err.text);
    else
        say(checkup, OK, subject, "%s", when_good);
}

static void check_programs(struct checkup *checkup)
{
    struct probes_options options = {checkup->features, TRACKER_DEFAULT_DEPTH, .max_blocks = 1,
                                     .max_processes = 1};
    struct probes *probes = NULL;
    struct error err;

    if (probes_create(&options, &probes, &err))
        say(checkup, FAILED, "programs", "%s", err.text);
    else
        say(checkup, OK, "programs", "the kernel accepts all of them");
    probes_destroy(probes);
}

static void check_kernel(struct checkup *checkup)
{
    struct utsname system;

    if (uname(&system) == 0)
        say(checkup, OK, "kernel", "Linux %s on %s", system.release, system.machine);
    check(checkup, "privileges", kernel_check_privileges, "BPF programs may be loaded");
    check(checkup, "BTF", kernel_check_btf, "the kernel describes its types");
    check(checkup, "uprobes", kernel_check_uprobes, "available");
    if (checkup->failed)
        return;
    checkup->features = kernel_features_detect();
    check_programs(checkup);
    if (checkup->features.multi_link)
        say(checkup, OK, "links", "multi-links");
    else
        say(checkup, NOTE, "links", "classic uprobes: the same figures, but slower to detach");
}

static void describe_plan(struct checkup *checkup, const char *module,
                          const struct probe_plan *plan)
{
    vec_for_each (placement, &plan->placements) {
        if (placement->failed)
            say(checkup, NOTE, "probe", "%s: %s cannot be probed safely", module, placement->name);
        else if (placement->escapes)
            say(checkup, NOTE, "probe",
                "%s: %s has exits that cannot be found; a call that takes one counts as a loss",
                module, placement->name);
        else if (!placement->stepped)
            say(checkup, OK, "probe", "%s: %s+%" PRIu64 " emulated", module, placement->name,
                placement->entry_offset);
        else
            say(checkup, OK, "probe", "%s: %s+%" PRIu64 " stepped at %u of %u places", module,
                placement->name, placement->entry_offset, placement->stepped,
                placement->stepped + placement->emulated);
    }
}

static void check_file(struct checkup *checkup, const struct target *target, const struct vma *vma)
{
    struct target_file *source;
    struct file_allocators found = {0};
    struct unwind_table unwind = {0};
    struct probe_plan plan = {0};
    struct elf_file *file;

    if (target_open_mapped(target, vma, &source) || elf_file_open(source, ELF_CODE, &file))
        return;

    struct symbolizer *symbolizer = symbolizer_create(file, vma->path, target);
    const char *module = symbolizer_module(symbolizer);
    bool is_program = target_runs_file(target, source);
    struct file_troubles troubles = file_tables_read(file, is_program, symbolizer, &unwind);

    if (troubles.code)
        say(checkup, NOTE, "stacks", "%s %s", vma->path, troubles.code);
    if (troubles.allocator)
        say(checkup, NOTE, "allocator", "%s %s", vma->path, troubles.allocator);
    allocators_find(file, module, is_program, true, &found);
    if (found.name)
        say(checkup, OK, "allocator", "%s, in %s", found.name, vma->path);
    if (found.untraced)
        say(checkup, NOTE, "allocator", "%s has %s, which is not traced", vma->path,
            found.untraced);
    for (size_t i = 0; i < found.unlisted_count; i++)
        say(checkup, NOTE, "allocator", "%s has %s, which nmtbpf does not know", vma->path,
            found.unlisted[i]);
    checkup->allocator_found |= found.name != NULL;
    probe_plan_build(file, &unwind, found.requests.items, found.requests.count, &plan);
    describe_plan(checkup, module, &plan);
    probe_plan_release(&plan);
    vec_free(&unwind.rows);
    vec_free(&found.requests);
    symbolizer_destroy(symbolizer);
    elf_file_close(file);
}

static void check_target(struct checkup *checkup, pid_t pid)
{
    struct target *target = NULL;
    struct vma_list vmas = {0};
    struct error err;
    uint64_t last_inode = 0;

    if (target_open(pid, &target, &err) || target_read_maps(target, &vmas, &err)) {
        say(checkup, FAILED, "target", "%s", err.text);
        target_close(target);
        return;
    }

    AUTO_FREE char *command = target_command(target);
    const char *trouble = program_trouble(target);

    say(checkup, OK, "target", "%d: %s", pid, command);
    if (trouble)
        say(checkup, NOTE, "stacks", "the program %s", trouble);
    vec_for_each (vma, &vmas.vmas) {
        if ((vma->prot & PROT_EXEC) && vma->inode && vma->inode != last_inode) {
            last_inode = vma->inode;
            check_file(checkup, target, vma);
        }
    }
    for (size_t i = 0; target_file_warning(target, i); i++)
        say(checkup, NOTE, "file", "%s", target_file_warning(target, i));
    if (!checkup->allocator_found)
        say(checkup, NOTE, "allocator",
            "none that can be traced: expect mappings, but no malloc figures");
    vma_list_release(&vmas);
    target_close(target);
}

int cmd_doctor(pid_t pid)
{
    struct checkup checkup = {0};

    check_kernel(&checkup);
    if (pid)
        check_target(&checkup, pid);
    return checkup.failed ? EXIT_FAILED : EXIT_DONE;
}
