/* cmocka, and a seeded generator for property tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka's fail() would hide the one in nmtbpf/error.h; tests use fail_msg(). */
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#undef fail_msg
#pragma pop_macro("fail")
#define fail_msg(format, ...)                                                                      \
    do {                                                                                           \
        print_error(format "\n", ##__VA_ARGS__);                                                   \
        _fail(__FILE__, __LINE__);                                                                 \
        __builtin_unreachable();                                                                   \
    } while (0)

/* A number below `bound`. The same seed gives the same sequence everywhere. */
static inline uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*seed >> 24 ^ *seed << 40) % bound;
}
