/* Processes are paired in rounds, each of which compares less of their command lines, and takes
 * those that the earlier rounds have left. Order plays no part, since parallel tests have none. */
#include "pairing.h"

#include "command_keys.h"

enum side {
    NEW,
    OLD,
    SIDES
};

/* The command lines of one shape. */
struct shape_counts {
    size_t runs[SIDES];
    size_t steady[SHARED_WORDS]; /* paired by all their words, at each strictness */
};

struct runner {
    const struct report *process;
    struct shape_counts *shape;
    struct command_key key; /* in this round */
    bool is_paired;
};

struct bucket {
    VEC(struct runner *) sides[SIDES];
};

struct matcher {
    struct pairing *pairing;
    struct vocabulary vocabularies[SIDES];
    VEC(struct runner) runners[SIDES];
    enum strictness strictness;
    struct table shapes;
    struct arena arena;
};

enum round {
    TWINS,        /* one for one, those whose malloc figures are equal too */
    LEFTOVERS,    /* all that have a key */
    FURTHER_RUNS, /* the new ones, with old ones that may be paired already */
};

static uint64_t hash_figures(uint64_t seed, const struct malloc_usage *usage)
{
    const int64_t figures[] = {usage->allocated_count, usage->allocated_bytes, usage->peak_bytes,
                               usage->live_bytes};

    return hash_bytes(seed, figures, sizeof(figures));
}

static void make_keys(struct matcher *matcher, enum strictness strictness, bool of_all)
{
    matcher->strictness = strictness;
    for (enum side side = NEW; side < SIDES; side++) {
        vec_for_each (runner, &matcher->runners[side]) {
            if (of_all || !runner->is_paired)
                runner->key =
                    command_key(&matcher->vocabularies[side], &runner->process->target, strictness);
        }
    }
}

/* Where most command lines of a shape have stayed the same, their words are names of tests. Where
 * few have, as pids do by chance, the words that differ are the run's. */
static void judge_likeness(const struct matcher *matcher, struct peers *peers,
                           struct shape_counts *shape, enum omission omission)
{
    size_t steady = 0, runs = MIN(shape->runs[NEW], shape->runs[OLD]);

    for (size_t i = 0; i < MIN(matcher->strictness, ARRAY_SIZE(shape->steady)); i++)
        steady += shape->steady[i];
    if (matcher->strictness == PROGRAM_ALONE)
        peers->may_be_new = peers->program->count > 1;
    else
        peers->may_be_new = omission != OMITS_NOTHING && steady && 2 * steady >= runs;
    peers->is_guess = peers->may_be_new || omission == OMITS_NAME;
    if (matcher->strictness < ARRAY_SIZE(shape->steady))
        shape->steady[matcher->strictness] += MIN(peers->news.count, peers->olds.count);
}

static void pair_bucket(struct matcher *matcher, const struct bucket *bucket, enum round round)
{
    struct pairing *pairing = matcher->pairing;
    size_t fewer = MIN(bucket->sides[NEW].count, bucket->sides[OLD].count);
    enum omission omission = OMITS_NOTHING;

    if (!fewer)
        return;

    struct peers *peers = mem_alloc(1, sizeof(*peers));

    for (enum side side = NEW; side < SIDES; side++) {
        for (size_t i = 0; i < (round == TWINS ? fewer : bucket->sides[side].count); i++) {
            struct runner *runner = bucket->sides[side].items[i];

            vec_push(side == NEW ? &peers->news : &peers->olds, runner->process);
            if (side == NEW)
                table_put(&pairing->by_process, (uintptr_t)runner->process, peers);
            runner->is_paired = true;
            omission = MAX(omission, runner->key.omission);
        }
    }
    peers->program =
        table_get(&pairing->programs, hash_text(0, peers->olds.items[0]->target.program));
    peers->olds_are_taken = round == FURTHER_RUNS;
    judge_likeness(matcher, peers, bucket->sides[NEW].items[0]->shape, omission);
    /* Whatever it is called now, it does what it did. */
    if (round == TWINS && peers->news.items[0]->total.malloc.allocated_count > 0)
        peers->is_guess = peers->may_be_new = false;
    vec_push(&pairing->groups, peers);
}

