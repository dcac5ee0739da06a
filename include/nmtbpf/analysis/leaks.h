/* Findings and warnings about a report's sites. */
#pragma once

#include "nmtbpf/model/report.h"

/* Follows the sites of one process through a run. Not for several threads at once. */
struct leak_detector;

struct leak_detector *leak_detector_create(void);
void leak_detector_destroy(struct leak_detector *detector);

/* Call it with every report, in order. It reads duration_ms and each site's id and live_bytes, and
 * needs no frames. A site that is left out counts as holding nothing. */
void leak_detector_observe(struct leak_detector *detector, const struct report *report);

/* Gives a site of the report its frames, if it has none yet. */
typedef void (*site_namer)(struct site *site, void *context);

/* Adds leak findings to the report that was observed last, whose sites have not moved since: the
 * sites that keep growing or, once a process that was tracked from its start has exited, those that
 * it left behind. `name_site` is called for the few candidates alone, and is NULL if every site has
 * its frames. */
void leak_detector_add_findings(const struct leak_detector *detector, struct report *report,
                                site_namer name_site, void *context);

/* The subject of a finding: "parse_line", or "deflateInit2_, for compress_reply," if a library did
 * it for the application. The site must have its frames. Lasts as long as the report. */
const char *leak_owner_text(struct report *report, const struct site *site);

/* Warns of the share of bytes that lack a full stack, if it is 1% or more. Needs no frames. */
void report_warn_of_missing_stacks(struct report *report);
