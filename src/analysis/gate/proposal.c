/* Writes a config that some runs pass. It takes its figures from a verdict, so it sees what a check
 * will: the same pairs, the same ignored blocks and the same doubts. */
#include "nmtbpf/analysis/proposal.h"

#include "family_limit.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/processes.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

/* A few runs show about half of the spread that many will. */
#define SPREADS_OF_ROOM 2
/* Beside the baseline. A count that so many runs agree on is taken to be exact. */
#define RUNS_TO_AGREE 2
/* As much as makes a quiet pass speak. */
#define MUCH_OUTSIDE_MALLOC (16 << 20)
#define TEST_GLOB "test*"

enum {
    PEAK,
    LIVE,
    BLOCKS,
    CALLS,
    RESIDENT,
    FIGURES
};

/* The least room. A fixed limit has to last through ordinary changes, while a baseline moves with
 * them. The amounts are for what depends on the machine: a path's length, a locale, a page cache.
 */
static const struct {
    const char *key;
    int fixed_percent, growth_percent;
    int64_t amount;
    bool is_count;
} least_room[FIGURES] = {
    [PEAK] = {"malloc_peak", 10, 2, 1024, false},
    [LIVE] = {"malloc_live", 10, 2, 256, false},
    [BLOCKS] = {"malloc_live_count", 10, 2, 0, true},
    [CALLS] = {"malloc_allocated_count", 10, 2, 4, true},
    [RESIDENT] = {"resident_peak", 25, 10, 2 << 20, false},
};

struct figure_range {
    int64_t most;
    int64_t spread;        /* the most that a process differed from its counterpart */
    double spread_percent; /* of those that differed by more than the least room */
    const char *doubt;
    bool is_unseen; /* it is also for runs that could not be compared, or are yet to be written */
};

struct program {
    char *glob;
    const char *name;
    bool is_installed, uses_other_memory;
    struct figure_range figures[FIGURES];
};

struct survey {
    struct table by_glob;
    VEC(struct program *) programs;
    struct arena arena;
    bool of_growth;
    size_t runs;
};

/* Whatever has a meaning in a glob or in a header becomes a wildcard. */
static struct program *find_program(struct survey *survey, const char *name)
{
    AUTO_FREE char *glob = mem_strdup(*name ? name : "*");

    for (char *at = glob; *name && *at; at++) {
        if (isascii(*at) && !isalnum((unsigned char)*at) && !strchr("_-+.@%~", *at))
            *at = '?';
    }

    struct program *program = table_get(&survey->by_glob, hash_text(0, glob));

    if (!program) {
        program = arena_alloc(&survey->arena, 1, sizeof(*program));
        *program = (struct program){.glob = arena_strdup(&survey->arena, glob), .name = name};
        table_put(&survey->by_glob, hash_text(0, glob), program);
        vec_push(&survey->programs, program);
    }
    return program;
}

static bool is_system_path(const char *path)
{
    static const char *const folders[] = {"/bin/",      "/sbin/",     "/usr/bin/",
                                          "/usr/sbin/", "/usr/lib",   "/usr/local/bin/",
                                          "/snap/",     "/nix/store/"};

    for (size_t i = 0; path && i < ARRAY_SIZE(folders); i++) {
        if (starts_with(path, folders[i]))
            return true;
    }
    return false;
}

/* A module is named after the file, and a program after the link that led to it: dash and sh. */
static bool runs_installed_program(const struct report *process)
{
    vec_for_each (module, &process->modules) {
        if (module->path && *module->path == '/' && !is_system_path(module->path) &&
            !starts_with(module->path, "/lib"))
            return false;
    }
    return process->modules.count > 0;
}

static void note_item(struct survey *survey, const struct check_item *item, size_t figure)
{
    struct program *program = find_program(survey, item->program);
    struct figure_range *range = &program->figures[figure];
    int64_t change = figure_magnitude(figure_subtract(item->actual, item->baseline));

    program->uses_other_memory |= item->outside_malloc_bytes > MUCH_OUTSIDE_MALLOC;
    range->doubt = range->doubt ?: item->reason;
    range->most = MAX(range->most, item->actual);
    range->is_unseen |= check_item_is(item, PAIRING_NEW);
    if (!survey->of_growth && !check_item_is(item, PAIRING_OWN))
        return;
    if (change > least_room[figure].amount && item->baseline > change)
        range->spread_percent =
            MAX(range->spread_percent, 100 * (double)change / (double)item->baseline);
    /* A share serves large figures, and an amount small ones. */
    if (!survey->of_growth || change <= least_room[figure].amount || item->baseline <= change)
        range->spread = MAX(range->spread, change);
}

