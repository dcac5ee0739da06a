/* The functions of an interpreter, put together from the pieces that BPF has copied. */
#pragma once

#include "nmtbpf/abi/jit_abi.h"
#include "nmtbpf/abi/script_abi.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/util.h"

/* Writes characters of 1, 2 or 4 bytes as UTF-8, cut to fit. False for any other width. */
bool script_text_encode(const uint8_t *units, size_t bytes, unsigned width, char *text,
                        size_t capacity);
