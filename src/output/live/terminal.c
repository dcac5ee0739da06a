#include "terminal.h"

#include "../environment.h"
#include "curses_wide.h"
#include "nmtbpf/base/util.h"
#include "nmtbpf/output/live_view.h"

#include <fcntl.h>
#include <locale.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <term.h>
#include <termios.h>

#define ESCAPE_DELAY_MS 25
/* terminfo has no name for it. */
#define MOUSE_OFF "\033[?1006;1000l"

static const int followed_signals[] = {SIGWINCH, SIGTSTP, SIGCONT};
/* Those that end the process and that the tracker leaves alone. */
static const int fatal_signals[] = {SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,  SIGABRT, SIGTRAP,
                                    SIGSYS,  SIGPIPE, SIGALRM, SIGUSR2, SIGXCPU, SIGXFSZ};

struct terminal {
    SCREEN *screen;
    int wake_fd;
    struct termios shell_mode;
    char farewell[256]; /* what endwin would send, for a signal handler that cannot call it */
    size_t farewell_length;
    int stderr_fd, held_fd; /* -1 unless stderr is held back */
    atomic_bool on_screen, stop_asked, was_continued;
    struct sigaction before[NSIG];
    sigset_t caught;
};

/* The one global of the view: a signal handler has no other way to find its state. */
static struct terminal *_Atomic open_terminal;

static bool in_foreground(void)
{
    pid_t group = tcgetpgrp(STDIN_FILENO);

    /* Without a controlling terminal there is no job control, and so no background. */
    return group < 0 || group == getpgrp();
}

bool live_view_is_possible(void)
{
    int status;

    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !in_foreground() ||
        setupterm(NULL, STDOUT_FILENO, &status) != OK)
        return false;
    bool can_position = cursor_address != NULL;

    del_curterm(cur_term);
    return can_position;
}

static void hold_stderr(struct terminal *terminal)
{
    terminal->stderr_fd = terminal->held_fd = -1;
    if (!isatty(STDERR_FILENO) || (terminal->held_fd = memfd_create("stderr", MFD_CLOEXEC)) < 0)
        return;
    terminal->stderr_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (terminal->stderr_fd >= 0)
        dup2(terminal->held_fd, STDERR_FILENO);
}

/* Safe in a signal handler. */
static void release_stderr(const struct terminal *terminal)
{
    char held[1024];
    ssize_t length;

    if (terminal->stderr_fd < 0)
        return;
    dup2(terminal->stderr_fd, STDERR_FILENO);
    for (off_t at = 0; (length = pread(terminal->held_fd, held, sizeof(held), at)) > 0;
         at += length) {
        if (write(STDERR_FILENO, held, (size_t)length) < 0)
            return;
    }
}

/* When the process ends abruptly. Safe in a signal handler. */
static void abandon_terminal(void)
{
    struct terminal *terminal = atomic_exchange(&open_terminal, NULL);

    if (terminal && terminal->on_screen &&
        write(STDOUT_FILENO, terminal->farewell, terminal->farewell_length) >= 0) {
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal->shell_mode);
        /* The thread that draws runs on until the process has ended. */
        close(STDOUT_FILENO);
    }
    if (terminal)
        release_stderr(terminal);
}

static void on_fatal_signal(int number)
{
    abandon_terminal();
    signal(number, SIG_DFL);
    raise(number);
}

static void on_followed_signal(int number)
{
    struct terminal *terminal = open_terminal;
    int saved = errno;

    if (!terminal)
        return;
    if (number == SIGTSTP)
        terminal->stop_asked = true;
    if (number == SIGCONT)
        terminal->was_continued = true;
    eventfd_write(terminal->wake_fd, 1);
    errno = saved;
}

sigset_t terminal_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_SIZE(followed_signals); i++)
        sigaddset(&signals, followed_signals[i]);
    return signals;
}

/* A signal that is ignored, or that has a handler already, stays as it is. */
static void catch_signal(struct terminal *terminal, int number, void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_ONSTACK};

    sigaction(number, NULL, &terminal->before[number]);
    if (terminal->before[number].sa_handler == SIG_DFL && sigaction(number, &action, NULL) == 0)
        sigaddset(&terminal->caught, number);
}

