/* The releases of V8 that are understood, as node builds them: 64-bit, without pointer compression.
 * Each row is checked against that node's own --perf-basic-prof by the tests. */
#include "v8.h"

#define RELOCATE "_ZN2v88internal17InstructionStream8RelocateERNS0_21WritableJitAllocationEl"
#define OLD_BUILD_BASELINE "_ZN2v88internal8baseline16BaselineCompiler5BuildEPNS0_12LocalIsolateE"
#define BUILD_BASELINE "_ZN2v88internal8baseline16BaselineCompiler5BuildEv"
#define OLD_GET_REGEXP "_ZN2v88internal23RegExpMacroAssemblerX647GetCodeENS0_6HandleINS0_6StringEEE"
#define GET_REGEXP                                                                                 \
    "_ZN2v88internal23RegExpMacroAssemblerX647GetCodeENS0_12DirectHandleINS0_6StringEEENS_"        \
    "4base5FlagsINS0_10RegExpFlagEiiEE"

/* clang-format off */
static const struct v8_version versions[] = {
    {
        .major = 10, .minor = 2, .node = 18,
        .relocate = "_ZN2v88internal4Code8RelocateEl", .relocate_delta_argument = 2,
        .build_baseline = OLD_BUILD_BASELINE, .get_regexp_code = OLD_GET_REGEXP,
        .instructions = 128,
        .code_flags = 48, .code_size = 40, .code_deopt = 16, .code_positions = 24,
        .deopt_literals = 2, .deopt_shared = 6, .deopt_inlining = 7,
        .shared_name = 16, .shared_script = 32, .function_shared = 24,
        .scope_flags = 12, .scope_variables = 32,
        .regexp_kind = 3, .regexp_code = 40, .regexp_source = 24,
        .free_space_type = 247, .free_space_unit = 1,
        .baseline_tag = "Function", .optimized_tag = "LazyCompile",
    },
    {
        .major = 11, .minor = 3, .node = 20,
        .relocate = "_ZN2v88internal17InstructionStream8RelocateEl", .relocate_delta_argument = 2,
        .build_baseline = OLD_BUILD_BASELINE, .get_regexp_code = OLD_GET_REGEXP,
        .instructions = 16, .code_stream = 32,
        .code_flags = 48, .code_size = 56, .code_deopt = 16, .code_positions = 24,
        .deopt_literals = 2, .deopt_shared = 6, .deopt_inlining = 7,
        .shared_name = 16, .shared_script = 32, .function_shared = 24,
        .scope_flags = 12, .scope_variables = 32,
        .regexp_kind = 3, .regexp_code = 40, .regexp_source = 24,
        .free_space_type = 251, .free_space_unit = 1,
        .baseline_tag = "JS", .optimized_tag = "JS", .columns = true,
    },
    {
        .major = 12, .minor = 4, .node = 22,
        .relocate = RELOCATE, .relocate_delta_argument = 3,
        .build_baseline = OLD_BUILD_BASELINE, .get_regexp_code = OLD_GET_REGEXP,
        .instructions = 32, .code_stream = 32,
        .code_flags = 48, .code_size = 52, .code_deopt = 8, .code_positions = 16,
        .deopt_literals = 2, .deopt_shared = 6, .deopt_inlining = 7,
        .shared_name = 16, .shared_script = 32, .function_shared = 32,
        .scope_flags = 12, .scope_variables = 32, .module_scope = 3,
        .regexp_kind = 3, .regexp_code = 40, .regexp_source = 24, .regexp_holds_wrapper = true,
        .free_space_type = 260, .free_space_unit = 1,
        .baseline_tag = "JS", .optimized_tag = "JS", .columns = true,
    },
    {
        .major = 13, .minor = 6, .node = 24,
        .relocate = RELOCATE, .relocate_delta_argument = 3,
        .build_baseline = BUILD_BASELINE, .get_regexp_code = GET_REGEXP,
        .instructions = 32, .code_stream = 32,
        .code_flags = 52, .code_size = 56, .code_deopt = 8, .code_positions = 16,
        .deopt_literals = 3, .deopt_shared = 7, .deopt_inlining = 8, .shared_is_wrapped = true,
        .shared_name = 24, .shared_script = 40, .function_shared = 32,
        .scope_flags = 8, .scope_variables = 48, .scope_position = 32, .module_scope = 5,
        .regexp_kind = 3, .regexp_code = 56, .regexp_source = 16,
        .free_space_type = 268, .free_space_unit = 1,
        .baseline_tag = "JS", .optimized_tag = "JS", .regexp_tag = "RegExp.>",
        .columns = true, .specialized_flag = 1 << 5,
    },
    {
        .major = 14, .minor = 6, .node = 26,
        .relocate = RELOCATE, .relocate_delta_argument = 3,
        .build_baseline = BUILD_BASELINE, .get_regexp_code = GET_REGEXP,
        .instructions = 32, .code_stream = 32,
        .code_flags = 52, .code_size = 56, .code_deopt = 8, .code_positions = 16, .code_osr = 68,
        .deopt_literals = 3, .deopt_shared = 7, .deopt_inlining = 8, .shared_is_wrapped = true,
        .shared_name = 24, .shared_script = 40, .function_shared = 32,
        .scope_flags = 8, .scope_variables = 48, .scope_position = 32, .module_scope = 5,
        .regexp_kind = 4, .regexp_code = 56, .regexp_source = 16,
        .free_space_type = 273, .free_space_unit = V8_WORD, .positions_have_two_flags = true,
        .baseline_tag = "JS", .optimized_tag = "JS", .regexp_tag = "RegExp.<",
        .columns = true, .specialized_flag = 1 << 6,
    },
};
/* clang-format on */

const struct v8_version *v8_find_version(int major, int minor)
{
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        if (versions[i].major == major && versions[i].minor == minor)
            return &versions[i];
    return NULL;
}

void v8_list_versions(struct name *list)
{
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        name_printf(list, "%s%d", i ? ", " : "", versions[i].node);
}
