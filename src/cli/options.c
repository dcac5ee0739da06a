#include "options.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/runtime/object_pools.h"

#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#define DEFAULT_INTERVAL_MS 1000
#define DEFAULT_SAVE_EVERY_MS 10000
#define SHORTEST_PERIOD_MS 10
#define NAME_WIDTH 20 /* in the help */
#define LEAST_KEEP (16 << 10)
#define LEAST_PERCENT 0.1

/* Where an option may be used. Tracking has two forms, so LAUNCH has a bit of its own. */
enum {
    ATTACH = 1 << COMMAND_TRACK,
    REPORT = 1 << COMMAND_REPORT,
    DIFF = 1 << COMMAND_DIFF,
    CHECK = 1 << COMMAND_CHECK,
    LIMITS = 1 << COMMAND_LIMITS,
    HEAP = 1 << COMMAND_HEAP,
    INSPECT = 1 << COMMAND_INSPECT,
    DOCTOR = 1 << COMMAND_DOCTOR,
    TOP = 1 << COMMAND_TOP,
    LAUNCH = 1 << (COMMAND_VERSION + 1),
    TRACK = ATTACH | LAUNCH,
    ANYWHERE = -1,
};

struct option_spec;

typedef int (*option_setter)(const struct option_spec *spec, const char *value, void *member,
                             struct error *err);

struct option_spec {
    const char *name;
    const char *argument; /* its name in the help; NULL if there is none */
    char letter;
    int uses;
    option_setter set;
    size_t offset; /* of the member of struct options that `set` is given */
    int64_t max;
    const char *help;
};

static int set_flag(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    (void)spec, (void)value, (void)err;
    *(bool *)member = true;
    return 0;
}

static int set_text(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    if (!*value)
        return fail(err, -EINVAL, "--%s needs a %s, and was given an empty one", spec->name,
                    spec->argument);
    *(const char **)member = value;
    return 0;
}

static int add_file(const char **files, const char *path, struct error *err)
{
    size_t count = 0;

    for (; files[count]; count++) {
        if (strcmp(files[count], path) == 0)
            return fail(err, -EINVAL, "'%s' is given twice; name each report once", path);
    }
    if (count == MAX_REPORT_FILES)
        return fail(err, -E2BIG, "more than %d reports; join some with check --json",
                    MAX_REPORT_FILES);
    files[count] = path;
    return 0;
}

/* For a list of MAX_REPORT_FILES. */
static int set_files(const struct option_spec *spec, const char *value, void *member,
                     struct error *err)
{
    const char *path = NULL;

    return set_text(spec, value, &path, err) ?: add_file(member, path, err);
}

static int set_time(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    if (!parse_duration(value, member) || *(int64_t *)member < SHORTEST_PERIOD_MS)
        return fail(err, -EINVAL,
                    "--%s takes a time of %dms or more, such as 500ms, 2s or 5m, not '%s'",
                    spec->name, SHORTEST_PERIOD_MS, value);
    return 0;
}

/* For any 32-bit member. */
static int set_number(const struct option_spec *spec, const char *value, void *member,
                      struct error *err)
{
    int64_t number;

    if (!parse_integer(value, 1, spec->max, &number))
        return fail(err, -EINVAL, "--%s takes a number from 1 to %" PRId64 ", not '%s'", spec->name,
                    spec->max, value);
    *(uint32_t *)member = (uint32_t)number;
    return 0;
}

static int set_pids(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    struct tracker_options *tracker = member;
    AUTO_FREE char *copy = mem_strdup(value);

    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        size_t place = 0;
        pid_t pid;

        if (set_number(spec, word, &pid, err))
            return -EINVAL;
        while (place < tracker->pid_count && tracker->pids[place] != pid)
            place++;
        if (place == ARRAY_SIZE(tracker->pids))
            return fail(err, -E2BIG, "more than %zu pids; use --follow or --cgroup", place);
        tracker->pids[place] = pid;
        tracker->pid_count += place == tracker->pid_count;
    }
    tracker->pid = tracker->pids[0];
    return 0;
}

