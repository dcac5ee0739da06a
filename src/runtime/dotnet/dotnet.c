/* Which frames of .NET are not the application's. Its own perf map names them. */
#include "nmtbpf/runtime/runtime.h"

const struct runtime_ops dotnet_ops = {
    .name = "dotnet",
    .traits.names[MACHINE_MODULE] = NAMES("libclrjit", "libcoreclr"),
    .traits.names[RUNTIME_MODULE] = NAMES("libSystem.Native"),
    /* "void [Assembly] Class::Method()". The type of a parameter has no space there. */
    .traits.names[PLATFORM_MARK] = NAMES("] Interop", "] Microsoft.", "] System."),
};
