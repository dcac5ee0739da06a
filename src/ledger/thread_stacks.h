#pragma once

#include "nmtbpf/owner/owner.h"

extern const struct memory_owner thread_stack_owner;
