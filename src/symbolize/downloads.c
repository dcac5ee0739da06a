/* Many runs name nothing until their last report, so every file is asked for when it is first seen.
 */
#include "nmtbpf/symbolize/downloads.h"

#include "download.h"
#include "downloader.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define WORKERS 4
/* The other workers stay free for files whose names are wanted. */
#define MOST_AHEAD_OF_NEED 2
#define LAST_WAIT_SECONDS 2

struct download {
    struct downloads *owner;
    struct symbolizer *symbolizer;
    bool begun;
    _Atomic bool wanted;
    _Atomic int status;
};

struct downloads {
    pthread_t workers[WORKERS];
    size_t worker_count;
    int stop_fd;

    pthread_mutex_t lock; /* of what follows, and of changes to a download */
    pthread_cond_t changed;
    VEC(struct download *) all;
    size_t running;
    bool stopping;
};

static struct download *next_download(const struct downloads *downloads)
{
    struct download *first = NULL;

    vec_for_each (download, &downloads->all) {
        if (!(*download)->begun && (*download)->wanted)
            return *download;
        if (!(*download)->begun && !first)
            first = *download;
    }
    return downloads->running < MOST_AHEAD_OF_NEED ? first : NULL;
}

static int fetch(struct download *download)
{
    int stop_fd = download->owner->stop_fd;
    struct elf_file *separate = NULL, *shared = NULL;
    int rc =
        downloader_fetch(symbolizer_missing_build_id(download->symbolizer), stop_fd, &separate);

    if (rc)
        return rc;

    AUTO_FREE char *shared_id = debug_files_shared_build_id(separate);

    /* Without it there are still functions and lines. */
    if (shared_id)
        downloader_fetch(shared_id, stop_fd, &shared);
    symbolizer_receive(download->symbolizer, debug_files_keep(separate, shared), download->wanted);
    return 0;
}

static void *work(void *argument)
{
    struct downloads *downloads = argument;

    pthread_setname_np(pthread_self(), "download");
    pthread_mutex_lock(&downloads->lock);
    while (!downloads->stopping) {
        struct download *download = next_download(downloads);

        if (!download) {
            pthread_cond_wait(&downloads->changed, &downloads->lock);
            continue;
        }
        download->begun = true;
        downloads->running++;
        pthread_mutex_unlock(&downloads->lock);

        int status = fetch(download);

        pthread_mutex_lock(&downloads->lock);
        download->status = status == -EINPROGRESS ? -EIO : status;
        downloads->running--;
        pthread_cond_broadcast(&downloads->changed);
    }
    pthread_mutex_unlock(&downloads->lock);
    return NULL;
}

struct downloads *downloads_create(void)
{
    const char *servers = getenv("DEBUGINFOD_URLS");

    if (!servers || !servers[strspn(servers, " ")])
        return NULL;

    struct downloads *downloads = mem_alloc(1, sizeof(*downloads));

    *downloads = (struct downloads){.stop_fd = eventfd(0, EFD_CLOEXEC),
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER};
    while (downloads->stop_fd >= 0 && downloads->worker_count < WORKERS &&
           pthread_create(&downloads->workers[downloads->worker_count], NULL, work, downloads) == 0)
        downloads->worker_count++;
    return downloads;
}

void downloads_destroy(struct downloads *downloads)
{
    if (!downloads)
        return;
    pthread_mutex_lock(&downloads->lock);
    downloads->stopping = true;
    pthread_cond_broadcast(&downloads->changed);
    pthread_mutex_unlock(&downloads->lock);
    eventfd_write(downloads->stop_fd, 1);
    for (size_t i = 0; i < downloads->worker_count; i++)
        pthread_join(downloads->workers[i], NULL);
    vec_for_each (download, &downloads->all)
        free(*download);
    vec_free(&downloads->all);
    cleanup_close(&downloads->stop_fd);
    free(downloads);
}

void downloads_add(struct downloads *downloads, struct symbolizer *symbolizer)
{
    if (!downloads || !symbolizer_missing_build_id(symbolizer))
        return;

    struct download *download = mem_alloc(1, sizeof(*download));

    *download = (struct download){downloads, symbolizer, .status = -EINPROGRESS};
    symbolizer_expect(symbolizer, download);
    pthread_mutex_lock(&downloads->lock);
    vec_push(&downloads->all, download);
    pthread_cond_broadcast(&downloads->changed);
    pthread_mutex_unlock(&downloads->lock);
}

static bool is_any_awaited(const struct downloads *downloads)
{
    vec_for_each (download, &downloads->all) {
        if ((*download)->wanted && (*download)->status == -EINPROGRESS)
            return true;
    }
    return false;
}

void downloads_await(struct downloads *downloads)
{
    struct timespec until;

    if (!downloads)
        return;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += LAST_WAIT_SECONDS;
    pthread_mutex_lock(&downloads->lock);
    while (is_any_awaited(downloads) &&
           pthread_cond_clockwait(&downloads->changed, &downloads->lock, CLOCK_MONOTONIC, &until) ==
               0)
        continue;
    pthread_mutex_unlock(&downloads->lock);
}

void download_hurry(struct download *download)
{
    if (download->wanted)
        return;
    pthread_mutex_lock(&download->owner->lock);
    download->wanted = true;
    pthread_cond_broadcast(&download->owner->changed);
    pthread_mutex_unlock(&download->owner->lock);
}

int download_status(const struct download *download)
{
    return download->status;
}
