/* Between a symbolizer and the download of its debug file. */
#pragma once

#include "debug_files.h"
#include "nmtbpf/symbolize/symbolize.h"

struct download;

/* Its names have been asked for, so it goes before the others. */
void download_hurry(struct download *download);
/* -EINPROGRESS, then 0 or what downloader_fetch gave. */
int download_status(const struct download *download);

/* The build id to ask for, or NULL if there is nothing to gain. */
const char *symbolizer_missing_build_id(const struct symbolizer *symbolizer);
/* Before the symbolizer is shared among threads. */
void symbolizer_expect(struct symbolizer *symbolizer, struct download *download);
/* Takes the files. With `read_now`, the caller spares the next report that work. */
void symbolizer_receive(struct symbolizer *symbolizer, struct debug_files files, bool read_now);
