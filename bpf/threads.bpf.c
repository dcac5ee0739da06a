/* Among the probes too, since each load takes twice the kernel's BTF in memory. */
#include "threads.bpf.h"