static int set_top(const struct option_spec *spec, const char *value, void *member,
                   struct error *err)
{
    int64_t number = 0;

    if (strcasecmp(value, "all") != 0 && !parse_integer(value, 1, INT_MAX, &number))
        return fail(err, -EINVAL, "--%s takes a number or 'all', not '%s'", spec->name, value);
    *(size_t *)member = number;
    return 0;
}

static int set_scale(const struct option_spec *spec, const char *value, void *member,
                     struct error *err)
{
    for (enum scale scale = SCALE_B; scale <= SCALE_GB; scale += SCALE_KB) {
        const char *unit = scale_unit(scale);
        const char letter[] = {unit[0], '\0'}, binary[] = {unit[0], 'i', 'B', '\0'};

        if (!strcasecmp(value, unit) || !strcasecmp(value, letter) || !strcasecmp(value, binary)) {
            *(enum scale *)member = scale;
            return 0;
        }
    }
    return fail(err, -EINVAL, "--%s takes B, KB, MB or GB, not '%s'", spec->name, value);
}

static int set_moment(const struct option_spec *spec, const char *value, void *member,
                      struct error *err)
{
    if (!when_parse(value, member))
        return fail(err, -EINVAL,
                    "--%s takes end or peak, or a time of a recording such as 14:05, 14:05:30, "
                    "-10m or 2027-01-05T14:05:30Z, not '%s'",
                    spec->name, value);
    return 0;
}

static int set_size(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    if (!parse_size(value, member) || *(int64_t *)member < LEAST_KEEP)
        return fail(err, -EINVAL,
                    "--%s takes a size of %d KiB or more, such as 64MiB or 1GiB, not '%s'",
                    spec->name, LEAST_KEEP >> 10, value);
    return 0;
}

static int set_trigger(const struct option_spec *spec, const char *value, void *member,
                       struct error *err)
{
    (void)spec;
    return trigger_list_add(member, value, err);
}

static int set_mode(const struct option_spec *spec, const char *value, void *member,
                    struct error *err)
{
    struct options *options = member;

    options->tracker.collector = collector_named(value);
    if (options->tracker.collector)
        return 0;
    return fail(err, -EINVAL, "--%s takes auto, exact, burst or maps, not '%s'", spec->name, value);
}

static int set_percent(const struct option_spec *spec, const char *value, void *member,
                       struct error *err)
{
    char *end;
    double percent = strtod(value, &end);

    /* strtod alone would also take signs, exponents, hex and "nan". */
    if (end != value + strspn(value, "0123456789.") || end[*end == '%'] ||
        percent < LEAST_PERCENT || percent > 100)
        return fail(err, -EINVAL,
                    "--%s takes a percentage from %g to 100, such as 5 or 0.5, not '%s'",
                    spec->name, LEAST_PERCENT, value);
    *(double *)member = percent;
    return 0;
}

static int set_address(const struct option_spec *spec, const char *value, void *member,
                       struct error *err)
{
    if (!http_parse_address(value, member))
        return fail(err, -EINVAL,
                    "--%s takes a port, or a numeric address and a port, such as 9000, "
                    "0.0.0.0:9000 or [::1]:9000, not '%s'",
                    spec->name, value);
    return 0;
}

static int set_small_objects(const struct option_spec *spec, const char *value, void *member,
                             struct error *err)
{
    (void)spec, (void)value, (void)member, (void)err;
    object_pools_turn_off();
    return 0;
}

static int set_command(const struct option_spec *spec, const char *value, void *member,
                       struct error *err)
{
    (void)value, (void)err;
    *(enum command *)member = spec->letter == 'h' ? COMMAND_HELP : COMMAND_VERSION;
    return 0;
}

#define AT(member) offsetof(struct options, member)

