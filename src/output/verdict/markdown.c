/* All text from a target or a config stands in code, where nothing becomes a link, a mention, an
 * emoji or a tag. */
#include "nmtbpf/output/verdict.h"

#include "words.h"

/* GitHub takes 65,536 characters in a comment. Each list ends once it has this much, so that four
 * of them fit, with one more entry each. */
#define MOST_LIST_BYTES 8000

static void put_backticks(FILE *out, size_t count)
{
    while (count--)
        fputc('`', out);
}

/* Clean text has no line break, so only as many backticks as opened the span could end it. */
static void put_code(FILE *out, const char *text)
{
    size_t longest = 0;

    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        longest = MAX(longest, strspn(at, "`"));
    put_backticks(out, longest + 1);
    fprintf(out, longest || !*text ? " %s " : "%s", text);
    put_backticks(out, longest + 1);
}

/* A list that ends where it gets too long. */
struct list {
    FILE *out, *buffer;
    mem_text text;
    size_t left_out;
};

static void list_open(struct list *list, FILE *out)
{
    *list = (struct list){.out = out};
    list->buffer = mem_text_open(&list->text);
}

/* Where the next entry goes, or NULL. */
static FILE *list_next(struct list *list)
{
    fflush(list->buffer);
    list->left_out += list->text.count > MOST_LIST_BYTES;
    return list->left_out ? NULL : list->buffer;
}

static void list_close(struct list *list, const char *heading)
{
    fclose(list->buffer);
    if (list->text.count)
        fprintf(list->out, "%s%s", heading, list->text.items);
    if (list->left_out)
        fprintf(list->out, "\nAnd %zu more, which `--json` lists.\n", list->left_out);
    vec_free(&list->text);
}

static void put_tests(FILE *out, const struct check_cause *cause)
{
    fputs("\nShown by:\n\n", out);
    for (size_t i = 0; i < MIN(cause->test_count, MOST_TESTS_SHOWN); i++) {
        fputs("- ", out);
        put_code(out, test_phrase(cause, &cause->tests[i]).text);
        fputs(" in ", out);
        put_code(out, phrase("%s", cause->tests[i].command).text);
        fputc('\n', out);
    }
    if (cause->test_count > MOST_TESTS_SHOWN)
        fprintf(out, "- and %zu more\n", cause->test_count - MOST_TESTS_SHOWN);
}

static void put_stack(FILE *out, const struct check_cause *cause)
{
    struct stack_view view = cause_stack_view(cause);

    for (size_t i = view.first; i < view.end; i++) {
        fputs(i == view.first ? "\n- " : "- ", out);
        put_code(out, frame_phrase(cause->frames[i]).text);
        if (i == view.owner)
            fputs(cause->is_new_call ? " **(" NEW_CALL_WORDS ")**" : " **(this line)**", out);
        fputc('\n', out);
    }
}

static void put_item(FILE *out, const char *before, const struct check_item *item, bool is_alone)
{
    fputs(before, out);
    put_code(out, limit_phrase(item).text);
    if (is_alone)
        fprintf(out, ": %s.\n", figure_phrase(item).text);
}

static void put_cause(FILE *out, const struct check_result *check, size_t index)
{
    const struct check_cause *cause = &check->causes[index];
    struct item_groups limits = limits_of_cause(check, index);

    fputs("\n### ", out);
    put_code(out, cause->owner ? frame_phrase(cause->owner).text : phrase("%s", cause->key).text);
    fprintf(out, " %s\n", cause_phrase(cause).text);
    put_stack(out, cause);
    put_tests(out, cause);
    for (size_t i = 0; i < MIN(limits.count, MOST_TESTS_SHOWN); i++) {
        const struct item_group *group = &limits.items[i];

        put_item(out, "\nOver ", group->first, group->process_count == 1);
        if (group->process_count > 1)
            fprintf(out, " in %s.\n", counted(group->process_count, "test", "tests").text);
    }
    for (size_t i = 0; i < MIN(cause->other_count, MOST_TESTS_SHOWN); i++) {
        const struct check_culprit *other = &cause->others[i];

        fprintf(out, "%s- %s ", i ? "" : "\nOther lines, in the same tests:\n\n",
                change_text(cause->unit, other->baseline, other->amount).text);
        put_code(out, phrase("%s", other->where ?: other->category).text);
        fputc('\n', out);
    }
    vec_free(&limits);
}

static void put_failures(FILE *out, const struct check_result *check)
{
    struct list list;

    list_open(&list, out);
    for (size_t i = 0; i < check->cause_count; i++) {
        if (list_next(&list))
            put_cause(list.buffer, check, i);
    }
    /* A family has no cause, and nor has a report of an earlier release. */
    for (size_t i = 0; i < check->item_count; i++) {
        if (check->items[i].status != CHECK_FAIL ||
            (uint64_t)check->items[i].cause < check->cause_count || !list_next(&list))
            continue;
        fputc('\n', list.buffer);
        put_code(list.buffer, phrase("%s", check->items[i].program).text);
        put_item(list.buffer, " is over ", &check->items[i], true);
    }
    list_close(&list, "");
}

static void put_doubts(FILE *out, const struct check_result *check)
{
    struct item_groups reasons = reasons_of_doubt(check);
    struct list list;

    list_open(&list, out);
    vec_for_each (group, &reasons) {
        if (!list_next(&list))
            continue;
        fprintf(list.buffer, "- %s: ", counted(group->process_count, "process", "processes").text);
        put_code(list.buffer, phrase("%s", group->first->reason ?: "").text);
        for (int64_t i = 0; i < MIN(group->process_count, MOST_TESTS_SHOWN); i++) {
            fputs("\n  - ", list.buffer);
            put_code(list.buffer, phrase("%s", group->commands[i]).text);
        }
        fputc('\n', list.buffer);
    }
    list_close(&list, "\n### Not judged\n\n");
    vec_free(&reasons);
}

static void put_remarks(FILE *out, const struct check_result *check)
{
    struct list list;

    list_open(&list, out);
    for (size_t i = 0; i < check->warning_count; i++) {
        if (!list_next(&list))
            continue;
        fputs("- ", list.buffer);
        put_code(list.buffer, phrase("%s", check->warnings[i]).text);
        fputc('\n', list.buffer);
    }
    list_close(&list, "\n### Warnings\n\n");
    list_open(&list, out);
    for (size_t i = 0; i < check->suppression_count; i++) {
        const struct check_suppression *entry = &check->suppressions[i];

        if (entry->process_count <= 0 || !list_next(&list))
            continue;
        fputs("- ", list.buffer);
        put_code(list.buffer, phrase("%s = %s", entry->key, entry->pattern).text);
        fprintf(list.buffer, ": %s\n", hidden_phrase(entry).text);
    }
    list_close(&list, "\n### Suppressed\n\n");
}

int verdict_write_markdown(FILE *out, const void *report, struct error *err)
{
    const struct check_result *check = ((const struct report *)report)->check;

    (void)err;
    if (!check) {
        fputs("## Memory limits: not judged\n\n" NO_VERDICT_WORDS "\n", out);
        return 0;
    }
    fprintf(out, "## Memory limits: %s\n", status_phrase(check).text);
    if (*pairs_phrase(check).text)
        fprintf(out, "\nBaseline: %s.\n", pairs_phrase(check).text);
    put_failures(out, check);
    put_doubts(out, check);
    put_remarks(out, check);
    if (check->outside_malloc_bytes >= 0)
        fprintf(out, "\nOutside malloc, no process grew by more than %s.\n",
                size_text(check->outside_malloc_bytes).text);
    return 0;
}
