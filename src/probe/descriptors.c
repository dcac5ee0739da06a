/* A BPF iterator that is tied to the process lists them. sock_diag would need each socket's network
 * namespace and walk the host's tables, and pidfd_getfd changes a socket's cgroup class. */
#include "nmtbpf/probe/descriptors.h"

#include "internal.h"

/* Four times the kernel's default for fs.nr_open. */
#define MAX_DESCRIPTORS (4 << 20)
#define MAX_PAUSES 16

int open_iterator(const struct bpf_program *program, pid_t pid)
{
    union bpf_iter_link_info one_process = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &one_process,
                .iter_info_len = sizeof(one_process));
    AUTO_CLOSE int link = bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, &options);

    return link < 0 ? link : bpf_iter_create(link);
}

/* The kernel gives EAGAIN after a million descriptors of other kinds. It has then given no part of
 * a record. */
static bool read_record(FILE *records, struct descriptor_record *record)
{
    for (int pauses = 0; !fread(record, sizeof(*record), 1, records); pauses++) {
        if (!ferror(records) || errno != EAGAIN || pauses == MAX_PAUSES)
            return false;
        clearerr(records);
    }
    return true;
}

int probes_for_each_descriptor(const struct probes *probes, pid_t pid, descriptor_visitor visit,
                               void *context)
{
    int fd = open_iterator(probes->bpf->progs.list_descriptors, pid);
    char buffer[32 << 10], name[DESCRIPTOR_NAME_BYTES];
    AUTO_FCLOSE FILE *records = fd < 0 ? NULL : fdopen(fd, "r");
    struct descriptor_record record;

    if (!records) {
        cleanup_close(&fd);
        return fd < 0 ? fd : -ENOMEM;
    }
    setvbuf(records, buffer, _IOFBF, sizeof(buffer));
    for (size_t count = 0; read_record(records, &record); count++) {
        if (count == MAX_DESCRIPTORS)
            return -E2BIG;
        if (record.name_bytes > sizeof(name) ||
            fread(name, 1, record.name_bytes, records) != record.name_bytes)
            return -EIO;
        visit(context, &record, record.name_bytes ? name : "");
    }
    return ferror(records) ? -EIO : 0;
}
