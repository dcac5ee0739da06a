#include "objects.h"

#include "../type_names.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/folding.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/site_owner.h"
#include "parts.h"

#define FIGURES_WIDTH 27 /* bytes, share and blocks, up to the name */
#define STEP 2           /* by which a line stands in from the one that it belongs to */
#define BRIEF_TYPES 3    /* of one holder, and of the old blocks */
#define BRIEF_HOLDERS 3

struct table_printer {
    FILE *out;
    const struct report *report;
    const struct summary_options *options;
};

struct size_text visible_size(int64_t bytes, enum scale scale)
{
    while (scale > SCALE_B && bytes > 0 && in_units(bytes, scale) == 0)
        scale -= SCALE_KB;
    return scaled_text(bytes, scale);
}

char *fitted_name(const struct summary_options *options, const char *name, size_t taken)
{
    return type_name_shorten(name,
                             options->detail ? SIZE_MAX : TEXT_WIDTH - MIN(taken, TEXT_WIDTH));
}

/* `remark` may be NULL. */
static void print_row(const struct table_printer *to, struct object_amount amount, int indent,
                      const char *name, const char *remark)
{
    AUTO_FREE char *shown =
        fitted_name(to->options, name, FIGURES_WIDTH + indent + (remark ? strlen(remark) + 1 : 0));

    fprintf(to->out, "%10s %4s %9s  %*s%s%s%s\n",
            visible_size(amount.bytes, to->options->scale).text,
            share_text(amount.bytes, to->report->objects->bytes).text,
            count_text(amount.count).text, indent, "", shown, remark ? " " : "", remark ?: "");
}

static void print_heading(FILE *out, const char *title)
{
    fprintf(out, "\n%10s %4s %9s  %s\n", "Size", "", "Blocks", title);
}

/* A link that does not fit starts a line of its own. */
static void print_chain(const struct table_printer *to, const struct object_type *type, int margin)
{
    size_t column = TEXT_WIDTH;

    for (size_t i = 0; i < type->chain_length; i++) {
        AUTO_FREE char *link = fitted_name(to->options, type->chain[i], margin + strlen("via "));

        if (column + strlen(" > ") + strlen(link) > TEXT_WIDTH)
            column =
                fprintf(to->out, "%s%*s%s", i ? "\n" : "", margin, "", i ? "  >" : "via") - !!i;
        else
            column += fprintf(to->out, " >");
        column += fprintf(to->out, " %s", link);
    }
    fputc('\n', to->out);
}

static void print_maker(const struct table_printer *to, const struct object_type *type, int margin)
{
    const struct frame *maker = object_type_maker(to->report, type);

    if (!maker)
        return;
    fprintf(to->out, "%*slikely made by %s", margin, "", frame_text(maker).text);
    if (maker->file && maker->line)
        fprintf(to->out, " at %s:%u", basename(maker->file), maker->line);
    fputs(" (inferred)\n", to->out);
}

static void print_type(const struct table_printer *to, const struct object_type *type, int indent)
{
    AUTO_FREE char *hint = type->hint ? mem_printf("(%s)", type->hint) : NULL;
    int margin = FIGURES_WIDTH + indent + STEP;

    print_row(to, (struct object_amount){type->count, type->bytes}, indent, type->name, hint);
    if (type->chain_length > 1 || (type->chain_length && strcmp(*type->chain, type->name) != 0 &&
                                   strcmp(*type->chain, "...") != 0))
        print_chain(to, type, margin);
    print_maker(to, type, margin);
    for (size_t i = 0; i < type->preview_count; i++) {
        const char *preview = type->previews[i];
        size_t room = to->options->detail ? SIZE_MAX : TEXT_WIDTH - margin - strlen("\"\"");

        /* Dots stand for what is no text. */
        if (preview[strspn(preview, ".")])
            fprintf(to->out, "%*s\"%.*s\"\n", margin, "", (int)text_fitting_length(preview, room),
                    preview);
    }
}

/* What a list leaves out. */
struct rest {
    struct object_amount amount;
    size_t entries;
    bool is_open; /* it includes an entry that stands for many */
};

