#include "command_keys.h"

#include <ctype.h>

#define SEPARATORS " =:,;'\""
/* As much as tracking keeps of a command line. */
#define MOST_BYTES 4096
/* "/home/ci/My New Project/tests" */
#define MOST_SPACES_IN_A_NAME 3
/* Pids, ports and times have that many. */
#define LONG_NUMBER_DIGITS 4

struct span {
    const char *start, *end;
};

static void put(struct table *set, uint64_t hash)
{
    table_put(set, hash, set);
}

static uint64_t hash_span(uint64_t seed, struct span span)
{
    return hash_bytes(seed, span.start, span.end - span.start);
}

static struct span span_of(const char *text)
{
    return (struct span){text, text + strnlen(text, MOST_BYTES)};
}

static const char *find_slash(struct span span)
{
    return memchr(span.start, '/', span.end - span.start);
}

static const char *end_of_argument(const char *at, const char *end)
{
    while (at < end && !strchr(SEPARATORS, *at))
        at++;
    return at;
}

/* A command line does not say where its arguments end, so an absolute path is taken to go on after
 * a space if more of a path follows. */
static const char *end_of_path(struct span path, const char *end)
{
    struct span next = path;

    for (int spaces = 0; *path.start == '/' && spaces < MOST_SPACES_IN_A_NAME; spaces++) {
        if (end - next.end < 2 || *next.end != ' ' || strchr("/-.", next.end[1]))
            break;
        next = (struct span){next.end + 1, end_of_argument(next.end + 1, end)};
        if (find_slash(next)) {
            path.end = next.end;
            spaces = -1;
        }
    }
    return path.end;
}

/* The first path in `text`; an empty one at its end if there is none. */
static struct span next_path(struct span text)
{
    for (const char *at = text.start; at < text.end; at++) {
        struct span argument = {at, end_of_argument(at, text.end)};
        const char *slash = find_slash(argument);

        if (slash) {
            argument.start = *at == '-' ? slash : at; /* -I/usr/include */
            return (struct span){argument.start, end_of_path(argument, text.end)};
        }
        at = argument.end;
    }
    return (struct span){text.end, text.end};
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

/* Likewise. */
static struct span next_word(struct span text)
{
    while (text.start < text.end && !is_in_word(*text.start))
        text.start++;

    struct span word = {text.start, text.start};