/* Before curses starts, which would otherwise put in handlers that are not safe among threads. */
static void catch_signals(struct terminal *terminal)
{
    sigset_t followed = terminal_signals();

    open_terminal = terminal;
    at_quick_exit(abandon_terminal);
    pthread_sigmask(SIG_BLOCK, &followed, NULL);
    sigemptyset(&terminal->caught);
    for (size_t i = 0; i < ARRAY_SIZE(followed_signals); i++)
        catch_signal(terminal, followed_signals[i], on_followed_signal);
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        catch_signal(terminal, fatal_signals[i], on_fatal_signal);
}

static void compose_farewell(struct terminal *terminal)
{
    const char *const parts[] = {has_mouse() ? MOUSE_OFF : NULL, exit_attribute_mode, cursor_normal,
                                 keypad_local, exit_ca_mode ? exit_ca_mode : clear_screen};

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        for (const char *at = parts[i]; at && *at; at++) {
            /* "$<2>" asks for a delay, and is not for the terminal to see. */
            if (starts_with(at, "$<") && strchr(at, '>'))
                at = strchr(at, '>');
            else if (terminal->farewell_length < sizeof(terminal->farewell))
                terminal->farewell[terminal->farewell_length++] = *at;
        }
    }
}

int terminal_open(int wake_fd, struct terminal **out, struct error *err)
{
    struct termios mode;

    if (tcgetattr(STDIN_FILENO, &mode) < 0)
        return fail_errno(err, "the live view needs a terminal; try --batch");
    struct terminal *terminal = mem_alloc(1, sizeof(*terminal));

    terminal->wake_fd = wake_fd;
    terminal->shell_mode = mode;
    setlocale(LC_CTYPE, environment_utf8_locale() ?: "C");
    hold_stderr(terminal);
    catch_signals(terminal);
    terminal->screen = newterm(NULL, stdout, stdin);
    if (!terminal->screen) {
        terminal_close(terminal);
        return fail(err, -ENOTTY, "this type of terminal is not known; set TERM, or try --batch");
    }
    /* All of them: curses waits for more input after an event that it is told to pass over. */
    mousemask(ALL_MOUSE_EVENTS | REPORT_MOUSE_POSITION, NULL);
    mouseinterval(0);
    compose_farewell(terminal);
    terminal->on_screen = true;
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    typeahead(-1);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    *out = terminal;
    return 0;
}

static void leave_screen(struct terminal *terminal)
{
    if (terminal->on_screen)
        endwin();
    terminal->on_screen = false;
}

void terminal_close(struct terminal *terminal)
{
    leave_screen(terminal);
    if (terminal->screen)
        delscreen(terminal->screen);
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&terminal->caught, number) == 1)
            sigaction(number, &terminal->before[number], NULL);
    }
    /* A crash in another thread may be using it. */
    if (!atomic_exchange(&open_terminal, NULL))
        return;
    release_stderr(terminal);
    cleanup_close(&terminal->stderr_fd);
    cleanup_close(&terminal->held_fd);
    free(terminal);
}

bool terminal_serve(struct terminal *terminal, const struct live_view_callbacks *callbacks)
{
    struct winsize size;

    if (atomic_exchange(&terminal->stop_asked, false)) {
        /* Under sudo the shell may have taken the terminal back already. Restoring it would then
         * stop nmtbpf half way. */
        sigset_t output, before;

        sigemptyset(&output);
        sigaddset(&output, SIGTTOU);
        pthread_sigmask(SIG_BLOCK, &output, &before);
        leave_screen(terminal);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        callbacks->suspend(callbacks->context);
    }
    if (!in_foreground())
        return false;
    /* While nmtbpf was stopped, the shell had its way with the modes and the screen. */
    if (atomic_exchange(&terminal->was_continued, false) || !terminal->on_screen) {
        terminal->on_screen = true;
        reset_prog_mode();
        keypad(stdscr, TRUE);
        clearok(curscr, TRUE);
    }
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col &&
        is_term_resized(size.ws_row, size.ws_col)) {
        resize_term(size.ws_row, size.ws_col);
        clearok(curscr, TRUE);
    }
    return true;
}
