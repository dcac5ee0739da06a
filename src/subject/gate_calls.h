/* The functions of a C library or a loader that get a gate. */
#pragma once

#include "nmtbpf/subject/modules.h"

/* Fills module->gates and module->gate_ops with those of `wanted`, a bit for each enum gate_op. */
void gate_calls_plan(struct module *module, const struct unwind_table *unwind, unsigned wanted);
