/* jit_damaged_scan PID ROUNDS: runs the adapters over a real runtime while its memory seems to be
 * corrupt. Prints how many entries an undamaged scan finds, and then the fewest. */
#include "damage.h"
#include "nmtbpf/ledger/survey.h"

#include <sys/mman.h>

static void open_files(const struct target *target, struct loaded_code_list *list)
{
    struct vma_list maps = {0};

    target_read_maps(target, &maps, NULL);
    vec_for_each (vma, &maps.vmas) {
        struct target_file *source;
        struct loaded_code loaded = {.name = "module"};

        if (vma->inode && !vma->offset && target_open_mapped(target, vma, &source) == 0 &&
            elf_file_open(source, ELF_CODE, &loaded.file) == 0) {
            elf_file_bias(loaded.file, vma->start, 0, &loaded.bias);
            vec_push(&list->code, loaded);
        }
    }
    vma_list_release(&maps);
}

static void collect_frame(struct code *code, void *context)
{
    VEC(struct jit_event) *events = context;
    struct jit_event event = {.type = JIT_FRAME, .source = code->source};

    event.object = code->start | JIT_FRAME_TOKEN;
    event.copy[JIT_FRAME_PC] = code->start + code->size / 2;
    event.copy[JIT_FRAME_BLOB] = code->object;
    event.copy[JIT_FRAME_POSITION] = rand_r(&seed) % 2 ? code->identity >> 40 : code->start;
    vec_push(events, event);
}

/* The first inquiry reads the runtime's description of itself. */
static void find_regions(const struct target *target, const struct loaded_code_list *list,
                         unsigned spacing)
{
    struct survey *survey = survey_create();
    struct vma_list maps = {0};
    struct survey_input input = {&maps, list, .now_ns = now_ns()};

    target_read_maps(target, &maps, NULL);
    words_per_fault = seed % 2 ? spacing : 0;
    survey_ask(survey, target, &input, true);
    words_per_fault = spacing;
    survey_ask(survey, target, &input, true);
    survey_destroy(survey);
    vma_list_release(&maps);
}

static size_t scan(const struct target *target, const struct loaded_code_list *list,
                   unsigned spacing)
{
    struct runtime_set *set = runtime_set_create(target, false);
    VEC(struct jit_event) frames = {0};

    /* In every other round, the description of the runtime is damaged too. */
    words_per_fault = seed % 2 ? spacing : 0;
    vec_for_each (loaded, &list->code)
        runtime_set_add_module(
            set, &(struct runtime_module){loaded->file, loaded->bias, .name = "module"});
    runtime_set_start(set);
    words_per_fault = spacing;
    runtime_set_scan(set, true);
    runtime_set_find_names(set, true);
    code_map_for_each(runtime_set_code(set), collect_frame, &frames);
    runtime_set_handle(set, frames.items, frames.count);

    size_t count = runtime_set_code(set)->count;

    find_regions(target, list, spacing);
    vec_free(&frames);
    runtime_set_destroy(set);
    return count;
}

int main(int argc, char **argv)
{
    struct loaded_code_list list = {0};
    struct target *target;

    if (argc != 3 || target_open((pid_t)strtol(argv[1], NULL, 10), &target, NULL))
        return 2;
    open_files(target, &list);

    size_t whole = scan(target, &list, 0), fewest = whole;

    for (unsigned round = 0; round < strtoul(argv[2], NULL, 10); round++) {
        seed = round;

        size_t count = scan(target, &list, 4U << round / 2 % 8);

        fewest = MIN(fewest, count);
    }
    printf("%zu %zu\n", whole, fewest);
    vec_for_each (loaded, &list.code)
        elf_file_close(loaded->file);
    vec_free(&list.code);
    target_close(target);
    return 0;
}
