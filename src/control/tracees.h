/* Holding threads still. A thread under ptrace does not behave as it does alone: signals that it
 * ignores interrupt it, and no debugger or sanitizer can attach. So ptrace takes a thread at a
 * gate, and gives it back as soon as it can. If nmtbpf dies, the kernel gives back all of them.
 * For the main thread alone. */
#pragma once

#include "nmtbpf/probe/gates.h"

#define UNDER_OTHER_TRACER "it has a debugger or a tracer of its own"

/* Why a thread stays under ptrace while it runs. */
enum escort {
    ESCORT_NONE,
    ESCORT_CALL,    /* it is about to fork or exec, until it has */
    ESCORT_TO_EXEC, /* it is a shell, or shares its parent's memory: its forks and its exec matter
                     */
    ESCORT_ALWAYS,  /* its program has no gates */
};

/* In the first three the thread is held, until tracees_release. */
struct tracee_handlers {
    void *context;
    void (*on_exec)(void *context, pid_t pid, bool by_other_thread);
    void (*on_birth)(void *context, pid_t pid);
    void (*on_exiting)(void *context, pid_t pid, pid_t tid);
    /* The thread is stopped during the call. */
    void (*on_code_replaced)(void *context, pid_t pid, pid_t tid);
    /* A process that was to stay under ptrace does not, since that would disturb it. */
    void (*on_given_up)(void *context, pid_t pid, const char *why);
    /* Of a tracee, or of a child of nmtbpf. */
    void (*on_death)(void *context, pid_t pid, int wait_status);
};

struct tracees;

/* `follow` says that every child matters. */
struct tracees *tracees_create(struct probes *probes, bool follow, struct tracee_handlers handlers);
void tracees_destroy(struct tracees *tracees);

/* Takes a child of nmtbpf that has yet to exec. Returns 0 or -errno. */
int tracees_take_command(struct tracees *tracees, pid_t pid);

/* For a thread at a gate: holds it there, or goes with it through the call that it is about to
 * make. False if that cannot be done. */
bool tracees_hold(struct tracees *tracees, pid_t pid, const struct event *gate);
bool tracees_escort(struct tracees *tracees, pid_t pid, const struct event *gate);
/* For one that is of no interest. */
void tracees_wave_through(struct tracees *tracees, pid_t tid);
/* For a fork whose child has come under ptrace. */
void tracees_expect_child(struct tracees *tracees, const struct event *fork, bool is_tracked);

/* Says how a held thread is to go on. */
void tracees_set_escort(struct tracees *tracees, pid_t tid, enum escort escort);
void tracees_release(struct tracees *tracees, pid_t tid);
/* Gives back every thread, and waits a moment for those that have to be stopped for that. */
void tracees_give_up(struct tracees *tracees);

/* The next thread that has stopped or died; 0 if there is none. Whatever led to that is in the ring
 * by now, and should be handled before tracees_serve is given the thread. */
pid_t tracees_next(void);
void tracees_serve(struct tracees *tracees, pid_t tid);
/* Does what is due by the clock, and returns when more will be. */
int64_t tracees_tick(struct tracees *tracees, int64_t now_ns);
