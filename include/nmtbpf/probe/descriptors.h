/* A process's sockets and unlinked tmpfs files, as the kernel has them. For any thread to call. */
#pragma once

#include "nmtbpf/probe/probes.h"

#include "nmtbpf/abi/descriptor_abi.h"

/* `name` is not cleaned, and is "" for a socket. */
typedef void (*descriptor_visitor)(void *context, const struct descriptor_record *record,
                                   const char *name);

/* One that was duplicated comes several times. Returns 0 or -errno. */
int probes_for_each_descriptor(const struct probes *probes, pid_t pid, descriptor_visitor visit,
                               void *context);
