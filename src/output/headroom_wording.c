#include "headroom_wording.h"

#include "nmtbpf/model/host.h"
#include "text/parts.h"

static const char *label_of(const char *kind)
{
    static const char *const labels[][2] = {
        {HEADROOM_CGROUP, "in cgroup"},
        {HEADROOM_CGROUP_HIGH, "before memory.high throttles cgroup"},
        {HEADROOM_MAPPINGS, "mappings (vm.max_map_count)"},
        {HEADROOM_ADDRESS_SPACE, "of address space (RLIMIT_AS)"},
        {HEADROOM_DATA, "of data (RLIMIT_DATA)"},
        {HEADROOM_HOST, "on the host"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
        if (strcmp(kind, labels[i][0]) == 0)
            return labels[i][1];
    }
    return kind;
}

static struct size_text amount_text(bool is_bytes, int64_t amount)
{
    return is_bytes && amount != FIGURE_UNKNOWN ? size_text(amount) : count_text(amount);
}

char *headroom_text(const struct headroom *headroom)
{
    bool is_bytes = strcmp(headroom->unit, "bytes") == 0;
    int64_t rate = headroom->growth_per_minute, left = headroom->time_to_limit_ms;
    AUTO_FREE char *trend =
        rate == 0 || rate == FIGURE_UNKNOWN
            ? mem_strdup(rate ? "" : ", steady")
            : mem_printf(", %s by %s/%s", rate > 0 ? "growing" : "shrinking",
                         amount_text(is_bytes, llabs(rate) / (is_bytes ? 60 : 1)).text,
                         is_bytes ? "s" : "min");

    return mem_printf("%s left of %s %s%s%s%s%s%s", amount_text(is_bytes, headroom->room).text,
                      amount_text(is_bytes, headroom->limit).text, label_of(headroom->kind),
                      headroom->cgroup ? " " : "", headroom->cgroup ?: "", trend,
                      left > 0 ? ", at the limit in " : "",
                      left > 0 ? duration_text(left).text : "");
}

char *failed_allocations_text(const struct report *report)
{
    const struct failed_allocations *failed = report->failed_allocations;

    if (!failed || (failed->malloc_count <= 0 && failed->mapping_count <= 0))
        return NULL;

    int64_t mallocs = failed->malloc_count, mappings = failed->mapping_count;
    AUTO_FREE char *of_malloc =
        mallocs < 0 ? mem_strdup("")
                    : mem_printf("%s%s malloc call%s and ", report->estimated ? "at least " : "",
                                 count_text(mallocs).text, plural(mallocs));
    AUTO_FREE char *last =
        failed->last_where
            ? mem_printf("; the last asked for %s in %s",
                         amount_text(true, failed->last_bytes).text, failed->last_where)
            : mem_strdup("");

    return mem_printf("%s%s mapping call%s got no memory%s", of_malloc, count_text(mappings).text,
                      plural(mappings), last);
}
