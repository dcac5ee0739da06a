/* A mangled name may refer to its own parts, so a short one can stand for terabytes of text, or
 * keep libiberty busy for years while it prints nothing. Both its output and its CPU time are
 * therefore limited, by jumping out of it. Its callback interface keeps its state on the stack. */
#include "nmtbpf/symbolize/demangle.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <libiberty/demangle.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <time.h>

#define TIME_LIMIT_NS (100 * 1000 * 1000)
#define TIME_LIMIT_SIGNAL SIGVTALRM
/* After this many, the rest of the file's names stay mangled. */
#define MAX_TIMEOUTS 3
#define ELLIPSIS "..."

enum escape {
    ESCAPE_NONE,
    ESCAPE_FULL,
    ESCAPE_TIMEOUT
};

struct attempt {
    struct demangler *demangler;
    sigjmp_buf escape;
};

static void append(const char *text, size_t size, void *context)
{
    struct attempt *attempt = context;
    struct demangler *demangler = attempt->demangler;
    size_t room = sizeof(demangler->text) - sizeof(ELLIPSIS) - demangler->length;

    memcpy(demangler->text + demangler->length, text, MIN(size, room));
    demangler->length += MIN(size, room);
    if (size > room)
        siglongjmp(attempt->escape, ESCAPE_FULL);
}

static void on_timeout(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    if (info->si_code == SI_TIMER)
        siglongjmp(((struct attempt *)info->si_value.sival_ptr)->escape, ESCAPE_TIMEOUT);
}

static bool run_demanglers(struct attempt *attempt, const char *symbol)
{
    /* Rust's older scheme is also valid C++, so Rust comes first. */
    attempt->demangler->length = 0;
    if (rust_demangle_callback(symbol, 0, append, attempt))
        return true;
    attempt->demangler->length = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP, append,
                                      attempt);
}

static bool run_timed(struct attempt *attempt, timer_t timer, const char *symbol)
{
    struct demangler *demangler = attempt->demangler;
    bool done = false;

    switch (sigsetjmp(attempt->escape, 0)) {
    case ESCAPE_NONE:
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = TIME_LIMIT_NS}, NULL);
        done = run_demanglers(attempt, symbol);
        break;
    case ESCAPE_FULL:
        memcpy(demangler->text + demangler->length, ELLIPSIS, strlen(ELLIPSIS));
        demangler->length += strlen(ELLIPSIS);
        done = true;
        break;
    default:
        demangler->timeouts++;
        return false;
    }
    /* Stopped here, while this frame can still be jumped to. */
    timer_settime(timer, 0, &(struct itimerspec){0}, NULL);
    demangler->text[demangler->length] = '\0';
    return done;
}

static bool try_demangling(struct demangler *demangler, const char *symbol)
{
    struct attempt attempt = {.demangler = demangler};
    struct sigaction action = {.sa_sigaction = on_timeout, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = TIME_LIMIT_SIGNAL,
                             .sigev_value.sival_ptr = &attempt,
                             ._sigev_un._tid = gettid()};
    sigset_t wanted, before;
    timer_t timer;

    if (sigaction(TIME_LIMIT_SIGNAL, &action, NULL) != 0 ||
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0)
        return false;
    sigemptyset(&wanted);
    sigaddset(&wanted, TIME_LIMIT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wanted, &before);

    bool done = run_timed(&attempt, timer, symbol);

    timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return done;
}

static void cut_clone_suffix(char *symbol)
{
    static const char *const suffixes[] = {"cold",     "constprop", "isra",       "llvm",
                                           "lto_priv", "part",      "localalias", "__uniq"};

    for (char *dot = symbol; (dot = strchr(dot + 1, '.'));) {
        size_t length = strcspn(dot + 1, ".");

        for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
            if (strlen(suffixes[i]) == length && starts_with(dot + 1, suffixes[i])) {
                *dot = '\0';
                return;
            }
        }
    }
}

const char *demangle(struct demangler *demangler, const char *symbol)
{
    char plain[MAX_NAME_BYTES];
    size_t length = strnlen(symbol, sizeof(plain) - 1);

    memcpy(plain, symbol, length);
    plain[length] = '\0';
    if (length)
        cut_clone_suffix(plain);

    bool mangled = starts_with(plain, "_Z") || starts_with(plain, "_R");

    if (!mangled || demangler->timeouts >= MAX_TIMEOUTS || !try_demangling(demangler, plain))
        memcpy(demangler->text, plain, length + 1);
    return text_clean(demangler->text);
}
