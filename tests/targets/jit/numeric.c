/* A numeric benchmark with four hot functions, as a guest for an x86-64 translator. */
#include "../puppet.h"

#include <stdint.h>
#include <sys/mman.h>

#define HOT __attribute__((noipa))
#define ORDER 48
#define BODIES 96
#define SIEVED 120000

HOT double multiply_matrices(void)
{
    static double left[ORDER][ORDER], right[ORDER][ORDER];
    double sum = 0;

    for (int i = 0; i < ORDER; i++)
        left[i][i] = right[i][ORDER - 1 - i] = i;
    for (int row = 0; row < ORDER; row++)
        for (int column = 0; column < ORDER; column++)
            for (int i = 0; i < ORDER; i++)
                sum += left[row][i] * right[i][column];
    return sum;
}

HOT double attract_bodies(void)
{
    double energy = 0;

    for (int step = 1; step <= 8; step++)
        for (int i = 0; i < BODIES; i++)
            for (int j = 0; j < i; j++)
                energy += 1.0 / (step + (i - j) * (i - j));
    return energy;
}

HOT long sieve_primes(void)
{
    static unsigned char composite[SIEVED];
    long primes = 0;

    for (long n = 2; n < SIEVED; n++) {
        if (composite[n])
            continue;
        primes++;
        for (long multiple = n * n; multiple < SIEVED; multiple += n)
            composite[multiple] = 1;
    }
    return primes;
}

HOT long follow_collatz(void)
{
    long steps = 0;

    for (uint64_t start = 1; start < 4000; start++)
        for (uint64_t n = start; n != 1; steps++)
            n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

/* Answers with the same sum however it is run. */
COMMAND(compute)
{
    long sum = 0;

    for (long round = 0; round < number[0]; round++)
        sum = (long)(multiply_matrices() + attract_bodies()) + sieve_primes() + follow_collatz();
    return sum;
}

/* One runs on into the other, so a translator makes one block of the two. */
__asm__(".text\n"
        ".globl first_half, second_half\n"
        ".type first_half, @function\n"
        ".type second_half, @function\n"
        "first_half: lea 1(%rdi), %rax\n"
        "    add %rax, %rax\n"
        ".size first_half, . - first_half\n"
        "second_half: add $7, %rax\n"
        "    ret\n"
        ".size second_half, . - second_half\n");

long first_half(long value);

COMMAND(halves)
{
    return first_half(number[0]);
}

/* Makes and runs code of its own that returns number[1], in the page at number[0] or in a new one.
 */
COMMAND(generate)
{
    unsigned char *page = number[0] ? (unsigned char *)number[0]
                                    : mmap(NULL, 65536, PROT_READ | PROT_WRITE | PROT_EXEC,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const unsigned char code[] = {0xb8, number[1], 0, 0, 0, 0xc3}; /* mov $N, %eax; ret */

    memcpy(page, code, sizeof(code));
    REQUIRE(((int (*)(void))keep(page))() == number[1]);
    return (long)page;
}

COMMAND(discard)
{
    return munmap((void *)number[0], 65536);
}

COMMAND(leak)
{
    return keep(malloc(number[0])) != NULL;
}

int main(void)
{
    static const struct command commands[] = {
        {"compute", compute}, {"halves", halves}, {"generate", generate},
        {"discard", discard}, {"leak", leak},     {NULL, NULL},
    };

    return serve(commands);
}
