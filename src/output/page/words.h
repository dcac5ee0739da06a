/* What the page says as the terminal does: the text that the summary's own code prints. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/timeline.h"
#include "nmtbpf/output/json_writer.h"

/* The object "words" of one process or a family. Its verdict is that on `judged` and its children.
 */
void put_process_words(struct json_writer *json, const struct report *report,
                       const struct report *judged);
/* The members that the whole run has once. */
void put_run_words(struct json_writer *json, const struct report *report);
/* The object "timeline": as `report DIR --json` has it, but deflated, and with its words. */
int put_timeline(struct json_writer *json, const struct timeline *timeline, struct error *err);