/* clang-format off */
static const struct option_spec specs[] = {
    {"pid", "PID", 'p', ATTACH | HEAP | INSPECT | DOCTOR, set_pids, AT(tracker), INT_MAX,
     "the running process; PID,PID tracks several"},
    {"cgroup", "PATH", 0, ATTACH, set_text, AT(tracker.cgroup), 0,
     "track every process of this cgroup"},
    {"unit", "NAME", 0, ATTACH, set_text, AT(tracker.unit), 0,
     "track every process of this systemd unit"},
    {"interval", "TIME", 'i', TRACK | TOP, set_time, AT(tracker.interval_ms), 0,
     "refresh period, such as 500ms, 2s or 5m (default 1s)"},
    {"duration", "TIME", 'd', TRACK | TOP, set_time, AT(tracker.duration_ms), 0,
     "detach, or end top, after this long"},
    {"mode", "MODE", 0, TRACK, set_mode, 0, 0,
     "auto (default with -p), exact, burst or maps"},
    {"max-overhead", "PCT", 0, TRACK, set_percent, AT(tracker.max_overhead_percent), 0,
     "what auto and burst may cost the target (default 5)"},
    {"depth", "N", 0, TRACK, set_number, AT(tracker.depth), TRACKER_MAX_DEPTH,
     "frames kept for each site (default 32)"},
    {"max-blocks", "N", 0, TRACK, set_number, AT(tracker.max_blocks), TRACKER_MAX_MAX_BLOCKS,
     "live blocks that can be tracked (default 4194304)"},
    {"follow", NULL, 0, TRACK, set_flag, AT(tracker.follow), 0,
     "track child processes too, present and future"},
    {"max-processes", "N", 0, TRACK, set_number, AT(tracker.max_processes),
     TRACKER_MAX_MAX_PROCESSES, "processes tracked at once (default 256)"},
    {"small-objects", NULL, 0, LAUNCH, set_small_objects, 0, 0,
     "count all of Python's objects, by way of malloc"},
    {"user", "NAME", 0, LAUNCH, set_text, AT(user), 0,
     "run the command as this user (default: who ran sudo)"},
    {"batch", NULL, 'b', TRACK | REPORT | DIFF | CHECK | HEAP | INSPECT | TOP, set_flag, AT(batch),
     0, "plain summaries, even on a terminal"},
    {"quiet", NULL, 'q', TRACK | REPORT | CHECK | HEAP | INSPECT | TOP, set_flag, AT(quiet), 0,
     "no summaries"},
    {"detail", NULL, 0, TRACK | REPORT | DIFF | INSPECT, set_flag, AT(summary.detail), 0,
     "list call sites, with their stacks"},
    {"at", "MOMENT", 0, TRACK | REPORT | DIFF, set_moment, AT(at), 0,
     "end (default), peak, or a time of a recording"},
    {"from", "MOMENT", 0, DIFF, set_moment, AT(from), 0,
     "where a span of a recording starts: 14:05, -10m"},
    {"to", "MOMENT", 0, DIFF, set_moment, AT(to), 0,
     "where it ends (default: the recording's end)"},
    {"top", "N", 0, TRACK | REPORT | DIFF | INSPECT, set_top, AT(summary.top), 0,
     "entries in each list, or 'all' (default 10)"},
    {"scale", "UNIT", 0, TRACK | REPORT | DIFF | HEAP | INSPECT, set_scale, AT(summary.scale), 0,
     "B, KB (default), MB or GB"},
    {"preview", NULL, 0, TRACK | INSPECT, set_flag, AT(tracker.preview), 0,
     "show the first bytes of a few blocks"},
    {"json", "FILE", 0, TRACK | REPORT | DIFF | CHECK | HEAP | INSPECT | TOP, set_text,
     AT(outputs[OUTPUT_JSON]), 0, "save the report; for every output, - is stdout"},
    {"html", "FILE", 0, TRACK | REPORT | CHECK | HEAP | INSPECT, set_text,
     AT(outputs[OUTPUT_HTML]), 0, "write one self-contained page"},
    {"pprof", "FILE", 0, TRACK | REPORT, set_text, AT(outputs[OUTPUT_PPROF]), 0,
     "write a heap profile for pprof"},
    {"folded", "FILE", 0, TRACK | REPORT, set_text, AT(outputs[OUTPUT_FOLDED]), 0,
     "write live malloc bytes as stacks for flame graphs"},
    {"png", "FILE", 0, REPORT | HEAP, set_text, AT(outputs[OUTPUT_PNG]), 0,
     "draw the heaps' pages (heap, report)"},
    {"metrics", "FILE", 0, TRACK | REPORT, set_text, AT(outputs[OUTPUT_METRICS]), 0,
     "write metrics in Prometheus's text format"},
    {"listen", "[ADDR:]PORT", 0, TRACK, set_address, AT(listen), 0,
     "serve /metrics and reports, by default on loopback"},
    {"record", "DIR", 0, TRACK, set_text, AT(record.folder), 0,
     "add a snapshot to this folder every --save-every"},
    {"keep", "SIZE", 0, TRACK, set_size, AT(record.keep_bytes), 0,
     "thin old snapshots to this size (default 256MiB)"},
    {"save-every", "TIME", 0, TRACK, set_time, AT(tracker.save_every_ms), 0,
     "rewrite the files this often (default 10s with -p)"},
    {"trigger", "CONDITION", 0, TRACK, set_trigger, AT(tracker.triggers), 0,
     "a full snapshot at 'resident>2GiB', 'room<10%', ..."},
    {"config", "FILE", 0, TRACK | CHECK, set_text, AT(config), 0,
     "category rules and limits"},
    {"baseline", "FILE", 0, TRACK | CHECK | LIMITS, set_files, AT(baselines), 0,
     "the report that +N% limits refer to; repeatable"},
    {"markdown", "FILE", 0, TRACK | REPORT | CHECK, set_text, AT(outputs[OUTPUT_MARKDOWN]), 0,
     "write the verdict on limits for a pull request"},
    {"junit", "FILE", 0, TRACK | REPORT | CHECK, set_text, AT(outputs[OUTPUT_JUNIT]), 0,
     "write the verdict on limits as JUnit's XML"},
    {"perf-map", "FILE", 0, TRACK, set_text, AT(tracker.perf_map_path), 0,
     "where JIT code is named (default /tmp/perf-PID.map)"},
    {"no-perf-map", NULL, 0, TRACK, set_flag, AT(tracker.no_perf_map), 0,
     "write no perf map"},
    {"perf-map-instructions", NULL, 0, TRACK, set_flag, AT(tracker.perf_map_instructions), 0,
     "box64: a perf map entry for each guest instruction"},
    {"ready-file", "FILE", 0, TRACK, set_text, AT(ready_file), 0,
     "create this file once every probe is live"},
    {"help", NULL, 'h', ANYWHERE, set_command, AT(command), 0,
     "show this help"},
    {"version", NULL, 'V', ANYWHERE, set_command, AT(command), 0,
     "show the version"},
};
/* clang-format on */

