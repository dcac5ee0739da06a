/* What the summary and the live view say alike about a run. */
#pragma once

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/output/sentence.h"

/* Stands before a figure that comes from sampling. */
#define ESTIMATE_MARK "~"

/* "2.1%", or "<0.1%". `ppm` is known. */
struct size_text overhead_text(int64_t ppm);

/* Why, and since when, the figures of an estimated report come from sampling. */
struct sentence estimate_text(const struct report *report);

/* " (first seen at 14:05:30)"; empty if that is now, or not known. */
struct sentence finding_since_text(const struct report *report, const struct finding *finding);
/* "14:05:30 to 14:06:30, largest at 14:05:55, 26.0 MB still held". */
struct sentence past_finding_text(const struct report *report, const struct past_finding *past);

/* "growing by 1.2 MB/s", "steady"; empty if that is not known. */
struct sentence rate_text(int64_t bytes_per_second);
/* "growing by 1.2 MB/s, at the limit in 3m05s", "steady"; empty if that is not known. */
struct sentence cgroup_outlook_text(const struct cgroup_charge *cgroup);

/* "42%", "<1%", and "100%" only for the whole; "-" if either is not known. */
struct size_text share_text(int64_t part, int64_t whole);
/* " (as of 12.0s earlier)"; empty if the report's objects are fresh. */
struct sentence inspection_age_text(const struct report *report);