static void rest_add(struct rest *rest, int64_t count, int64_t bytes, bool is_rest)
{
    rest->amount.count = figure_add(rest->amount.count, count);
    rest->amount.bytes = figure_add(rest->amount.bytes, bytes);
    rest->entries++;
    rest->is_open |= is_rest;
}

static void print_rest(const struct table_printer *to, const struct rest *rest, int indent,
                       const char *noun)
{
    AUTO_FREE char *words = rest->is_open ? mem_printf("(smaller %ss)", noun)
                                          : mem_printf("(%zu smaller %s%s)", rest->entries, noun,
                                                       plural(rest->entries));

    if (rest->entries)
        print_row(to, rest->amount, indent, words, NULL);
}

static void print_types(const struct table_printer *to, const struct object_types *types,
                        size_t most, int indent)
{
    struct rest rest = {0};

    for (size_t i = 0; i < types->count; i++) {
        const struct object_type *type = &types->items[i];

        if (i < most && !type->is_rest)
            print_type(to, type, indent);
        else
            rest_add(&rest, type->count, type->bytes, type->is_rest);
    }
    print_rest(to, &rest, indent, "type");
}

static void print_holders(const struct table_printer *to, const struct object_summary *objects)
{
    const struct summary_options *options = to->options;
    size_t shown = shown_count(options, objects->holder_count);
    size_t types = options->detail || !options->top ? SIZE_MAX : BRIEF_TYPES;
    struct rest rest = {0};

    print_heading(to->out, "Holder, and the types that it keeps alive");
    for (size_t i = 0; i < objects->holder_count; i++) {
        const struct object_holder *holder = &objects->holders[i];
        bool names_module = holder->module && !starts_with(holder->path, holder->module);
        AUTO_FREE char *module = names_module ? mem_printf("[%s]", holder->module) : NULL;

        if (i >= shown || holder->is_rest) {
            rest_add(&rest, holder->count, holder->bytes, holder->is_rest);
            continue;
        }
        print_row(to, (struct object_amount){holder->count, holder->bytes}, 0, holder->path,
                  module);
        print_types(to, &holder->types, shown_count(options, types), STEP);
    }
    print_rest(to, &rest, 0, "holder");
}

static void print_lost(const struct table_printer *to, const struct unreachable_objects *lost)
{
    size_t most = shown_count(to->options, SIZE_MAX);

    if (lost->count > 0 && lost->roots.count && lost->root_count != lost->count) {
        print_heading(to->out, "Lost: the first blocks, with all that they hold");
        print_types(to, &lost->roots, most, 0);
    }
    if (lost->count > 0) {
        print_heading(to->out, "Lost: every block that no pointer leads to");
        print_types(to, &lost->types, most, 0);
    }
}

static void print_amount(FILE *out, const char *label, struct object_amount amount,
                         enum scale scale)
{
    fprintf(out, "%s%s #%s", label, visible_size(amount.bytes, scale).text,
            count_text(amount.count).text);
}

void print_lost_part(FILE *out, int64_t bytes, int64_t count, enum scale scale)
{
    if (count <= 0)
        return;
    print_amount(out, " (lost=", (struct object_amount){count, bytes}, scale);
    fputc(')', out);
}

static void print_totals(FILE *out, const struct report *report, enum scale scale)
{
    const struct object_summary *objects = report->objects;
    const struct unreachable_objects *lost = &objects->unreachable;

    print_amount(out, "Objects: ", (struct object_amount){objects->count, objects->bytes}, scale);
    fprintf(out, "; %s of the bytes have a type, and %s a holder\n",
            share_text(objects->typed_bytes, objects->bytes).text,
            share_text(objects->held_bytes, objects->bytes).text);
    if (lost->count == FIGURE_UNKNOWN)
        fputs("         lost blocks are left to `nmtbpf inspect`", out);
    else
        print_amount(out, "         lost=", (struct object_amount){lost->count, lost->bytes},
                     scale);
    if (lost->uncertain_count > 0)
        print_amount(out, ", perhaps lost=",
                     (struct object_amount){lost->uncertain_count, lost->uncertain_bytes}, scale);
    fprintf(out, "%s\n", inspection_age_text(report).text);
    if (lost->note)
        print_wrapped(out, "         ", lost->note);
}

