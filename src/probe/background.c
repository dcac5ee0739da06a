/* Work that the kernel takes long over, such as closing a link, done in the background. Most of
 * that time is waiting, so each job has a thread. */
#include "internal.h"

#define STACK_BYTES (128 * 1024)
#define MAX_TASKS 512

struct job {
    struct probes *probes;
    void (*work)(void *argument);
    void *argument;
    size_t tasks;
};

static void *run_job(void *context)
{
    AUTO_FREE struct job *job = context;
    struct probes *probes = job->probes;

    job->work(job->argument);
    free(job->argument);
    pthread_mutex_lock(&probes->lock);
    probes->background_tasks -= job->tasks;
    pthread_cond_broadcast(&probes->job_done);
    pthread_mutex_unlock(&probes->lock);
    return NULL;
}

static void wait_for_jobs(struct probes *probes, size_t at_most, size_t then_add)
{
    pthread_mutex_lock(&probes->lock);
    while (probes->background_tasks > at_most)
        pthread_cond_wait(&probes->job_done, &probes->lock);
    probes->background_tasks += then_add;
    pthread_mutex_unlock(&probes->lock);
}

void run_in_background(struct probes *probes, void (*work)(void *argument), void *argument,
                       size_t tasks)
{
    struct job *job = mem_alloc(1, sizeof(*job));
    pthread_attr_t attributes;
    pthread_t thread;

    *job = (struct job){probes, work, argument, tasks};
    wait_for_jobs(probes, MAX_TASKS, tasks);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, run_job, job))
        run_job(job);
    pthread_attr_destroy(&attributes);
}

bool probes_are_settled(struct probes *probes)
{
    pthread_mutex_lock(&probes->lock);

    bool settled = probes->background_tasks == 0;

    pthread_mutex_unlock(&probes->lock);
    return settled;
}

void probes_wait_settled(struct probes *probes)
{
    wait_for_jobs(probes, 0, 0);
}
