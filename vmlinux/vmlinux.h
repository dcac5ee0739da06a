/* The kernel types that the BPF programs use, and only those. CO-RE finds each field by name when
 * the programs load, so order and omissions do not matter, and the build needs no kernel BTF. */
#pragma once

typedef signed char __s8;
typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16;
typedef int __s32;
typedef unsigned int __u32;
typedef long long __s64;
typedef unsigned long long __u64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;
typedef _Bool bool;

#define true 1
#define false 0

enum bpf_map_type {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_LPM_TRIE = 11,
    BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_MAP_TYPE_TASK_STORAGE = 29,
};

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_NO_PREALLOC (1U << 0)
#define BPF_F_MMAPABLE (1U << 10)
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_NO_WAKEUP 1
#define BPF_RB_FORCE_WAKEUP 2
#define BPF_RB_AVAIL_DATA 0

#define ENOENT 2
#define E2BIG 7
#define ENOMEM 12
#define EEXIST 17

#define VM_EXEC 0x4
#define SIGNAL_GROUP_EXIT 0x4
#define TMPFS_MAGIC 0x01021994
#define SOCKFS_MAGIC 0x534f434b
#define S_IFMT 0170000
#define S_IFREG 0100000

#include "pt_regs.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct super_block {
    unsigned long s_magic;
    __u32 s_dev;
};

struct inode {
    struct super_block *i_sb;
    unsigned short i_mode;
    unsigned int i_nlink;
    unsigned long i_ino;
    __u64 i_blocks;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
};

struct path {
    struct dentry *dentry;
};

struct file {
    struct inode *f_inode;
    struct path f_path;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct vm_area_struct {
    unsigned long vm_start, vm_pgoff, vm_flags;
    struct file *vm_file;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    struct return_instance *return_instances;
};

struct mm_struct {
    unsigned long brk, exec_vm;
    struct uprobes_state uprobes_state;
};

typedef struct {
    int counter;
} atomic_t;

typedef struct refcount_struct {
    atomic_t refs;
} refcount_t;

struct sock {
    struct {
        atomic_t rmem_alloc;
    } sk_backlog;
    int sk_wmem_queued;
    refcount_t sk_wmem_alloc;
};

struct socket {
    struct sock *sk;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task_file {
    struct bpf_iter_meta *meta;
    __u32 fd;
    struct file *file;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

struct sigpending {
    sigset_t signal;
};

struct signal_struct {
    atomic_t live;
    int group_exit_code;
    struct task_struct *group_exec_task;
    unsigned int flags;
    unsigned long maxrss;
    struct mm_struct *oom_mm;
};

#include "thread_struct.h"

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct task_struct {
    unsigned int __state;
    struct sched_entity se;
    struct thread_struct thread;
    int pid, tgid;
    int exit_code;
    unsigned long nivcsw;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    char comm[16];
    struct files_struct *files;
    struct signal_struct *signal;
    struct sigpending pending;
    unsigned int ptrace;
    struct task_struct *parent;
    struct uprobe_task *utask;
};

#pragma clang attribute pop
