/* The categories of GraalVM's own Native Memory Tracking. An image that was built without it has
 * dropped the argument that names them, but each method that allocates always passes the same one.
 */
#pragma once

#include "nmtbpf/abi/jit_abi.h"
#include "nmtbpf/abi/unwind_row.h"

#define CATEGORY_IMAGE_HEAP "Image Heap"
#define IMAGE_CATEGORIES 17
/* The last ones, since a JVM that has the first may load an image as a library. */
#define FIRST_IMAGE_TAG (RUNTIME_MAX_TAGS - IMAGE_CATEGORIES)

/* `index` is below IMAGE_CATEGORIES. */
const char *image_category_name(unsigned index);

/* The methods that only pass a request for memory on. It ends in NULL. */
extern const char *const image_wrappers[];

/* For an unwind row: ROW_PASSES_ON, a tag, or 0 if NMT does not count the method's memory. */
unsigned image_category_of(const char *class, const char *method);
