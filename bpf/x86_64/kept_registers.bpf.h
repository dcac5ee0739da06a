/* The words of pt_regs that a call leaves as they were: r15 to r12, bp and bx. */
#pragma once

#define FIRST_KEPT_WORD 0
#define KEPT_WORDS 6
