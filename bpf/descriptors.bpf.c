/* Lists a process's sockets and unlinked tmpfs files from the kernel's own structures. That opens
 * nothing and asks no file system, and a socket's network namespace does not matter. */
#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "nmtbpf/abi/descriptor_abi.h"

#define BLOCK_BYTES 512
#define MINOR_BITS 20

/* A stream counts what it has to send in the queue, and any other socket in sk_wmem_alloc, which
 * starts at 1. A packet on its way may be in both. */
static __always_inline __u64 socket_bytes(struct file *file)
{
    struct socket *socket = BPF_CORE_READ(file, private_data);
    struct sock *sock = BPF_CORE_READ(socket, sk);
    int received = BPF_CORE_READ(sock, sk_backlog.rmem_alloc.counter);
    int queued = BPF_CORE_READ(sock, sk_wmem_queued);
    int sent = BPF_CORE_READ(sock, sk_wmem_alloc.refs.counter) - 1;

    if (sent < queued)
        sent = queued;
    return (__u64)(received > 0 ? received : 0) + (sent > 0 ? sent : 0);
}

static __always_inline void put_held_file(struct seq_file *out, struct file *file,
                                          struct descriptor_record *record)
{
    struct dentry *entry = BPF_CORE_READ(file, f_path.dentry);
    struct dentry *parent = BPF_CORE_READ(entry, d_parent);
    char name[DESCRIPTOR_NAME_BYTES] = "";
    long length = bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(entry, d_name.name));

    if (length < 1 || length > DESCRIPTOR_NAME_BYTES)
        return;
    record->kind = DESCRIPTOR_HELD_FILE;
    record->bytes = BPF_CORE_READ(file, f_inode, i_blocks) * BLOCK_BYTES;
    record->folder = parent == entry ? 0 : BPF_CORE_READ(parent, d_inode, i_ino);
    record->name_bytes = length;
    bpf_seq_write(out, record, sizeof(*record));
    bpf_seq_write(out, name, length);
}

/* Runs only while nmtbpf reads from an iterator that is tied to one process. */
SEC("iter/task_file")
int list_descriptors(struct bpf_iter__task_file *context)
{
    struct file *file = context->file;

    if (!file)
        return 0;

    struct inode *inode = file->f_inode;
    struct super_block *system = inode->i_sb;
    struct descriptor_record record = {
        .inode = inode->i_ino,
        .major = system->s_dev >> MINOR_BITS,
        .minor = system->s_dev & ((1 << MINOR_BITS) - 1),
        .fd = context->fd,
    };

    if (system->s_magic == SOCKFS_MAGIC) {
        record.bytes = socket_bytes(file);
        bpf_seq_write(context->meta->seq, &record, sizeof(record));
    } else if (system->s_magic == TMPFS_MAGIC && !inode->i_nlink &&
               (inode->i_mode & S_IFMT) == S_IFREG) {
        put_held_file(context->meta->seq, file, &record);
    }
    return 0;
}
