/* Globs against function names, as people write them: usually without the parameters. */
#include "nmtbpf/symbolize/symbolize.h"

#include "nmtbpf/symbolize/demangle.h"

#include <fnmatch.h>

/* Cuts the last parameter list, and the qualifiers that follow it. */
static void cut_parameters(char *name)
{
    char *close = strrchr(name, ')');
    int depth = 0;

    if (!close || strpbrk(close, ":>}"))
        return;
    for (char *at = close; at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth == 0) {
            *at = '\0';
            return;
        }
    }
}

static bool ends_in_operator(const char *name, const char *end)
{
    while (end > name && strchr("<>-=", end[-1]))
        end--;
    return end - name >= 8 && starts_with(end - 8, "operator");
}

/* Removes template arguments, ABI tags and anonymous namespaces. */
static bool cut_decorations(char *name)
{
    static const char anonymous[] = "(anonymous namespace)::";
    const char *in = name;
    char *out = name;

    for (int depth = 0; *in; in++) {
        if (depth) {
            depth += (*in == '<') - (*in == '>' && in[-1] != '-');
        } else if (*in == '<' && out > name && !ends_in_operator(name, out)) {
            depth = 1;
            if (out - name > 2 && starts_with(out - 2, "::")) /* Rust's "parse::<u8>" */
                out -= 2;
        } else if (*in == '(' && starts_with(in, anonymous)) {
            in += strlen(anonymous) - 1;
        } else if (*in == '[' && starts_with(in, "[abi:") && strchr(in, ']')) {
            in = strchr(in, ']');
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return out != in;
}

static bool fits(const char *pattern, const char *name)
{
    /* "operator new[]" is meant as it stands, though a glob would read a set in it. */
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

bool function_matches(const char *pattern, const char *name)
{
    char bare[MAX_NAME_BYTES];

    if (!name)
        return false;
    if (!strpbrk(name, "(<["))
        return fits(pattern, name);
    snprintf(bare, sizeof(bare), "%s", name);
    /* "*Parser*" should not catch every function that takes a Parser. */
    if (strchr(pattern, '(') && fits(pattern, name))
        return true;
    cut_parameters(bare);
    return fits(pattern, bare) || (cut_decorations(bare) && fits(pattern, bare));
}
