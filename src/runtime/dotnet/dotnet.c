/* Which frames of .NET are not the application's. Its own perf map names them. */
#include "nmtbpf/runtime/runtime.h"

const struct runtime_ops dotnet_ops = {
    .name = "dotnet",
    .traits.names[MACHINE_MODULE] =
        NAMES("dotnet", "libclrjit", "libcoreclr", "libhostfxr", "libhostpolicy"),
    /* "void [Assembly] Class::Method()[Tier]". The type of a parameter has no space after its
     * assembly. */
    .traits.names[SCRIPT_MARK] = NAMES(")["),
    .traits.names[PLATFORM_MARK] = NAMES("] Interop", "] Microsoft.", "] System."),
};
