#include "nmtbpf/output/verdict.h"

#include "words.h"

/* Text is clean already, but XML also forbids these two. */
static bool starts_with_noncharacter(const char *text)
{
    return starts_with(text, "\xef\xbf\xbe") || starts_with(text, "\xef\xbf\xbf");
}

static void put_text(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text)) {
            fprintf(out, "&#%d;", *text);
        } else if (starts_with_noncharacter(text)) {
            fputc('?', out);
            text += 2;
        } else {
            fputc(*text, out);
        }
    }
}

static void put_attribute(FILE *out, const char *name, const char *value)
{
    fprintf(out, " %s=\"", name);
    put_text(out, value);
    fputc('"', out);
}

/* The limits of one process. */
struct test_case {
    const struct check_item *first, *end, *worst;
};

static struct test_case case_at(const struct check_result *check, const struct check_item *first)
{
    struct test_case test = {first, first, first};

    for (;
         test.end < check->items + check->item_count && check_items_share_process(test.end, first);
         test.end++)
        test.worst = test.end->status > test.worst->status ? test.end : test.worst;
    return test;
}

static const struct check_cause *cause_of(const struct check_result *check,
                                          const struct check_item *item)
{
    return (uint64_t)item->cause < check->cause_count ? &check->causes[item->cause] : NULL;
}

static void put_details(FILE *out, const struct check_result *check, struct test_case test)
{
    mem_text text = {0};
    FILE *buffer = mem_text_open(&text);
    const struct check_cause *told = NULL;

    for (const struct check_item *item = test.first; item < test.end; item++) {
        const struct check_cause *cause = cause_of(check, item);

        fprintf(buffer, "%-7s %s: %s\n", check_statuses[item->status].words,
                limit_phrase(item).text, figure_phrase(item).text);
        print_excess(buffer, item);
        if (cause && cause != told) {
            fputs("cause   ", buffer);
            print_cause(buffer, told = cause);
        }
    }
    fclose(buffer);
    put_text(out, text.items);
    vec_free(&text);
}

static void put_case(FILE *out, const struct check_result *check, struct test_case test)
{
    static const char *const tags[] = {
        [CHECK_PASS] = "system-out", [CHECK_INCONCLUSIVE] = "error", [CHECK_FAIL] = "failure"};
    const struct check_item *worst = test.worst;
    const struct check_cause *cause = cause_of(check, worst);

    fputs("    <testcase", out);
    put_attribute(out, "classname", worst->program);
    put_attribute(out, "name", worst->command ?: worst->program);
    fprintf(out, ">\n      <%s", tags[worst->status]);
    if (worst->status == CHECK_FAIL) {
        bool has_owner = cause && cause->owner;

        put_attribute(out, "message",
                      phrase("%s%s%s: %s", has_owner ? frame_phrase(cause->owner).text : "",
                             has_owner ? ": " : "", limit_phrase(worst).text,
                             figure_phrase(worst).text)
                          .text);
    } else if (worst->status == CHECK_INCONCLUSIVE) {
        put_attribute(out, "message", worst->reason ?: "cannot be judged");
    }
    if (worst->status != CHECK_PASS)
        put_attribute(out, "type", worst->key);
    fputc('>', out);
    put_details(out, check, test);
    fprintf(out, "</%s>\n    </testcase>\n", tags[worst->status]);
}

static void put_remarks(FILE *out, const struct check_result *check)
{
    mem_text text = {0};
    FILE *buffer = mem_text_open(&text);

    print_remarks(buffer, check);
    fprintf(buffer, "Limits: %s\n", status_phrase(check).text);
    fclose(buffer);
    fputs("    <system-out>", out);
    put_text(out, text.items);
    fputs("</system-out>\n", out);
    vec_free(&text);
}

int verdict_write_junit(FILE *out, const void *report, struct error *err)
{
    const struct check_result *check = ((const struct report *)report)->check;
    size_t counts[CHECK_STATUSES] = {0};
    VEC(struct test_case) tests = {0};

    (void)err;
    for (size_t i = 0; check && i < check->item_count; i = vec_last(&tests)->end - check->items) {
        vec_push(&tests, case_at(check, &check->items[i]));
        counts[vec_last(&tests)->worst->status]++;
    }

    /* An empty suite would look like a pass. */
    struct phrase totals =
        phrase("name=\"nmtbpf\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"", tests.count ?: 1,
               counts[CHECK_FAIL], tests.count ? counts[CHECK_INCONCLUSIVE] : 1);

    fprintf(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites %s>\n  <testsuite %s>\n",
            totals.text, totals.text);
    vec_for_each (test, &tests)
        put_case(out, check, *test);
    if (!tests.count)
        fputs("    <testcase classname=\"nmtbpf\" name=\"limits\">\n"
              "      <error message=\"" NO_VERDICT_WORDS "\"/>\n    </testcase>\n",
              out);
    if (check)
        put_remarks(out, check);
    fputs("  </testsuite>\n</testsuites>\n", out);
    vec_free(&tests);
    return 0;
}
