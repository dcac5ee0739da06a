/* Has PCRE2 compile a pattern for each line of input, and answers with the size of its code. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>

int main(void)
{
    char line[100];

    while (fgets(line, sizeof(line), stdin)) {
        size_t offset, size = 0;
        int error;
        pcre2_code *pattern =
            pcre2_compile((PCRE2_SPTR)line, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);

        if (pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE) == 0)
            pcre2_pattern_info(pattern, PCRE2_INFO_JITSIZE, &size);
        printf("%zu\n", size);
        fflush(stdout);
    }
    return 0;
}
