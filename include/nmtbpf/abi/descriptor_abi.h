/* What bpf/descriptors.bpf.c says of a descriptor that keeps memory outside Rss. */
#pragma once

#define DESCRIPTOR_NAME_BYTES 256

enum descriptor_kind {
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_HELD_FILE, /* in tmpfs, and in no folder */
};

/* The file's last name follows it, in `name_bytes` that end in a NUL. */
struct descriptor_record {
    __u64 inode, bytes;
    __u64 folder; /* the inode of the one that the file was in; 0 for a memfd */
    __u32 major, minor;
    __u32 fd;
    __u16 kind, name_bytes;
};
