/* Sites whose stacks are written as text. */
#pragma once

#include "nmtbpf/model/report.h"

/* Frames are parted by " < ", the innermost first. Each is "[MODULE!]FUNCTION[@FILE:LINE]": the
 * module is "app" unless given, and an empty one, or an empty function, is unknown. The module "~"
 * stands for an interpreted frame. */
static inline struct site made_site(struct arena *arena, const char *stack)
{
    const struct frame **frames = arena_alloc(arena, strlen(stack) / 3 + 1, sizeof(*frames));
    struct site site = {.frames = frames, .category = "app"};

    for (char *text = arena_strdup(arena, stack), *next; text; text = next) {
        struct frame *frame = arena_alloc(arena, 1, sizeof(*frame));

        next = strstr(text, " < ");
        if (next) {
            *next = '\0';
            next += strlen(" < ");
        }
        frame->module = strchr(text, '!') ? strsep(&text, "!") : "app";
        frame->function = strsep(&text, "@");
        frame->file = strsep(&text, ":");
        frame->line = text ? strtoul(text, NULL, 10) : 0;
        frame->offset = !*frame->module; /* JIT code has an address */
        frame->module = *frame->module && *frame->module != '~' ? frame->module : NULL;
        frame->function = *frame->function ? frame->function : NULL;
        frames[site.frame_count++] = frame;
    }
    return site;
}