static void note_run(struct survey *survey, struct report *run, const struct report *reference)
{
    struct config config = {.new_programs_pass = true};
    struct process_list processes = report_processes(run);

    for (size_t figure = 0; figure < FIGURES; figure++) {
        const struct limit_key *key = limit_keys;

        while (strcmp(key->name, least_room[figure].key) != 0)
            key++;
        vec_push(&config.limits, (struct limit){.key = key,
                                                .text = "",
                                                .line = (int)figure,
                                                .is_growth = true,
                                                .amount = INT64_MAX});
    }

    const struct check_result *result = config_check(&config, run, reference);

    for (size_t i = 0; i < result->item_count; i++)
        note_item(survey, &result->items[i], result->items[i].line);
    vec_for_each (process, &processes)
        find_program(survey, (*process)->target.program)->is_installed =
            runs_installed_program(*process);
    vec_free(&processes);
    vec_free(&config.limits);
}

/* Rounded up to two or three digits. */
static void print_amount(FILE *out, size_t figure, double amount)
{
    static const char *const units[] = {"", " KiB", " MiB", " GiB"};
    size_t unit = 0;

    for (; !least_room[figure].is_count && unit + 1 < ARRAY_SIZE(units) &&
           (amount >= 10 * 1024 || (amount > 0 && fmod(amount, 1024) == 0));
         unit++)
        amount /= 1024;

    double step = amount < 100 ? 1 : pow(10, floor(log10(amount)) - 1);

    fprintf(out, "%.0f%s", ceil(amount / step) * step, units[unit]);
}

/* A share of a large test's count would hide all that one function does. */
static bool is_exact(const struct survey *survey, size_t figure, const struct figure_range *range)
{
    return least_room[figure].is_count && survey->runs >= RUNS_TO_AGREE && !range->spread &&
           range->spread_percent == 0 && !range->is_unseen;
}

static void print_limit(FILE *out, const struct survey *survey, const char *key, size_t figure,
                        const struct figure_range *range)
{
    double most = (double)range->most;
    double room = MAX((double)range->spread * SPREADS_OF_ROOM, (double)least_room[figure].amount);

    fprintf(out, "%s = ", key);
    if (figure == LIVE && !range->most) {
        fputs(survey->of_growth ? "+0" : "0", out);
    } else if (survey->of_growth && is_exact(survey, figure, range)) {
        fprintf(out, "+%" PRId64, least_room[figure].amount);
    } else if (survey->of_growth) {
        fprintf(
            out, "+%.0f%%, ",
            MAX(ceil(range->spread_percent * SPREADS_OF_ROOM), least_room[figure].growth_percent));
        print_amount(out, figure, room);
    } else {
        print_amount(out, figure, most + MAX(room, most * least_room[figure].fixed_percent / 100));
        fprintf(out, "  ; was up to %" PRId64, range->most);
    }
    fputc('\n', out);
}

static bool can_be_limited(const struct program *program)
{
    return !program->figures[PEAK].doubt || !program->figures[RESIDENT].doubt;
}

static bool is_worth_a_limit(const struct survey *survey, const struct program *program,
                             size_t figure)
{
    if (program->figures[figure].doubt)
        return false;
    /* It varies from run to run, so it is for where malloc does not tell enough. */
    if (figure == RESIDENT)
        return program->figures[PEAK].doubt || program->uses_other_memory;
    /* The room that is left for bytes would hide a small leak. */
    return figure != BLOCKS || (survey->of_growth && program->figures[LIVE].most);
}

static void print_program(FILE *out, const struct survey *survey, const struct program *program)
{
    const char *doubt = program->figures[PEAK].doubt;

    fprintf(out, "\n[program %s]\n", program->glob);
    if (doubt)
        fprintf(out, "; No limit on malloc: %s\n", doubt);
    for (size_t figure = 0; figure < FIGURES; figure++) {
        if (is_worth_a_limit(survey, program, figure))
            print_limit(out, survey, least_room[figure].key, figure, &program->figures[figure]);
    }
}

static void print_rules(FILE *out, const struct report *run)
{
    const char *category = "";

    vec_for_each (rule, &run->rules) {
        if (strcmp(rule->category, category) != 0)
            fprintf(out, "\n[category \"%s\"]\n", category = rule->category);

        char quote = strchr(rule->pattern, '"') ? '\'' : '"';

        fprintf(out, "%s = %c%s%c\n", KIND_NAME(rule_kinds, rule), quote, rule->pattern, quote);
    }
}