_Static_assert(ARRAY_SIZE(specs) <= 64, "a bit for each option");

static const struct {
    const char *name, *operands;
    size_t file_count;
    bool takes_more;
} commands[] = {
    [COMMAND_TRACK] = {"-p", NULL, 0, false},
    [COMMAND_REPORT] = {"report", "report FILE [OPTION...]", 1, false},
    [COMMAND_DIFF] = {"diff", "diff OLD NEW, or diff DIR --from TIME --to TIME", 2, false},
    [COMMAND_CHECK] = {"check", "check FILE... --config FILE [--baseline OLD]", 1, true},
    [COMMAND_LIMITS] = {"limits", "limits FILE... [--baseline OLD]", 1, true},
    [COMMAND_HEAP] = {"heap", "heap (-p PID | FILE) [OPTION...]", 1, false},
    [COMMAND_INSPECT] = {"inspect", "inspect -p PID [OPTION...]", 0, false},
    [COMMAND_DOCTOR] = {"doctor", "doctor [-p PID]", 0, false},
    [COMMAND_TOP] = {"top", "top [-b] [-d TIME] [--json FILE]", 0, false},
};

void options_print_help(FILE *out)
{
    fputs("Native Memory Tracking for any Linux process, from outside.\n\n"
          "Usage:\n"
          "  nmtbpf top [-b] [-d TIME]          processes and cgroups by memory and growth\n"
          "  nmtbpf -p PID [OPTION...]          attach to a running process\n"
          "  nmtbpf -p PID --follow             ... and to its descendants\n"
          "  nmtbpf --cgroup PATH | --unit NAME ... or to all of a cgroup or a systemd unit\n"
          "  nmtbpf [OPTION...] -- CMD [ARG...] launch a command, and track it to its exit\n"
          "  nmtbpf report FILE [OPTION...]     show or convert a saved report\n"
          "  nmtbpf report DIR [--at TIME]      a recording: what grew, when and why\n"
          "  nmtbpf diff OLD NEW                what grew and shrank between two reports\n"
          "  nmtbpf diff DIR --from T --to T    ... or between two moments of a recording\n"
          "  nmtbpf check FILE... --config FILE hold a run, or its shards, against limits\n"
          "  nmtbpf limits FILE...              print a config that these runs pass\n"
          "  nmtbpf heap (-p PID | FILE)        how full a heap's pages are, without probes\n"
          "  nmtbpf inspect -p PID              what the heap holds, and who holds it\n"
          "  nmtbpf doctor [-p PID]             what this kernel, user and target allow\n\n"
          "Options:\n",
          out);
    for (const struct option_spec *spec = specs; spec < specs + ARRAY_SIZE(specs); spec++) {
        char letter[] = {'-', spec->letter, ',', '\0'}, name[32];

        snprintf(name, sizeof(name), "--%s%s%s", spec->name, spec->argument ? " " : "",
                 spec->argument ? spec->argument : "");
        fprintf(out, "  %-3s %-*s", spec->letter ? letter : "", NAME_WIDTH, name);
        if (strlen(name) > NAME_WIDTH)
            fprintf(out, "\n      %*s", NAME_WIDTH, "");
        fprintf(out, " %s\n", spec->help);
    }
    fputs("\nSIGUSR1 writes the outputs now.\n"
          "Exit codes: 0 done, 1 failed, 2 bad usage or config, 3 a limit was exceeded,\n"
          "4 limits could not be judged. A launched command's own failure is passed on,\n"
          "and nmtbpf's is then 125.\n",
          out);
}

