/* Connects the live view to a tracker. */
#pragma once

#include "nmtbpf/top.h"
#include "nmtbpf/tracker.h"

/* Leaving the view stops the tracker. */
int live_open(struct tracker *tracker, struct top **out, struct error *err);
