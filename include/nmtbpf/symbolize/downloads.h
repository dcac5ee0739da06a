/* Debug files from the servers in DEBUGINFOD_URLS, fetched in the background. Every function may be
 * called from several threads at once, and accepts NULL for `downloads`. */
#pragma once

#include "nmtbpf/symbolize/symbolize.h"

struct downloads;

/* NULL unless the variable names a server. */
struct downloads *downloads_create(void);
/* Gives up what has not come. Call it before any of its symbolizers is destroyed. */
void downloads_destroy(struct downloads *downloads);

/* Asks for the file's debug file, unless it has one. Does not wait. */
void downloads_add(struct downloads *downloads, struct symbolizer *symbolizer);
/* Before the last report: a short wait for the files whose names have been asked for. */
void downloads_await(struct downloads *downloads);

/* libdebuginfod runs in a process of its own, which is nmtbpf under this name. */
#define DOWNLOADER_NAME "nmtbpf-names"
int downloader_main(const char *build_id);
