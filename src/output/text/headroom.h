#pragma once

#include "nmtbpf/model/report.h"

#include <stdio.h>

void print_headroom(FILE *out, const struct report *report);