/* The runner, the shell and their like grow with every new test. */
static void leave_out_tools(FILE *out, struct survey *survey)
{
    size_t kept = 0;
    bool has_own = false, has_listed = false;

    vec_for_each (program, &survey->programs)
        has_own |= !(*program)->is_installed && can_be_limited(*program);
    vec_for_each (program, &survey->programs) {
        if (!has_own || !(*program)->is_installed) {
            survey->programs.items[kept++] = *program;
            continue;
        }
        fprintf(out, "%s%s",
                has_listed ? ", " : "; The system's programs have no limits: ", (*program)->glob);
        has_listed = true;
    }
    if (has_listed)
        fputc('\n', out);
    survey->programs.count = kept;
}

/* So that a test which is added later has limits from its second run on. */
static void print_default(FILE *out, const struct survey *survey)
{
    struct program loosest = {.glob = TEST_GLOB};
    size_t tests = 0;

    table_for_each (slot, &survey->by_glob) {
        const struct program *program = slot->value;

        if (fnmatch(TEST_GLOB, program->name, 0) != 0)
            continue;
        if (program->is_installed || program->figures[PEAK].doubt)
            return;
        tests++;
        for (size_t i = 0; i < FIGURES; i++) {
            struct figure_range *range = &loosest.figures[i];

            range->is_unseen = true;
            range->most = MAX(range->most, program->figures[i].most);
            range->spread = MAX(range->spread, program->figures[i].spread);
            range->spread_percent = MAX(range->spread_percent, program->figures[i].spread_percent);
        }
    }
    if (tests)
        print_program(out, survey, &loosest);
}

/* Of a program that has limits, and that forks workers: the peak of its family, or else 0. */
static int64_t family_peak(struct survey *survey, const struct report *run)
{
    bool is_limited = false, has_workers = false;

    vec_for_each (program, &survey->programs)
        is_limited |= strcmp((*program)->name, run->target.program) == 0;
    vec_for_each (child, &run->children)
        has_workers |=
            (*child)->target.forked && strcmp((*child)->target.program, run->target.program) == 0;
    if (!is_limited || !has_workers || !run->family ||
        judge_family(&(struct limit){.key = &family_limit_key, .amount = INT64_MAX}, run, NULL,
                     &survey->arena)
            .reason)
        return 0;
    return run->family->members.peak_pss_bytes;
}

static void print_family(FILE *out, struct survey *survey, struct report *const *runs, size_t count,
                         const struct report *baseline)
{
    int64_t least = family_peak(survey, baseline ?: runs[0]);
    struct figure_range range = {.most = least};

    for (size_t i = 0; least && i < count; i++) {
        int64_t peak = family_peak(survey, runs[i]);

        least = MIN(least, peak);
        if (peak)
            range.most =
                MAX(range.most, figure_add(peak, runs[i]->family->members.peak_pss_margin_bytes));
    }
    if (!least)
        return;
    range.spread = range.most - least;
    fputs("\n[family]\n", out);
    print_limit(out, survey, LIMIT_PSS_PEAK, RESIDENT, &range);
}

static int by_glob(const void *left, const void *right)
{
    return strcmp((*(struct program *const *)left)->glob, (*(struct program *const *)right)->glob);
}

int config_propose(FILE *out, struct report *const *runs, size_t count,
                   const struct report *baseline, struct error *err)
{
    struct survey survey = {.of_growth = baseline, .runs = count};
    const char *doubt = "they have no process";

    for (size_t i = 0; i < count; i++)
        note_run(&survey, runs[i], baseline ?: runs[0]);
    vec_sort(&survey.programs, by_glob);
    fprintf(out, "; Limits from %zu run%s, with room for their spread.\n", count,
            count == 1 ? "" : "s");
    leave_out_tools(out, &survey);
    if (baseline) {
        fputs("\n[total]\nnew_programs = pass\n", out);
        print_default(out, &survey);
    }
    print_family(out, &survey, runs, count, baseline);
    print_rules(out, runs[0]);
    vec_for_each (program, &survey.programs) {
        print_program(out, &survey, *program);
        doubt = doubt && !can_be_limited(*program) ? (*program)->figures[PEAK].doubt : NULL;
    }

    int rc = doubt ? fail(err, -EINVAL, "no limit could be judged on these runs: %s", doubt) : 0;

    table_release(&survey.by_glob);
    vec_free(&survey.programs);
    arena_release(&survey.arena);
    return rc;
}
