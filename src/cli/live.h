/* Connects the live view to a tracker. */
#pragma once

#include "nmtbpf/output/live_view.h"
#include "nmtbpf/tracker/tracker.h"

/* Leaving the view stops the tracker. */
int live_open(struct tracker *tracker, struct live_view **out, struct error *err);
