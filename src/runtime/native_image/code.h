#pragma once

#include "nmtbpf/runtime/compiled_code.h"

/* As runtime_ops.read_code. */
bool image_read_code(const struct elf_file *file, bool is_program, struct compiled_code *code);
