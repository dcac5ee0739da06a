/* Where runtimes keep things in their frames on arm64, in bytes. */
#pragma once

/* From the frame pointer of HotSpot's interpreter. The caller's stack pointer is the one that it
 * had before room was made for the arguments. */
#define JAVA_FRAME_CALLER_SP (-8)
#define JAVA_FRAME_METHOD (-24)
#define JAVA_FRAME_BYTECODE (-72)
#define JAVA_FRAME_BYTECODE_WITHOUT_MIRROR (-56)
/* From the end of a compiled frame. */
#define JAVA_FRAME_SAVED_FP (-16)

/* From the frame pointer of a JavaScript function in V8. */
#define SCRIPT_FRAME_CONTEXT (-8)
#define SCRIPT_FRAME_FUNCTION (-16)
