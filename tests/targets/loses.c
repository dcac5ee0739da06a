/* Does each of its arguments in turn, and exits. It keeps some blocks and loses others, in ways
 * that only the state of its threads tells apart. "wait" prints a line, and then reads one. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
#define LIST_NODES 100
#define MANY_NODES 4000000

struct node {
    struct node *next;
    char name[32];
};

static struct node *volatile kept_list;
static char *volatile kept_middle;
static volatile uintptr_t kept_inverted;
static __thread void *volatile kept_by_thread;
static sem_t is_holding;

static APART struct node *add_nodes(struct node *first, int count, const char *name)
{
    while (count--) {
        struct node *node = calloc(1, sizeof(*node));

        node->next = first;
        memcpy(node->name, name, strlen(name) + 1);
        first = node;
    }
    return first;
}

static APART void keep_globals(void)
{
    kept_list = add_nodes(kept_list, LIST_NODES, "hunter2 <b>\033[2J");
    kept_middle = kept_middle ?: &((char *)malloc(1 << 20))[500];
    kept_by_thread = kept_by_thread ?: malloc(300);
}

static APART void lose_list(int count)
{
    USE(add_nodes(NULL, count, "hunter2"));
}

/* Copies of the pointer fill the part of the stack that exit() uses next. */
static APART void lose_from_frame(void)
{
    void *copies[64], *block = malloc(77);

    for (int i = 0; i < 64; i++)
        copies[i] = block;
    USE(copies);
}

static APART void *lose_in_thread(void *unused)
{
    void *volatile block = malloc(555);

    USE(block);
    return unused;
}

static void *hold_in_thread(void *unused)
{
    for (void *block = malloc(900);; pause()) {
        sem_post(&is_holding);
        USE(block);
    }
    return unused;
}

/* The compiler cannot know that `leave` never returns, so the block stays in a register. */
static APART void leave_with_block(void (*volatile leave)(int))
{
    void *block = malloc(123);

    leave(0);
    USE(block);
}

static void leave_from_handler(void)
{
    leave_with_block(_exit);
}

static void lose_in_child(void)
{
    if (fork() == 0) {
        lose_list(LIST_NODES);
        exit(0);
    }
    wait(NULL);
}

static APART void act(const char *name)
{
    pthread_t thread;

    if (!strcmp(name, "keep"))
        keep_globals();
    else if (!strcmp(name, "lose-list"))
        lose_list(LIST_NODES);
    else if (!strcmp(name, "keep-many"))
        kept_list = add_nodes(kept_list, MANY_NODES, "");
    else if (!strcmp(name, "lose-many"))
        lose_list(MANY_NODES / 100);
    else if (!strcmp(name, "wait"))
        USE(write(STDOUT_FILENO, "\n", 1) + read(STDIN_FILENO, &(char){0}, 1));
    else if (!strcmp(name, "hide"))
        kept_inverted = ~(uintptr_t)malloc(200);
    else if (!strcmp(name, "lose-from-frame"))
        lose_from_frame();
    else if (!strcmp(name, "lose-in-thread") &&
             !pthread_create(&thread, NULL, lose_in_thread, NULL))
        pthread_join(thread, NULL);
    else if (!strcmp(name, "hold-in-thread") &&
             !pthread_create(&thread, NULL, hold_in_thread, NULL))
        sem_wait(&is_holding);
    else if (!strcmp(name, "lose-in-child"))
        lose_in_child();
    else if (!strcmp(name, "exit") || !strcmp(name, "_exit"))
        leave_with_block(*name == '_' ? _exit : exit);
    else if (!strcmp(name, "exit-from-handler"))
        atexit(leave_from_handler);
    else
        raise(SIGKILL);
}

int main(int argc, char **argv)
{
    sem_init(&is_holding, 0, 0);
    for (int i = 1; i < argc; i++)
        act(argv[i]);
    return 0;
}
