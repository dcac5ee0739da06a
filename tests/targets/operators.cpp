// The C++ operators, and every way of leaving one early.
#include "puppet.h"

#include <csetjmp>
#include <new>
#include <ucontext.h>

extern "C" __attribute__((weak)) void mi_register_error(void (*call)(int, void *), void *);

namespace
{
volatile size_t huge = size_t{1} << 60;
std::jmp_buf escape;
ucontext_t main_fibre, other_fibre;
char other_stack[1 << 16];
void *held[300000];
long held_count;

// grow COUNT: block i has 1 + i * 37 % 5000 bytes, so that every size class is refilled often.
COMMAND(grow)
{
    for (long i = 0; i < number[0]; i++)
        held[held_count++] = keep(::operator new(1 + i * 37 % 5000));
    return 0;
}

COMMAND(shrink)
{
    while (held_count)
        ::operator delete(held[--held_count]);
    return 0;
}

// Makes 16 blocks of 2,048 bytes, and frees 8 of them, each in another way.
COMMAND(forms)
{
    const size_t size = 2048;
    const std::align_val_t align{256};

    for (int round = 0; round < 2; round++) {
        void *block[] = {
            keep(::operator new(size)),
            keep(::operator new[](size)),
            keep(::operator new(size, std::nothrow)),
            keep(::operator new[](size, std::nothrow)),
            keep(::operator new(size, align)),
            keep(::operator new[](size, align)),
            keep(::operator new(size, align, std::nothrow)),
            keep(::operator new[](size, align, std::nothrow)),
        };

        if (round == 0)
            continue;
        ::operator delete(block[0]);
        ::operator delete[](block[1]);
        ::operator delete(block[2], size);
        ::operator delete[](block[3], size);
        ::operator delete(block[4], align);
        ::operator delete[](block[5], align);
        ::operator delete(block[6], size, align);
        ::operator delete[](block[7], size, align);
    }
    return 0;
}

void throw_bad_alloc()
{
    throw std::bad_alloc();
}

// Answers with the number of failures that it caught.
COMMAND(catch_failures)
{
    long caught = 0;

    // An allocator that was built as C cannot throw by itself, and would abort.
    std::set_new_handler(number[0] ? throw_bad_alloc : nullptr);
    for (int i = 0; i < 10; i++) {
        try {
            keep(i % 2 ? ::operator new(huge) : ::operator new[](huge));
        } catch (const std::bad_alloc &) {
            caught++;
        }
    }
    std::set_new_handler(nullptr);
    return caught;
}

COMMAND(jump_out)
{
    std::set_new_handler([] { std::longjmp(escape, 1); });
    if (setjmp(escape) == 0)
        keep(::operator new(huge));
    std::set_new_handler(nullptr);
    return 1;
}

void run_other_fibre()
{
    keep(::operator new(333));
}

// In the middle of one `new`, another fibre runs and makes a block of 333 bytes.
COMMAND(switch_fibre)
{
    getcontext(&other_fibre);
    other_fibre.uc_stack.ss_sp = other_stack;
    other_fibre.uc_stack.ss_size = sizeof(other_stack);
    other_fibre.uc_link = &main_fibre;
    makecontext(&other_fibre, run_other_fibre, 0);
    std::set_new_handler([] {
        swapcontext(&main_fibre, &other_fibre);
        throw std::bad_alloc();
    });
    try {
        keep(::operator new(huge));
    } catch (const std::bad_alloc &) {
        std::set_new_handler(nullptr);
        return 1;
    }
    return 0;
}

void call_new_handler(int, void *)
{
    if (std::new_handler handler = std::get_new_handler())
        handler();
}
} // namespace

int main()
{
    static const command commands[] = {{"grow", grow},
                                       {"shrink", shrink},
                                       {"forms", forms},
                                       {"catch", catch_failures},
                                       {"jump_out", jump_out},
                                       {"switch_fibre", switch_fibre},
                                       {}};

    // Debian's mimalloc is built as C, never sees the new_handler, and would abort.
    if (mi_register_error)
        mi_register_error(call_new_handler, nullptr);
    return serve(commands);
}
