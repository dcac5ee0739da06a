#include "nmtbpf/model/cgroup_charge.h"

struct cgroup_parts cgroup_parts(const struct cgroup_charge *cgroup)
{
    return (struct cgroup_parts){{
        {"process", "this process", cgroup->process_bytes},
        {"other_processes", "other processes", cgroup->other_processes_bytes},
        {"page_cache", "page cache", cgroup->page_cache_bytes},
        {"tmpfs", "tmpfs", cgroup->tmpfs_bytes},
        {"kernel", "kernel", cgroup->kernel_bytes},
        {"other", "other", cgroup->other_bytes},
    }};
}
