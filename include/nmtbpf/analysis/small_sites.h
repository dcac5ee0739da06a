/* Makes a report small by folding its least sites into rows that keep the totals. */
#pragma once

#include "nmtbpf/model/site_figures.h"

/* Room, in frames. One takes about 180 bytes of JSON, 5 when that is compressed, and 10 of a page.
 */
#define ROOM_TO_SEND 100000
#define ROOM_TO_REWRITE 20000

/* The report, with its family, children and baseline, in about that room. A process that does not
 * fit is folded, and gets a warning that says so. Whatever the room, a site stays if a finding, a
 * pin or a type names it, or if it has 1% of any figure. `report` must outlast the result, which is
 * to be released. */
struct report *report_fold(const struct report *report, size_t room);