/* getopt's value for an option that has no letter is its index plus this. */
#define FIRST_LONG_CODE 256

struct getopt_tables {
    struct option longs[ARRAY_SIZE(specs) + 1];
    char letters[ARRAY_SIZE(specs) * 2 + 3];
};

static void build_tables(struct getopt_tables *tables)
{
    /* Operands come in order, as code 1, and getopt prints nothing. */
    char *letter = stpcpy(tables->letters, "-:");

    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        tables->longs[i] =
            (struct option){specs[i].name, specs[i].argument != NULL, NULL,
                            specs[i].letter ? specs[i].letter : FIRST_LONG_CODE + (int)i};
        if (specs[i].letter)
            *letter++ = specs[i].letter;
        if (specs[i].letter && specs[i].argument)
            *letter++ = ':';
    }
}

static const struct option_spec *find_spec(int code)
{
    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        if (code && (code == specs[i].letter || code == FIRST_LONG_CODE + (int)i))
            return &specs[i];
    }
    return NULL;
}

static int add_operand(struct options *options, const char *word, struct error *err)
{
    if (options->command == COMMAND_TRACK) {
        for (enum command command = COMMAND_REPORT; command < ARRAY_SIZE(commands); command++) {
            if (strcmp(word, commands[command].name) == 0) {
                options->command = command;
                return 0;
            }
        }
        if (strcmp(word, "help") == 0) {
            options->command = COMMAND_HELP;
            return 0;
        }
        if (parse_integer(word, 1, INT_MAX, &(int64_t){0}))
            return fail(err, -EINVAL, "to attach to process %s, use: nmtbpf -p %s", word, word);
        return fail(err, -EINVAL, "'%s' is not a command; to launch it, use: nmtbpf -- %s", word,
                    word);
    }
    if (commands[options->command].takes_more)
        return add_file(options->files, word, err);
    for (size_t i = 0; i < commands[options->command].file_count; i++) {
        if (!options->files[i]) {
            options->files[i] = word;
            return 0;
        }
    }
    return fail(err, -EINVAL, "unexpected '%s'; use: nmtbpf %s", word,
                commands[options->command].operands);
}