static void pair_round(struct matcher *matcher, enum round round)
{
    struct table by_key = {0};
    VEC(struct bucket *) buckets = {0};

    for (enum side side = NEW; side < SIDES; side++) {
        vec_for_each (runner, &matcher->runners[side]) {
            if (runner->is_paired && (round != FURTHER_RUNS || side == NEW))
                continue;

            uint64_t key = round == TWINS
                               ? hash_figures(runner->key.hash, &runner->process->total.malloc)
                               : runner->key.hash;
            struct bucket *bucket = table_get(&by_key, key);

            if (!bucket && side == NEW) {
                table_put(&by_key, key, bucket = mem_alloc(1, sizeof(*bucket)));
                vec_push(&buckets, bucket);
            }
            if (bucket)
                vec_push(&bucket->sides[side], runner);
        }
    }
    vec_for_each (bucket, &buckets) {
        pair_bucket(matcher, *bucket, round);
        vec_free(&(*bucket)->sides[NEW]);
        vec_free(&(*bucket)->sides[OLD]);
        free(*bucket);
    }
    vec_free(&buckets);
    table_release(&by_key);
}

static void list_programs(struct pairing *pairing, const struct process_list *olds)
{
    vec_for_each (old, olds) {
        uint64_t name = hash_text(0, (*old)->target.program);
        struct process_list *runs = table_get(&pairing->programs, name);

        if (!runs)
            table_put(&pairing->programs, name, runs = mem_alloc(1, sizeof(*runs)));
        vec_push(runs, *old);
    }
}

static void add_runner(struct matcher *matcher, enum side side, const struct report *process)
{
    uint64_t key = command_shape(&process->target);
    struct shape_counts *shape = table_get(&matcher->shapes, key);

    if (!shape)
        table_put(&matcher->shapes, key, shape = arena_alloc(&matcher->arena, 1, sizeof(*shape)));
    shape->runs[side]++;
    vec_push(&matcher->runners[side], (struct runner){.process = process, .shape = shape});
}

void pairing_init(struct pairing *pairing, const struct process_list *news,
                  const struct process_list *olds)
{
    static const enum strictness for_further_runs[] = {BELOW_FOLDERS, PROGRAM_ALONE};
    struct matcher matcher = {.pairing = pairing};

    *pairing = (struct pairing){0};
    if (!olds->count)
        return;
    list_programs(pairing, olds);
    vocabularies_learn(matcher.vocabularies, news, olds);
    for (enum side side = NEW; side < SIDES; side++) {
        vec_for_each (process, side == NEW ? news : olds)
            add_runner(&matcher, side, *process);
    }
    for (enum strictness strictness = WHOLE_TEXT; strictness < STRICTNESSES; strictness++) {
        make_keys(&matcher, strictness, false);
        pair_round(&matcher, TWINS);
        pair_round(&matcher, LEFTOVERS);
    }
    vec_for_each (runner, &matcher.runners[OLD]) {
        if (!runner->is_paired)
            vec_push(&pairing->gone, runner->process);
    }
    for (size_t i = 0; i < ARRAY_SIZE(for_further_runs); i++) {
        make_keys(&matcher, for_further_runs[i], true);
        pair_round(&matcher, FURTHER_RUNS);
    }
    for (enum side side = NEW; side < SIDES; side++) {
        vocabulary_release(&matcher.vocabularies[side]);
        vec_free(&matcher.runners[side]);
    }
    table_release(&matcher.shapes);
    arena_release(&matcher.arena);
}

void pairing_release(struct pairing *pairing)
{
    vec_for_each (peers, &pairing->groups) {
        vec_free(&(*peers)->news);
        vec_free(&(*peers)->olds);
        free(*peers);
    }
    table_for_each (slot, &pairing->programs) {
        vec_free((struct process_list *)slot->value);
        free(slot->value);
    }
    vec_free(&pairing->groups);
    vec_free(&pairing->gone);
    table_release(&pairing->programs);
    table_release(&pairing->by_process);
}

const struct peers *pairing_find(const struct pairing *pairing, const struct report *process)
{
    return table_get(&pairing->by_process, (uintptr_t)process);
}
