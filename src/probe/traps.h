/* Functions for nmtbpf to probe in itself. The kernel emulates the first instruction of one, and
 * single-steps that of the other. */
#pragma once

void trap_emulated(void);
void trap_stepped(void);
