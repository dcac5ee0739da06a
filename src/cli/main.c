#include "commands.h"
#include "nmtbpf/output/live_view.h"
#include "nmtbpf/symbolize/downloads.h"

#include <fcntl.h>
#include <signal.h>

/* A closed stdin, stdout or stderr would hand its number to the next file that is opened, and a
 * summary would land in that. The stand-in closes on exec, so a command finds it as it was. */
static void hold_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
            return;
    }
}

static int run(const struct options *options)
{
    switch (options->command) {
    case COMMAND_TRACK:
        return cmd_track(options);
    case COMMAND_REPORT:
        return cmd_report(options);
    case COMMAND_DIFF:
        return cmd_diff(options);
    case COMMAND_CHECK:
        return cmd_check(options);
    case COMMAND_LIMITS:
        return cmd_limits(options);
    case COMMAND_HEAP:
        return cmd_heap(options);
    case COMMAND_INSPECT:
        return cmd_inspect(options);
    case COMMAND_DOCTOR:
        return cmd_doctor(options->tracker.pid);
    case COMMAND_TOP:
        return cmd_top(options);
    case COMMAND_HELP:
        options_print_help(stdout);
        break;
    case COMMAND_VERSION:
        puts("nmtbpf " NMTBPF_VERSION);
        break;
    }
    return EXIT_DONE;
}

int main(int argc, char **argv)
{
    struct options options;
    struct error err;

    if (argc == 2 && strcmp(argv[0], DOWNLOADER_NAME) == 0)
        return downloader_main(argv[1]);
    hold_standard_descriptors();
    if (argc == 1 && geteuid() == 0 && live_view_is_possible()) {
        static char *top[] = {"nmtbpf", "top", NULL};

        argc = ARRAY_SIZE(top) - 1;
        argv = top;
    }
    if (argc < 2) {
        options_print_help(stderr);
        return EXIT_USAGE;
    }
    if (options_parse(argc, argv, &options, &err)) {
        log_message("%s (see nmtbpf --help)", err.text);
        return EXIT_USAGE;
    }
    /* At a file size limit the write should fail, so that its temporary file is removed. The
     * tracker sees to that itself, and hands a launched command what nmtbpf was given. */
    if (options.command != COMMAND_TRACK)
        signal(SIGXFSZ, SIG_IGN);

    int status = run(&options);

    if (status == EXIT_DONE && (fflush(stdout) || ferror(stdout))) {
        log_message("cannot write to stdout: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return status;
}
