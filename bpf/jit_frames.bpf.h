/* Frames that have no unwind rule: JIT code, and the interpreters and stubs that go with it.
 *
 * V8 keeps frame pointers, and each JavaScript frame holds its function. HotSpot's compiled code
 * uses that register for data, but its frames have a fixed size, kept in the code's header. */
#pragma once

#include "frame_rules.bpf.h"
#include "jit_events.bpf.h"
#include "jit_slots.bpf.h"
#include "stack_read.bpf.h"

#define MAX_SEGMENT_HOPS 256
#define FREE_SEGMENT 0xff
#define MAX_FRAME_WORDS (1 << 16)
#define V8_MAP_TYPE 12

struct jit_frame {
    __u64 words[JIT_FRAME_WORDS];
    __u64 identity; /* tells a V8 function, which may move, from a later one at its address */
    __u64 token;
    __u64 cfa;       /* 0: follow the frame pointer */
    __u64 caller_sp; /* if that step would not give it */
    __u64 source;
};

struct segment_search {
    __u64 map, index;
    bool found;
};

static long hop_back(__u32 step, struct segment_search *search)
{
    __u8 distance = FREE_SEGMENT;

    if (bpf_probe_read_user(&distance, 1, (void *)(search->map + search->index)))
        return 1;
    search->found = !distance;
    if (!distance || distance == FREE_SEGMENT)
        return 1;
    search->index -= distance;
    return 0;
}

/* The CodeBlob that holds a return address, or 0. */
static __always_inline __u64 find_code_blob(const struct jit_layout *layout, __u64 ip)
{
    struct segment_search search = {0};
    __u64 start = 0;

#pragma unroll
    for (int i = 0; i < JIT_MAX_CODE_HEAPS; i++) {
        const struct jit_code_heap *heap = &layout->hotspot.heaps[i];

        if (ip - heap->start < heap->end - heap->start) {
            start = heap->start;
            search.map = heap->segment_map;
        }
    }
    if (!start)
        return 0;
    search.index = (ip - 1 - start) >> layout->hotspot.segment_shift;
    bpf_loop(MAX_SEGMENT_HOPS, hop_back, &search, 0);
    if (!search.found)
        return 0;
    return start + (search.index << layout->hotspot.segment_shift) +
           layout->hotspot.block_header_size;
}

static __always_inline bool read_java_frame(const struct jit_layout *layout,
                                            const struct cursor *at, struct jit_frame *frame)
{
    __u64 blob = find_code_blob(layout, at->ip);

    if (!blob)
        return false;
    frame->source = layout->hotspot.source;
    if (blob < layout->hotspot.interpreter && layout->hotspot.interpreter <= at->ip) {
        frame->words[JIT_FRAME_FUNCTION] = user_word(at->fp + JAVA_FRAME_METHOD);
        frame->words[JIT_FRAME_POSITION] =
            user_word(at->fp + (layout->hotspot.without_mirror ? JAVA_FRAME_BYTECODE_WITHOUT_MIRROR
                                                               : JAVA_FRAME_BYTECODE));
        frame->caller_sp = user_word(at->fp + JAVA_FRAME_CALLER_SP);
        return true;
    }

    __u32 frame_words = user_word(blob + layout->hotspot.frame_size_offset);

    frame->words[JIT_FRAME_BLOB] = blob;
    frame->words[JIT_FRAME_POSITION] = (__u32)user_word(blob + layout->hotspot.compile_id_offset);
    if (frame_words && frame_words < MAX_FRAME_WORDS)
        frame->cfa = at->sp + 8ULL * frame_words;
    return true;
}

/* V8's references are addresses plus 1. Its other frames have an even marker for a context. */
static __always_inline bool read_script_frame(const struct jit_layout *layout,
                                              const struct cursor *at, struct jit_frame *frame)
{
    if (!layout->v8.shared_type || !(user_word(at->fp + SCRIPT_FRAME_CONTEXT) & 1))
        return false;

    __u64 function = user_word(at->fp + SCRIPT_FRAME_FUNCTION);
    __u64 shared = user_word(function - 1 + layout->v8.shared_offset);

    if ((__u16)user_word(user_word(shared - 1) - 1 + V8_MAP_TYPE) != layout->v8.shared_type)
        return false;
    frame->source = layout->v8.source;
    frame->words[JIT_FRAME_FUNCTION] = shared;
    frame->identity = user_word(shared - 1 + layout->v8.name_offset);
    return true;
}

static __always_inline void explain_token(__u32 epoch, const struct jit_frame *frame)
{
    __u32 index = frame->token % JIT_SEEN_TOKENS;
    __u64 *seen = bpf_map_lookup_elem(&jit_seen, &index);

    if (!seen || *seen == frame->token)
        return;

    struct jit_event *event =
        begin_jit_event(epoch, frame->source, JIT_FRAME, frame->token, JIT_FRAME_WORDS);

    /* If the ring is full, the next stack with this frame tries again. */
    if (!event)
        return;
    __builtin_memcpy(event->copy, frame->words, sizeof(frame->words));
    submit_jit_event(event, frame->identity != 0);
    *seen = frame->token;
}

/* Fills a zeroed frame. */
GLOBAL int read_jit_frame(__u32 epoch, const struct cursor *at, struct jit_frame *frame)
{
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &epoch);

    if (!layout || !at || !frame ||
        !(read_java_frame(layout, at, frame) || read_script_frame(layout, at, frame)))
        return 0;

    __u64 hash = mix_hash(epoch, frame->identity);

    frame->words[JIT_FRAME_PC] = at->ip;
#pragma unroll
    for (int i = 0; i < JIT_FRAME_WORDS; i++)
        hash = mix_hash(hash, frame->words[i]);
    frame->token = hash | JIT_FRAME_TOKEN;
    explain_token(epoch, frame);
    return 0;
}

/* Moves walk->at to the caller's frame, or sets walk->end and returns false. `recorded` is what the
 * stack will hold for this frame, and becomes a token if a runtime knows the frame. */
static __always_inline bool step_jit_frame(__u32 epoch, struct walk *walk, __u64 *recorded)
{
    struct jit_frame frame = {0};

    read_jit_frame(epoch, &walk->at, &frame);
    if (frame.token)
        *recorded = frame.token;
    if (frame.cfa) {
        walk->by_frame_pointer = false;
        return step_to(walk, frame.cfa, JAVA_FRAME_SAVED_FP);
    }
    if (!step_by_frame_pointer(walk))
        return false;
    if (frame.caller_sp)
        walk->at.sp = frame.caller_sp;
    return true;
}