    while (word.end < text.end && is_in_word(*word.end))
        word.end++;
    return word;
}

#define for_each_span(part, next, text)                                                            \
    for (struct span part = next(text); (part).start < (text).end;                                 \
         (part) = next((struct span){(part).end, (text).end}))

/* Lengthens the ending of a path by one name, and returns where it then begins. */
static const char *extend_ending(struct span path, const char *begins, uint64_t *hash)
{
    const char *slash = memrchr(path.start, '/', begins - path.start);

    *hash = hash_span(*hash, (struct span){slash ? slash + 1 : path.start, begins});
    return slash ?: path.start;
}

static void learn_endings(struct vocabulary *own, struct span path)
{
    uint64_t hash = 0;

    for (const char *begins = path.end; begins > path.start;) {
        begins = extend_ending(path, begins, &hash);
        put(&own->endings, hash);
    }
}

/* Where the longest ending begins that a path of the other run has too; else the path's end. */
static const char *shared_ending(const struct vocabulary *own, struct span path)
{
    const char *begins = path.end;

    for (uint64_t hash = 0; begins > path.start;) {
        const char *longer = extend_ending(path, begins, &hash);

        if (!table_get(&own->other->endings, hash))
            break;
        begins = longer;
    }
    return begins;
}

/* Where the outermost of the run's own folders ends in `path`; else the path's start. */
static const char *past_folder(const struct vocabulary *own, struct span path)
{
    for (const char *at = path.start + 1; own->folders.count && at <= path.end; at++) {
        if ((at == path.end || *at == '/') &&
            table_get(&own->folders, hash_span(0, (struct span){path.start, at})))
            return at;
    }
    return path.start;
}

static const char *directory_of(const struct vocabulary *own, const struct report_target *target)
{
    return own->has_directories && target->directory ? target->directory : "";
}

static void learn_words(struct vocabulary *own, const struct report_target *target)
{
    struct span command = span_of(target->command), directory = span_of(directory_of(own, target));

    for_each_span (word, next_word, command)
        put(&own->words, hash_span(0, word));
    for_each_span (word, next_word, directory)
        put(&own->words, hash_span(0, word));
    for_each_span (path, next_path, command)
        learn_endings(own, path);
    learn_endings(own, directory);
}

/* What stands before a shared ending is a folder of this run's own. So is a whole directory that
 * has none, while such an argument may be the name of a new test. */
static void learn_folders(struct vocabulary *own, const struct report_target *target)
{
    struct span command = span_of(target->command), directory = span_of(directory_of(own, target));

    for_each_span (path, next_path, command) {
        const char *ending = shared_ending(own, path);

        if (ending < path.end && ending > path.start)
            put(&own->folders, hash_span(0, (struct span){path.start, ending}));
    }
    directory.end = shared_ending(own, directory);
    if (directory.end - directory.start > 1)
        put(&own->folders, hash_span(0, directory));
}

static bool has_directories(const struct process_list *run)
{
    return run->count && run->items[0]->target.directory;
}

void vocabularies_learn(struct vocabulary pair[2], const struct process_list *first,
                        const struct process_list *second)
{
    const struct process_list *runs[] = {first, second};

    for (int i = 0; i < 2; i++) {
        pair[i] = (struct vocabulary){.other = &pair[!i],
                                      .has_directories =
                                          has_directories(first) && has_directories(second)};
        vec_for_each (process, runs[i])
            learn_words(&pair[i], &(*process)->target);
    }
    for (int i = 0; i < 2; i++) {
        vec_for_each (process, runs[i])
            learn_folders(&pair[i], &(*process)->target);
    }
}

void vocabulary_release(struct vocabulary *vocabulary)
{
    table_release(&vocabulary->words);
    table_release(&vocabulary->endings);
    table_release(&vocabulary->folders);
}

struct key_maker {
    const struct vocabulary *own;
    enum strictness strictness;
    struct command_key key;
    struct span last_word;
};

/* tmp, tmpk2j_3x9a, temp, Temp12; not template. */
static bool says_temporary(struct span word)
{
    size_t length = word.end - word.start;

    return (length >= 3 && strncasecmp(word.start, "tmp", 3) == 0) ||
           (length >= 4 && strncasecmp(word.start, "temp", 4) == 0 &&
            (length == 4 || !islower((unsigned char)word.start[4])));
}

static enum omission weigh_word(struct span word, struct span before)
{
    if (says_temporary(word) || says_temporary(before))
        return OMITS_NOTHING;
    for (const char *at = word.start; at < word.end; at++) {
        if (isdigit((unsigned char)*at) || (at > word.start && isupper((unsigned char)*at)))
            return OMITS_LABEL;
    }
    return OMITS_NAME;
}

static bool is_long_number(struct span word)
{
    size_t length = word.end - word.start;

    return length >= LONG_NUMBER_DIGITS && strspn(word.start, "0123456789") >= length;
}

/* Adds the words that both runs have, if `keep`. The others weigh `heaviest` at most. */
static void take_words(struct key_maker *maker, struct span text, bool keep, enum omission heaviest)
{
    for_each_span (word, next_word, text) {
        if (!table_get(&maker->own->other->words, hash_span(0, word)) ||
            (maker->strictness >= SHARED_ENDINGS && is_long_number(word))) {
            enum omission weight = weigh_word(word, maker->last_word);

            maker->key.omission = MAX(maker->key.omission, MIN(weight, heaviest));
        } else if (keep) {
            maker->key.hash = hash_span(maker->key.hash, word);
        }
        maker->last_word = word;
    }
}

static void take_text(struct key_maker *maker, struct span text, enum omission heaviest)
{
    if (maker->strictness <= BELOW_FOLDERS)
        maker->key.hash = hash_span(maker->key.hash, text);
    else
        take_words(maker, text, true, heaviest);
}

static void take_path(struct key_maker *maker, struct span path, enum omission heaviest)
{
    enum strictness strictness = maker->strictness;
    const char *below = strictness == WHOLE_TEXT ? path.start : past_folder(maker->own, path);
    const char *ending = strictness >= SHARED_WORDS ? shared_ending(maker->own, path) : path.end;

    /* A folder tells tests apart only while others pair without leaving it out. */
    take_words(maker, (struct span){path.start, below}, false,
               strictness == BELOW_FOLDERS ? OMITS_LABEL : OMITS_NOTHING);
    if (ending < path.end && ending > below) {
        take_words(maker, (struct span){below, ending}, strictness == SHARED_WORDS, OMITS_LABEL);
        below = ending;
    }
    take_text(maker, (struct span){below, path.end}, heaviest);
}

struct command_key command_key(const struct vocabulary *own, const struct report_target *target,
                               enum strictness strictness)
{
    struct key_maker maker = {.own = own, .strictness = strictness};
    struct span command = span_of(target->command);
    const char *done = command.start;

    maker.key.hash = hash_text(strictness, target->program);
    if (strictness == PROGRAM_ALONE)
        return (struct command_key){maker.key.hash, OMITS_NAME};
    for_each_span (path, next_path, command) {
        take_text(&maker, (struct span){done, path.start}, OMITS_NAME);
        take_path(&maker, path, OMITS_NAME);
        done = path.end;
    }
    take_text(&maker, (struct span){done, command.end}, OMITS_NAME);
    if (strictness < WITHOUT_DIRECTORY)
        take_path(&maker, span_of(directory_of(own, target)), OMITS_LABEL);
    else if (own->has_directories)
        maker.key.omission = MAX(maker.key.omission, OMITS_LABEL);
    return maker.key;
}

static size_t count_spaces(struct span text)
{
    size_t count = 0;

    for (const char *at = text.start; at < text.end; at++)
        count += *at == ' ';
    return count;
}

uint64_t command_shape(const struct report_target *target)
{
    struct span command = span_of(target->command);
    size_t counts[] = {count_spaces(command), 0};

    for_each_span (path, next_path, command) {
        counts[0] -= count_spaces(path);
        counts[1]++;
    }
    return hash_bytes(hash_text(0, target->program), counts, sizeof(counts));
}
