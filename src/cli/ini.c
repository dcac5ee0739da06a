#include "ini.h"

#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <ctype.h>

#define QUOTES "\"'"

/* Turns what word processors, web pages and other systems put in a file into plain ASCII. */
static void normalise(char *text)
{
    static const struct {
        const char *from, *to;
    } swaps[] = {
        {"\r\n", "\n"},   {"\r", "\n"},    {"\t", " "},     {"\ufeff", ""},
        {"\u200b", ""},   {"\u00a0", " "}, {"\u202f", " "}, {"\u201c", "\""},
        {"\u201d", "\""}, {"\u2018", "'"}, {"\u2019", "'"},
    };
    char *out = text;

    while (*text) {
        size_t i = isprint((unsigned char)*text) && isascii(*text) ? ARRAY_SIZE(swaps) : 0;

        while (i < ARRAY_SIZE(swaps) && !starts_with(text, swaps[i].from))
            i++;
        if (i == ARRAY_SIZE(swaps)) {
            *out++ = *text++;
            continue;
        }
        text += strlen(swaps[i].from);
        if (*swaps[i].to)
            *out++ = *swaps[i].to;
    }
    *out = '\0';
}

int ini_open(struct ini *ini, char *text, size_t size, struct error *err)
{
    *ini = (struct ini){.rest = text};
    if (strlen(text) < size) {
        bool is_utf16 = strlen(text) < 4;

        for (ini->line = 1; (text = strchr(text, '\n')); text++)
            ini->line++;
        return fail(err, -EINVAL, "%s; save the file as UTF-8 text",
                    is_utf16 ? "this is UTF-16 or binary" : "a NUL byte");
    }
    normalise(text);
    return 0;
}

static char *trim(char *text, const char *unwanted)
{
    text += strspn(text, unwanted);
    for (size_t length = strlen(text); length && strchr(unwanted, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

char *ini_unquote(char *text)
{
    return trim(text, " " QUOTES);
}

/* "Worker #1" is a thread's name, not a comment. */
static bool starts_comment(const char *line, const char *at)
{
    bool follows_gap = at == line || at[-1] == ' ' || at[-1] == ']';

    return follows_gap &&
           (*at == ';' || (*at == '#' && (at == line || !isdigit((unsigned char)at[1]))));
}

static int cut_comment(char *line, struct error *err)
{
    char quote = '\0';

    for (char *at = line; *at; at++) {
        if (quote) {
            quote = *at == quote ? '\0' : quote;
        } else if (starts_comment(line, at) || strcmp(at, ";") == 0) {
            *at = '\0';
            break;
        } else if (*at == ';') {
            return fail(err, -EINVAL,
                        "a ';' starts a comment only after a space; separate items with commas, "
                        "and put a name that has a ';' in quotes");
        } else if (strchr(QUOTES, *at) && (at == line || strchr(" =:,[", at[-1]))) {
            quote = *at;
        }
    }
    return quote ? fail(err, -EINVAL, "a quote (%c) is not closed", quote) : 0;
}

static int split_line(char *line, struct ini_entry *entry, struct error *err)
{
    size_t length = strlen(line), separator = strcspn(line, "=:");

    *entry = (struct ini_entry){0};
    if (*line == '[' && line[length - 1] != ']')
        return fail(err, -EINVAL, "a section's header must end with ']', on a line of its own");
    if (*line == '[') {
        line[length - 1] = '\0';
        entry->section = trim(line + 1, " ");
        return 1;
    }
    if (separator == length || separator == 0)
        return fail(err, -EINVAL, "expected 'key = value' or '[section]', not '%.60s'", line);
    line[separator] = '\0';
    entry->key = ini_unquote(line);
    entry->value = trim(line + separator + 1, " ");
    return 1;
}

int ini_next(struct ini *ini, struct ini_entry *entry, struct error *err)
{
    for (char *line; (line = strsep(&ini->rest, "\n"));) {
        ini->line++;
        line = trim(line, " ");

        int rc = cut_comment(line, err);

        if (rc)
            return rc;
        line = trim(line, " ");
        if (!*line)
            continue;

        AUTO_FREE char *clean = text_clean(mem_strdup(line));

        if (strcmp(clean, line) != 0)
            return fail(err, -EINVAL, "a control character, or text that is not UTF-8, in '%.60s'",
                        clean);
        return split_line(line, entry, err);
    }
    return 0;
}

/* The bracket that closes the one at `open`; or `open` itself, as in "operator<". */
static char *closing_bracket(char *open)
{
    static const size_t longest_signature = 4096;
    char close = *open == '(' ? ')' : *open == '<' ? '>' : ']';
    int depth = 0;

    for (char *at = open; *at && at < open + longest_signature; at++) {
        depth += (*at == *open) - (*at == close);
        if (depth == 0)
            return at;
    }
    return open;
}

static bool follows_operator(const char *item, const char *at)
{
    size_t length = strlen("operator");

    while (at > item && at[-1] == '<')
        at--;
    return (size_t)(at - item) >= length && starts_with(at - length, "operator");
}

char *ini_next_item(char **list)
{
    char *item = *list, *at = item;

    if (!item)
        return NULL;
    for (; *at && *at != ','; at++) {
        if (*at == '(' || *at == '[' || (*at == '<' && !follows_operator(item, at)))
            at = closing_bracket(at);
    }
    *list = *at ? at + 1 : NULL;
    *at = '\0';
    return ini_unquote(item);
}
