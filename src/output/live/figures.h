/* Numbers short enough for a column. A figure that is not known is "-". */
#pragma once

#include "nmtbpf/base/text.h"
#include "nmtbpf/model/figure.h"

/* "12.3 MB", or when `compact` at most five columns: "12.3M". */
struct size_text bytes_figure(int64_t bytes, bool compact);
/* The same with a sign. */
struct size_text change_figure(int64_t bytes, bool compact);
/* "1,234,567", or when `compact` at most five columns: "1.23M". */
struct size_text count_figure(int64_t count, bool compact);

/* Figures from sampling, no wider than those above: "~12 MB", "~+1.2M", "~340k". */
struct size_text bytes_estimate(int64_t bytes, bool with_sign, bool compact);
struct size_text count_estimate(int64_t count);
/* Either kind of figure. */
struct size_text marked_bytes(int64_t bytes, bool estimated);
struct size_text marked_count(int64_t count, bool estimated, bool compact);
