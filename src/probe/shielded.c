/* The kernel gives up writing to a target once the writer has a SIGKILL pending. If nmtbpf were
 * killed while it adds or removes a link, breakpoints would stay in the target for good. So those
 * calls are made by a process of their own, which shares nmtbpf's memory and descriptors but not
 * its fate. */
#include "internal.h"

#include <sched.h>
#include <stdalign.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define STACK_BYTES 16384

/* clone, by the name that ThreadSanitizer does not take for a fork. */
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...);

struct call {
    long number, arguments[3];
    long result;
};

/* It takes no lock: the thread that holds one may die. */
__attribute__((no_sanitize("address", "thread"))) static int make_call(void *argument)
{
    struct call *call = argument;

    call->result =
        syscall(call->number, call->arguments[0], call->arguments[1], call->arguments[2]);
    if (call->result < 0)
        call->result = -errno;
    return 0;
}

/* Out of reach of a signal to the whole job, too. */
__attribute__((no_sanitize("address", "thread"))) static int leave_group_and_call(void *argument)
{
    syscall(SYS_setpgid, 0, 0);
    return make_call(argument);
}

int shielded_call(long number, long first, long second, long third)
{
    struct call call = {number, {first, second, third}, -EINTR};
    alignas(16) char stack[STACK_BYTES];
    pid_t pid = __clone(leave_group_and_call, stack + sizeof(stack),
                        CLONE_VM | CLONE_FILES | CLONE_VFORK, &call);

    if (pid < 0)
        make_call(&call);
    else
        waitpid(pid, NULL, __WCLONE);
    return (int)call.result;
}
