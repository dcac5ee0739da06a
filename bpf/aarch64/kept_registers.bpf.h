/* The words of pt_regs that a call leaves as they were: x19 to x29. */
#pragma once

#define FIRST_KEPT_WORD 19
#define KEPT_WORDS 11
