/* What the page of a recording says as its text does. */
#pragma once

#include "nmtbpf/model/timeline.h"

#include <stdio.h>

void print_timeline_heading(FILE *out, const struct timeline *timeline);
/* The lines beneath an event: its causes and findings. */
void print_event_details(FILE *out, const struct timeline_event *event);
