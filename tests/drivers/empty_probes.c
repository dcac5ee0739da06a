/* empty_probes LIBRARY PID: the least that tracking can cost. Puts a program that does nothing on
 * malloc's entry and exits and on free, each at an emulated instruction, says "ready", and keeps
 * them there until its input ends. The links are of the kind that nmtbpf would use. */
#include "../../src/probe/internal.h"

#include "nmtbpf/base/text.h"

#include <limits.h>

static int plan_probes(const char *path, struct probe_plan *plan, struct error *err)
{
    struct probe_request requests[] = {{.family = "", .name = "malloc", .result = RESULT_RETURNED},
                                       {.family = "", .name = "free"}};
    struct unwind_table unwind = {0};
    struct elf_file *file;
    struct elf_symbol symbol;
    int rc = elf_file_open_path(path, &file);

    if (rc)
        return fail(err, rc, "cannot read %s", path);
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        if (elf_file_find_symbol(file, requests[i].name, &symbol)) {
            requests[i].vaddr = symbol.vaddr;
            requests[i].size = symbol.size;
        }
    }
    unwind_table_build(file, &unwind);
    probe_plan_build(file, &unwind, requests, ARRAY_SIZE(requests), plan);
    vec_free(&unwind.rows);
    elf_file_close(file);
    vec_for_each (placement, &plan->placements) {
        if (placement->failed || placement->stepped)
            return fail(err, -EINVAL, "%s has no emulated instruction", placement->name);
    }
    return 0;
}

/* The links last until the process ends. */
static bool attach(const struct probes *probes, const struct probe_group *group, const char *path,
                   pid_t pid)
{
    const struct bpf_program *nothing = probes->bpf->progs.idle_entry;
    struct multi_link link = {
        .program_fd = bpf_program__fd(nothing),
        .path = path,
        .offsets = group->offsets.items,
        .count = group->offsets.count,
        .pid = pid,
    };

    if (probes->options.features.multi_link)
        return multi_link_create(&link) >= 0;
    vec_for_each (offset, &group->offsets) {
        if (!bpf_program__attach_uprobe(nothing, false, pid, path, *offset))
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    struct probes_options options = {kernel_features_detect(), .depth = 1, .max_blocks = 1,
                                     .max_processes = 1};
    struct probe_plan plan = {0};
    struct probes *probes;
    struct error err;
    int64_t pid;

    if (argc != 3 || !parse_integer(argv[2], 1, INT_MAX, &pid))
        return 2;
    if (plan_probes(argv[1], &plan, &err) || probes_create(&options, &probes, &err)) {
        log_message("%s: %s", argv[1], err.text);
        return 1;
    }
    vec_for_each (group, &plan.groups) {
        if (!attach(probes, group, argv[1], (pid_t)pid)) {
            log_message("%s: the kernel refused a probe", argv[1]);
            return 1;
        }
    }
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
