/* Names the code of an emulated program, whose files the emulator maps into its own memory. */
#pragma once

#include "adapter.h"

struct guest_names;

struct guest_names *guest_names_create(const struct target *target);
void guest_names_destroy(struct guest_names *names);

/* Adds "function+0x1f", or "guest_0x401f" where there is no symbol. The emulator keeps the guest's
 * address `pc` at `pc + base`, and translated it at `time_ns`. */
void guest_names_add(struct guest_names *names, uint64_t pc, uint64_t base, int64_t time_ns,
                     struct name *name);