static int take_option(struct options *options, int code, const char *word, uint64_t *given,
                       struct error *err)
{
    const struct option_spec *spec = find_spec(code == '?' || code == ':' ? optopt : code);

    if (!spec && optopt)
        return fail(err, -EINVAL, "unknown option '-%c'", optopt);
    if (!spec)
        return fail(err, -EINVAL, "unknown or ambiguous option '%s'", word);
    if (code == '?')
        return fail(err, -EINVAL, "--%s takes no value", spec->name);
    if (code == ':' || (spec->argument && starts_with(optarg, "--")))
        return fail(err, -EINVAL, "--%s needs a %s", spec->name, spec->argument);
    /* Keeping the last alone would drop a config's limits, or a file, without a word. */
    if ((spec->set == set_text || spec->set == set_address || spec->letter == 'p') &&
        *given >> (spec - specs) & 1)
        return fail(err, -EINVAL, "--%s is given twice; it takes one %s", spec->name,
                    spec->argument);
    *given |= 1ULL << (spec - specs);
    /* That it does not apply is told later, and matters more than its value. */
    if (options->command != COMMAND_TRACK && !(spec->uses & 1 << options->command))
        return 0;
    return spec->set(spec, optarg, (char *)options + spec->offset, err);
}

static int check_operands(const struct options *options, struct error *err)
{
    const struct tracker_options *tracker = &options->tracker;
    size_t file_count = commands[options->command].file_count;
    bool has_files = file_count == 0 || options->files[file_count - 1] || options->reads_recording;
    int subjects = !!tracker->pid + !!tracker->cgroup + !!tracker->unit + !!tracker->command;

    if (options->command == COMMAND_TRACK && tracker->pid && tracker->command)
        return fail(err, -EINVAL, "give either -p PID or a command to launch, not both");
    if (options->command == COMMAND_TRACK && subjects > 1)
        return fail(err, -EINVAL, "give only one of -p, --cgroup, --unit and a command to launch");
    if (options->command != COMMAND_TRACK && tracker->pid_count > 1)
        return fail(err, -EINVAL, "%s looks at one process; give one pid",
                    commands[options->command].name);
    if (options->command == COMMAND_TRACK && !subjects)
        return fail(err, -EINVAL, "nothing to track: give -p PID, or a command after --");
    if (options->command == COMMAND_HEAP ? has_files == (tracker->pid != 0) : !has_files)
        return fail(err, -EINVAL, "use: nmtbpf %s", commands[options->command].operands);
    if (options->command == COMMAND_INSPECT && !tracker->pid)
        return fail(err, -EINVAL, "use: nmtbpf %s", commands[options->command].operands);
    if (options->command == COMMAND_CHECK && !options->config)
        return fail(err, -EINVAL, "check needs --config FILE, with the limits");
    return 0;
}

