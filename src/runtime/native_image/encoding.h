/* The two byte codes in which an image describes its compiled code, for its own collector and stack
 * traces. The readers are CodeInfoDecoder and FrameInfoDecoder in GraalVM. */
#pragma once

#include "nmtbpf/base/util.h"

/* The index gives the entry for each multiple of this. */
#define INDEX_STEP 256
#define MAX_JAVA_FRAMES 64

struct bytes {
    uint8_t *data;
    size_t size;
};

/* One for the start of each method, each return address, and each step of the index. */
struct code_entry {
    uint64_t offset;     /* in the code */
    uint32_t frame_size; /* with the return address; 0 if this entry does not give it */
    bool starts_method;
    bool is_entry_point; /* the method is called from C. Given with the size. */
    bool has_frames;
    bool is_return_address; /* if not, its frames only name the method */
    uint32_t frames_at;
};

struct entry_reader {
    struct bytes entries;
    bool has_result_byte; /* after the entry of a place to deoptimise to */
    size_t at;
    uint64_t offset;
    bool ended; /* as it should, and not by running out */
};

bool entry_next(struct entry_reader *reader, struct code_entry *entry);

struct java_method {
    uint32_t class, name; /* indexes */
};

struct java_frame {
    struct java_method method;
    uint32_t line; /* 0 if unknown */
};

struct frame_format {
    /* Up to JDK 22 a frame names its class and method, and has numbers that do not matter here. */
    unsigned spare_numbers, line_addend;
    bool has_long_form; /* as it is read here */
    /* From JDK 23 it gives a row of the method table, which may hold signatures too. */
    bool has_method_table, has_signatures;
};

struct frame_tables {
    struct bytes frames, methods;
    uint32_t class_count, name_count, signature_count;
    struct frame_format format;
};

/* The method at a place and those that it is inlined into. Returns 0 if they make no sense. Adds
 * a measure of the work to `*work`. */
size_t frames_decode(const struct frame_tables *tables, uint32_t at,
                     struct java_frame frames[MAX_JAVA_FRAMES], size_t *work);
