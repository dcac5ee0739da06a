/* Claims the stacks that the C library has made for threads, live or not. */
#pragma once

#include "nmtbpf/owner/owner.h"

extern const struct memory_owner thread_stack_owner;
