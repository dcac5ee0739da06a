/* Names the code of an emulated program, whose files the emulator maps into its own memory. */
#pragma once

#include "adapter.h"

struct guest_names;

struct guest_names *guest_names_create(const struct target *target);
void guest_names_destroy(struct guest_names *names);

/* Call it before naming code that was translated at `time_ns`. */
void guest_names_refresh(struct guest_names *names, int64_t time_ns);

/* Adds "function+0x1f", or "guest_0x401f" where there is no symbol. The emulator keeps the guest's
 * address `pc` at `pc + base`. */
void guest_names_add(struct guest_names *names, uint64_t pc, uint64_t base, struct name *name);
/* Where the function ends that holds this address of the emulator's; 0 if there is no symbol. */
uint64_t guest_names_function_end(struct guest_names *names, uint64_t address);
/* Of the program that is first on the emulator's command line. */
bool guest_names_is_32_bit(struct guest_names *names);
