#pragma once

#include "nmtbpf/record/recording.h"

void timeline_add_events(struct timeline *timeline, const struct recording *recording);
