/* Work that the kernel takes long over, such as closing a link, done in the background. Most of
 * that time is waiting, so each chore has a thread. */
#include "internal.h"

#define STACK_BYTES (128 * 1024)
#define MAX_CHORES 512

struct chore {
    struct probes *probes;
    void (*work)(void *argument);
    void *argument;
};

static void *run_chore(void *context)
{
    AUTO_FREE struct chore *chore = context;
    struct probes *probes = chore->probes;

    chore->work(chore->argument);
    free(chore->argument);
    pthread_mutex_lock(&probes->lock);
    probes->chores--;
    pthread_cond_broadcast(&probes->chore_done);
    pthread_mutex_unlock(&probes->lock);
    return NULL;
}

static void wait_for_chores(struct probes *probes, size_t at_most, size_t then_add)
{
    pthread_mutex_lock(&probes->lock);
    while (probes->chores > at_most)
        pthread_cond_wait(&probes->chore_done, &probes->lock);
    probes->chores += then_add;
    pthread_mutex_unlock(&probes->lock);
}

void chore_start(struct probes *probes, void (*work)(void *argument), void *argument)
{
    struct chore *chore = mem_alloc(1, sizeof(*chore));
    pthread_attr_t attributes;
    pthread_t thread;

    *chore = (struct chore){probes, work, argument};
    wait_for_chores(probes, MAX_CHORES, 1);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, run_chore, chore))
        run_chore(chore);
    pthread_attr_destroy(&attributes);
}

bool probes_are_settled(struct probes *probes)
{
    pthread_mutex_lock(&probes->lock);

    bool settled = probes->chores == 0;

    pthread_mutex_unlock(&probes->lock);
    return settled;
}

void probes_wait_settled(struct probes *probes)
{
    wait_for_chores(probes, 0, 0);
}
