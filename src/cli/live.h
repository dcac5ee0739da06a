/* Connects the live view to a tracker. */
#pragma once

#include "nmtbpf/control/tracker.h"
#include "nmtbpf/output/live_view.h"

/* Leaving the view stops the tracker. */
int live_open(struct tracker *tracker, struct live_view **out, struct error *err);
