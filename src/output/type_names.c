#include "type_names.h"

#include "nmtbpf/base/vec.h"

#include <ctype.h>

/* Brackets of any kind; no real name comes near it. */
#define MOST_NESTING 64

/* Which template arguments are kept. */
struct cut {
    size_t depth;
    bool first_alone;
};

/* What the standard libraries spell out, and a program's source does not. */
static const struct {
    const char *spelt, *meant;
} spellings[] = {
    {"std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
     "std::string"},
    {"std::__1::basic_string<char, std::__1::char_traits<char>, std::__1::allocator<char> >",
     "std::string"},
    {"std::__cxx11::", "std::"},
    {"std::__1::", "std::"},
    {"(anonymous namespace)::", ""},
};

static const char *const default_arguments[] = {
    ", std::allocator<", ", std::char_traits<", ", std::default_delete<",
    ", std::equal_to<",  ", std::hash<",        ", std::less<",
};

static char *respell(const char *name)
{
    char *out = mem_alloc(strlen(name) + 1, 1), *end = out;

    while (*name) {
        size_t i = 0;

        while (i < ARRAY_SIZE(spellings) && !starts_with(name, spellings[i].spelt))
            i++;
        if (i < ARRAY_SIZE(spellings)) {
            end = stpcpy(end, spellings[i].meant);
            name += strlen(spellings[i].spelt);
        } else {
            *end++ = *name++;
        }
    }
    return out;
}

/* The comma or the closing bracket after the argument at `text`; NULL if there is none. */
static const char *argument_end(const char *text, bool of_last)
{
    for (size_t depth = 0; *text; text++) {
        if (!depth && (*text == '>' || *text == ')' || (*text == ',' && !of_last)))
            return text;
        depth += *text == '<' || *text == '(';
        depth -= *text == '>' || *text == ')';
    }
    return NULL;
}

static bool is_default_argument(const char *text)
{
    for (size_t i = 0; i < ARRAY_SIZE(default_arguments); i++) {
        if (starts_with(text, default_arguments[i]))
            return true;
    }
    return false;
}

/* False if the brackets do not pair, as in the name of an operator. */
static bool write_cut(FILE *out, const char *name, struct cut cut)
{
    char open[MOST_NESTING];
    size_t nesting = 0, depth = 0;

    while (name && *name) {
        bool starts_argument = *name == ',' && nesting && open[nesting - 1] == '<';

        if (starts_argument && is_default_argument(name)) {
            name = argument_end(name + 1, false);
            continue;
        }
        if ((starts_argument && cut.first_alone) || (*name == '<' && depth == cut.depth)) {
            fputs(starts_argument ? ", ..." : "<...>", out);
            name = argument_end(name + 1, true);
            name = name && !starts_argument ? name + 1 : name;
            continue;
        }
        if (*name == '<' || *name == '(') {
            if (nesting == MOST_NESTING)
                return false;
            depth += (open[nesting++] = *name) == '<';
        } else if (*name == '>' || *name == ')') {
            if (!nesting)
                return false;
            depth -= open[--nesting] == '<';
        }
        if (!starts_with(name, " >"))
            fputc(*name, out);
        name++;
    }
    return name && !nesting;
}

static char *cut_name(const char *name, struct cut cut)
{
    mem_text text = {0};
    FILE *out = mem_text_open(&text);
    bool is_paired = write_cut(out, name, cut);

    fclose(out);
    if (is_paired)
        return text.items;
    vec_free(&text);
    return mem_strdup(name);
}

char *type_name_shorten(const char *name, size_t most)
{
    static const struct cut cuts[] = {{SIZE_MAX, false}, {2, false}, {3, true}, {2, true},
                                      {1, false},        {1, true},  {0, true}};

    if (strlen(name) <= most)
        return mem_strdup(name);

    AUTO_FREE char *plain = respell(name);

    for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
        char *shorter = cut_name(plain, cuts[i]);

        if (strlen(shorter) <= most)
            return shorter;
        free(shorter);
    }
    return cut_name(plain, (struct cut){1, true});
}

/* Takes out each list of parameters, with the `const` after it. A lambda stands after one. */
static void drop_parameters(char *name)
{
    char *to = name;

    for (const char *from = name; *from;) {
        bool opens = *from == '(' && from > name && !strchr(" .:<", from[-1]) &&
                     !(to - name >= 8 && starts_with(to - 8, "operator"));
        const char *end = opens ? argument_end(from + 1, true) : NULL;

        if (end && *end == ')')
            from = end + (starts_with(end, ") const") ? strlen(") const") : 1);
        else
            *to++ = *from++;
    }
    *to = '\0';
}

/* What follows the first "::" or "." outside brackets; NULL if there is none. */
static const char *past_scope(const char *name)
{
    for (int depth = 0; *name; name++) {
        depth += (strchr("<({[", *name) != NULL) - (strchr(">)}]", *name) != NULL);
        if (!depth &&
            (starts_with(name, "::") || (*name == '.' && !isdigit((unsigned char)name[1]))))
            return name + strspn(name, ":.");
    }
    return NULL;
}

char *function_name_shorten(const char *name, size_t most)
{
    /* Python's <module> is no template. */
    if (strlen(name) <= most || (*name == '<' && !strstr(name, "::")))
        return mem_strdup(name);

    AUTO_FREE char *plain = respell(name);

    drop_parameters(plain);

    AUTO_FREE char *bare = cut_name(plain, (struct cut){0, true});
    const char *inner = bare;

    if (strlen(bare) <= most)
        return type_name_shorten(plain, most);
    for (const char *next; strlen(inner) + (inner > bare ? 2 : 0) > most &&
                           (next = past_scope(inner)) && *next && *next != '{' &&
                           !starts_with(next, "operator()");)
        inner = next;
    return mem_printf("%s%s", inner > bare ? ".." : "", inner);
}