void print_objects(FILE *out, const struct report *report, const struct summary_options *options)
{
    const struct table_printer to = {out, report, options};
    const struct object_summary *objects = report->objects;

    print_totals(out, report, options->scale);
    if (!report->heaps_alone && !options->detail)
        return;
    if (objects->holder_count)
        print_holders(&to, objects);
    print_heading(out, "Type, whoever holds it");
    print_types(&to, &objects->types, shown_count(options, SIZE_MAX), 0);
    print_lost(&to, &objects->unreachable);
    if (!report->heaps_alone || report->findings.count || report->warnings.count)
        fputc('\n', out);
}

struct old_entry {
    const char *name;
    int64_t bytes;
    const struct object_type *type; /* the largest, whose maker is named; or NULL */
};

typedef VEC(struct old_entry) old_entries;

static int largest_first(const void *left, const void *right)
{
    const struct old_entry *a = left, *b = right;

    return COMPARE(b->bytes, a->bytes) ?: strcmp(a->name, b->name);
}

/* Frees the entries. */
static void print_old_entries(const struct table_printer *to, const char *label,
                              old_entries *entries, size_t brief)
{
    const struct summary_options *options = to->options;
    size_t shown = shown_count(options, options->detail ? SIZE_MAX : brief);

    vec_sort(entries, largest_first);
    for (size_t i = 0; i < MIN(shown, entries->count); i++) {
        const struct old_entry *entry = &entries->items[i];

        if (entry->bytes <= 0 || !in_units(entry->bytes, options->scale))
            break;

        struct size_text size = scaled_text(entry->bytes, options->scale);
        AUTO_FREE char *name =
            fitted_name(to->options, entry->name,
                        strlen(UNDER_CATEGORY ": ") + strlen(label) + strlen(size.text));

        fprintf(to->out, UNDER_CATEGORY "%s%s: %s\n", label, name, size.text);
        if (entry->type)
            print_maker(to, entry->type, (int)strlen(UNDER_CATEGORY) + STEP);
    }
    vec_free(entries);
}

/* Only the maker of most of a holder's old bytes may be named for them. */
static const struct object_type *most_old_type(const struct object_holder *holder, bool knows_ages)
{
    vec_for_each (type, &holder->types) {
        if (knows_ages ? type->before_attach_bytes > holder->before_attach_bytes / 2
                       : type->bytes > holder->bytes / 2)
            return type;
    }
    return NULL;
}

void print_old_blocks(FILE *out, const struct report *report, const char *category,
                      const struct summary_options *options)
{
    const struct table_printer to = {out, report, options};
    const struct object_summary *objects = report->objects;
    old_entries holders = {0}, types = {0};

    if (!category_opens_into_objects(report, category))
        return;

    bool knows_ages = objects->types.items->before_attach_bytes != FIGURE_UNKNOWN;

    for (size_t i = 0; i < objects->holder_count; i++) {
        const struct object_holder *holder = &objects->holders[i];

        if (!holder->is_rest)
            vec_push(&holders,
                     (struct old_entry){holder->path,
                                        knows_ages ? holder->before_attach_bytes : holder->bytes,
                                        most_old_type(holder, knows_ages)});
    }
    for (size_t i = 0; i < objects->types.count; i++) {
        const struct object_type *type = &objects->types.items[i];

        if (!type->is_rest)
            vec_push(&types,
                     (struct old_entry){
                         type->name, knows_ages ? type->before_attach_bytes : type->bytes, NULL});
    }
    if (!knows_ages)
        fputs(UNDER_CATEGORY "(of the whole heap, old and new:)\n", out);
    print_old_entries(&to, "held by ", &holders, BRIEF_HOLDERS);
    print_old_entries(&to, "of type ", &types, BRIEF_TYPES);
}
