/* records: keeps C structures that look like C++'s containers, says "ready" and waits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT 5000

/* Its text is laid out like a std::string. */
struct account {
    struct account *next;
    char *text;
    size_t length, capacity;
    long *totals;
};

struct ledger {
    long year;
    struct account *accounts;
};

struct ledger *books;

__attribute__((noinline)) static void keep_scraps(void)
{
    static char *volatile scraps[COUNT];

    for (int i = 0; i < COUNT; i++)
        scraps[i] = calloc(1, 1000);
    (void)scraps[0];
}

int main(void)
{
    books = calloc(1, sizeof(*books));
    for (int i = 0; i < COUNT; i++) {
        struct account *account = malloc(sizeof(*account));

        *account =
            (struct account){books->accounts, malloc(200), 199, 199, calloc(50, sizeof(long))};
        memset(account->text, 'a', 200);
        books->accounts = account;
    }
    keep_scraps();
    puts("ready");
    fflush(stdout);
    return getchar() == EOF;
}
