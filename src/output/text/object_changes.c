/* The types and holders that differ between two inspections. */
#include "nmtbpf/model/figure.h"
#include "objects.h"
#include "parts.h"

#include <inttypes.h>

#define FIGURES_WIDTH 35 /* both changes and the size, up to the name */
#define STEP 2
#define BRIEF_TYPES 3

/* "+20KB", "-3KB"; empty if that is not known. */
static struct sentence change_text(int64_t change, enum scale scale)
{
    struct sentence out = {""};

    if (change != FIGURE_UNKNOWN)
        snprintf(out.text, sizeof(out.text), "%c%s", change < 0 ? '-' : '+',
                 visible_size(llabs(change), scale).text);
    return out;
}

static const char *remark_on(const struct object_change *change)
{
    if (change->before.bytes == FIGURE_UNKNOWN || change->after.bytes == FIGURE_UNKNOWN)
        return " (at least)";
    return !change->before.count ? " (new)" : !change->after.count ? " (gone)" : "";
}

static void print_change(FILE *out, const struct object_change *change, int indent,
                         const struct summary_options *options)
{
    int64_t blocks = figure_subtract(change->after.count, change->before.count);
    const char *remark = remark_on(change);
    AUTO_FREE char *name =
        fitted_name(options, change->name, FIGURES_WIDTH + indent + strlen(remark));

    fprintf(out, "%11s ", change_text(change->change_bytes, options->scale).text);
    if (blocks == FIGURE_UNKNOWN)
        fprintf(out, "%10s", "");
    else
        fprintf(out, "%+10" PRId64, blocks);
    fprintf(out, " %10s  %*s%s%s\n", visible_size(change->after.bytes, options->scale).text, indent,
            "", name, remark);
}

static size_t changed_count(const struct object_changes *changes)
{
    size_t count = 0;

    while (count < changes->count && figure_magnitude(changes->items[count].change_bytes))
        count++;
    return count;
}

static void print_changes(FILE *out, const char *title, const struct object_changes *changes,
                          const struct summary_options *options)
{
    size_t changed = changed_count(changes), shown = shown_count(options, changed);

    if (changed)
        fprintf(out, "\n%11s %10s %10s  %s\n", "Change", "Blocks", "Now", title);
    array_for_each (change, changes->items, shown) {
        size_t types = shown_count(options, changed_count(&change->types));

        print_change(out, change, 0, options);
        for (size_t i = 0; i < types && (i < BRIEF_TYPES || options->detail || !options->top); i++)
            print_change(out, &change->types.items[i], STEP, options);
    }
    if (shown < changed)
        fprintf(out, "%*s(%zu smaller change%s; --top lists more)\n", FIGURES_WIDTH, "",
                changed - shown, plural(changed - shown));
}

static void print_total(FILE *out, const char *label, struct object_amount before,
                        struct object_amount after, enum scale scale)
{
    int64_t bytes = figure_subtract(after.bytes, before.bytes);
    int64_t blocks = figure_subtract(after.count, before.count);

    if (bytes == FIGURE_UNKNOWN || blocks == FIGURE_UNKNOWN)
        return;
    fprintf(out, "%s%s %s #%" PRId64 " %+" PRId64 "\n", label,
            visible_size(after.bytes, scale).text, change_text(bytes, scale).text, after.count,
            blocks);
}

#define AMOUNT(of) ((struct object_amount){(of).count, (of).bytes})

static void print_age(FILE *out, const char *side, const struct report *report)
{
    struct sentence age = inspection_age_text(report);

    if (age.text[0])
        fprintf(out, "         the %s objects are older than their report%s\n", side, age.text);
}

void print_object_changes(FILE *out, const struct report_diff *reports,
                          const struct summary_options *options)
{
    const struct object_diff *diff = &reports->objects;

    print_total(out, "\nObjects: ", AMOUNT(*diff->before), AMOUNT(*diff->after), options->scale);
    print_total(out, "         lost=", AMOUNT(diff->before->unreachable),
                AMOUNT(diff->after->unreachable), options->scale);
    print_age(out, "old", reports->before);
    print_age(out, "new", reports->after);
    print_changes(out, "Holder, and its types", &diff->holders, options);
    print_changes(out, "Type, whoever holds it", &diff->types, options);
    print_changes(out, "Lost", &diff->lost, options);
    if (!changed_count(&diff->holders) && !changed_count(&diff->types))
        fputs("\nNo type or holder changed.\n", out);
}
