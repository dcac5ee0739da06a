#include "system_calls.h"

/* By the time of the stop, the result has replaced the call's first argument. */
bool system_call_restart(pid_t tid)
{
    (void)tid;
    return false;
}
