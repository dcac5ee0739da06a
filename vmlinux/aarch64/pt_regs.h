/* The registers of arm64. Up to pstate their order is part of the kernel's ABI, and the two fields
 * after it are in the same place in every kernel that nmtbpf runs on, so CO-RE is not needed. */
#pragma once

struct pt_regs {
    __u64 regs[31], sp, pc, pstate;
    __u64 orig_x0;
    __s32 syscallno;
};
