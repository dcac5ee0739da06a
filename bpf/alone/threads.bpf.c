/* For an inspection that has no probes. */
#include "../threads.bpf.h"

char program_license[] SEC("license") = "Dual BSD/GPL";
