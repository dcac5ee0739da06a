#include "kernel_roots.h"

#define DESCRIPTOR_WORK 4096

static void read_info(const struct target *target, const char *descriptor, bool is_epoll,
                      struct kernel_roots *roots)
{
    AUTO_FREE char *name = mem_printf("fdinfo/%s", descriptor);
    AUTO_FREE char *text = target_read_proc(target, name, NULL);

    if (text && !is_epoll)
        roots->has_hidden |= strstr(text, "PollList:\n  op=") != NULL;
    for (char *at = is_epoll ? text : NULL; at && (at = strstr(at, " data:"));)
        vec_push(&roots->words, strtoull(at + strlen(" data:"), &at, 16));
}

struct kernel_roots kernel_roots_read(const struct target *target, struct effort *effort)
{
    struct kernel_roots roots = {0};
    int fd = target_open_proc(target, "fd");
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder) {
        cleanup_close(&fd);
        return roots;
    }
    for (struct dirent *entry;
         effort_spend(effort, DESCRIPTOR_WORK) && (entry = readdir(folder));) {
        char link[32] = "";

        if (readlinkat(fd, entry->d_name, link, sizeof(link) - 1) < 0)
            continue;

        bool is_epoll = strcmp(link, "anon_inode:[eventpoll]") == 0;

        if (is_epoll || strcmp(link, "anon_inode:[io_uring]") == 0)
            read_info(target, entry->d_name, is_epoll, &roots);
    }
    closedir(folder);
    return roots;
}