static int check_uses(const struct options *options, uint64_t given, struct error *err)
{
    bool launch = options->tracker.command;

    for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
        if (given >> i & 1 && !(specs[i].uses & (launch ? LAUNCH : 1 << options->command)))
            return fail(err, -EINVAL, "--%s does not apply to %s%s", specs[i].name,
                        launch ? "a launched command" : commands[options->command].name,
                        specs[i].uses == LAUNCH ? "; it needs a command to launch, after --" : "");
    }
    if (options_want_verdict(options) && options->command == COMMAND_TRACK && !options->config)
        return fail(err, -EINVAL, "--markdown and --junit need --config FILE, with the limits");
    if (options->baselines[0] && !options->config && options->command != COMMAND_LIMITS)
        return fail(err, -EINVAL,
                    "--baseline needs --config FILE, with the limits that refer to it");
    if (options->tracker.perf_map_path && options->tracker.no_perf_map)
        return fail(err, -EINVAL, "give either --perf-map or --no-perf-map, not both");
    if (options->tracker.perf_map_instructions && options->tracker.no_perf_map)
        return fail(err, -EINVAL, "give either --perf-map-instructions or --no-perf-map, not both");
    return 0;
}

static bool is_folder(const char *path)
{
    struct stat info;

    return path && strcmp(path, "-") != 0 && stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static int check_recording(const struct options *options, struct error *err)
{
    if (options->record.keep_bytes && !options->record.folder)
        return fail(err, -EINVAL, "--keep needs --record DIR, the folder that it limits");
    if (options->reads_recording && options->command == COMMAND_DIFF && options->at.kind)
        return fail(err, -EINVAL, "the moments of a recording go in --from and --to, not in --at");
    if (options->reads_recording)
        return 0;
    if (options->from.kind || options->to.kind)
        return fail(err, -EINVAL,
                    "--from and --to need a recording: nmtbpf diff DIR --from TIME --to TIME");
    if (options->at.kind > WHEN_PEAK)
        return fail(err, -EINVAL,
                    "--at takes end or peak, not '%s'; a time needs a recording: nmtbpf report DIR "
                    "--at TIME",
                    options->at.text);
    return 0;
}

/* What follows from several options. */
static void complete(struct options *options)
{
    struct tracker_options *tracker = &options->tracker;
    struct recorder_options *record = &options->record;

    options->summary.at_peak = options->at.kind == WHEN_PEAK;
    record->keep_bytes = record->keep_bytes ?: RECORDER_DEFAULT_KEEP;
    record->of_family = tracker->follow || tracker_is_set(tracker);
    record->keeps_to_cost = !tracker->save_every_ms;
    tracker->records = record->folder;
    if (!tracker->save_every_ms && (!tracker->command || record->folder))
        tracker->save_every_ms = DEFAULT_SAVE_EVERY_MS;
}

int options_choose_mode(const struct options *options, bool has_limits,
                        struct tracker_options *settings, struct error *err)
{
    if (!settings->collector)
        settings->collector = collector_by_default(settings->command || has_limits);
    if (settings->max_overhead_percent == 0)
        settings->max_overhead_percent = TRACKER_DEFAULT_MAX_OVERHEAD;
    else if (!collector_keeps_to_limit(settings->collector))
        return fail(err, -EINVAL, "--max-overhead needs --mode auto or --mode burst%s",
                    options->tracker.collector
                        ? ""
                        : "; with limits or a launched command, the default is exact");
    return 0;
}

static bool is_stdout(const char *path)
{
    return path &&
           (!strcmp(path, "-") || !strcmp(path, "/dev/stdout") || !strcmp(path, "/dev/fd/1"));
}

bool options_want_verdict(const struct options *options)
{
    return options->outputs[OUTPUT_MARKDOWN] || options->outputs[OUTPUT_JUNIT];
}

bool options_take_stdout(const struct options *options)
{
    for (size_t i = 0; i < OUTPUT_FORMATS; i++) {
        if (is_stdout(options->outputs[i]))
            return true;
    }
    return false;
}

static bool is_same_output(const char *a, const char *b)
{
    return a && b && strcmp(a, "/dev/null") != 0 &&
           (!strcmp(a, b) || (is_stdout(a) && is_stdout(b)));
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;

    return a && b && stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool is_among_files(const char *path, const char *const *files)
{
    while (*files && !is_same_file(path, *files))
        files++;
    return *files;
}

/* A failing run that replaced its own baseline would pass the next time. Only a report may be
 * rewritten in place, as JSON, which loses nothing. */
static bool replaces_input(const struct options *options, enum output_format format)
{
    const char *path = options->outputs[format];
    bool is_rewrite =
        format == OUTPUT_JSON && options->command != COMMAND_HEAP && !options->files[1];

    return !is_stdout(path) &&
           (is_same_file(path, options->config) || is_among_files(path, options->baselines) ||
            (!is_rewrite && is_among_files(path, options->files)));
}

/* The shell turns `--baseline old/?.json` into one baseline, and shards that would pass for new. */
static int check_baselines(const struct options *options, int argc, char **argv, struct error *err)
{
    for (int i = 1; options->command == COMMAND_CHECK && options->files[1] && i < argc; i++) {
        for (size_t old = 0; options->baselines[old]; old++) {
            for (size_t run = 0; argv[i - 1] == options->baselines[old] && options->files[run];
                 run++) {
                if (argv[i] == options->files[run])
                    return fail(err, -EINVAL,
                                "is '%s' part of the baseline? Give each of its shards a "
                                "--baseline, and put the run's own files first",
                                argv[i]);
            }
        }
    }
    return 0;
}

static int check_outputs(const struct options *options, struct error *err)
{
    if (options->tracker.command && options_take_stdout(options))
        return fail(err, -EINVAL, "stdout belongs to the launched command; name a file instead");
    for (size_t i = 0; i < OUTPUT_FORMATS; i++) {
        const char *path = options->outputs[i];
        bool clashes = is_same_output(path, options->ready_file);

        for (size_t other = 0; other < i; other++)
            clashes |= is_same_output(path, options->outputs[other]);
        if (clashes)
            return fail(err, -EINVAL, "two outputs go to '%s'; give each a file of its own", path);
        if (replaces_input(options, i))
            return fail(err, -EINVAL, "an output would replace the input '%s'; name another file",
                        path);
    }
    return 0;
}

int options_parse(int argc, char **argv, struct options *options, struct error *err)
{
    struct getopt_tables tables = {0};
    uint64_t given = 0;
    int rc = 0;

    *options = (struct options){
        .summary = {.scale = SCALE_KB, .top = SUMMARY_DEFAULT_SITES},
        .tracker = {.interval_ms = DEFAULT_INTERVAL_MS,
                    .depth = TRACKER_DEFAULT_DEPTH,
                    .max_blocks = TRACKER_DEFAULT_MAX_BLOCKS,
                    .max_processes = TRACKER_DEFAULT_MAX_PROCESSES},
    };
    build_tables(&tables);
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, tables.letters, tables.longs, NULL)) != -1;) {
        rc = code == 1 ? add_operand(options, optarg, err)
                       : take_option(options, code, argv[optind - 1], &given, err);
        if (rc || options->command >= COMMAND_HELP)
            return rc;
    }
    if (options->command == COMMAND_TRACK && optind < argc)
        options->tracker.command = argv + optind;
    for (; !options->tracker.command && optind < argc && !rc; optind++)
        rc = add_operand(options, argv[optind], err);
    options->reads_recording =
        (options->command == COMMAND_REPORT || options->command == COMMAND_DIFF) &&
        options->files[0] && !options->files[1] &&
        (options->from.kind || options->to.kind || is_folder(options->files[0]));
    if (rc || (rc = check_operands(options, err)) || (rc = check_uses(options, given, err)) ||
        (rc = check_recording(options, err)))
        return rc;
    complete(options);
    return check_baselines(options, argc, argv, err) ?: check_outputs(options, err);
}
