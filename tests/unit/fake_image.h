/* Writes the ELF file of a small native image, in any of the forms that GraalVM has had. */
#pragma once

#include "../../src/runtime/native_image/tables.h"

#include <elf.h>

#define FAKE_METHODS 96
#define FAKE_METHOD_BYTES 96
#define FAKE_TEXT 0x1000
#define FAKE_CODE 0x3000 /* C code comes first */
#define FAKE_CODE_BYTES (FAKE_METHODS * FAKE_METHOD_BYTES)
#define FAKE_HEAP 0x6000
#define FAKE_FILE_BYTES 0xe000
/* The return addresses in each method. The first has no inlined calls, and the others two. */
#define FAKE_PLAIN_CALL 16
#define FAKE_SHARED_CALL 32
#define FAKE_LONG_CALL 48
#define FAKE_ENTRY_POINT 5 /* the method that C calls */

enum fake_class {
    FAKE_STRING = 1,
    FAKE_UNSAFE,
    FAKE_MEMORY,
    FAKE_APP,
    FAKE_CLASSES,
};

/* Method N of the application has the name N + FAKE_FIRST_NAME. */
enum fake_name {
    FAKE_MALLOC = 1,
    FAKE_ALLOCATE,
    FAKE_FIRST_NAME,
};

struct fake_form {
    struct object_layout layout;
    struct frame_format frames;
    bool has_result_byte, has_companion;
};

static const struct fake_form fake_forms[] = {
    {.layout = {.reference_bytes = 8, .length_offset = 12, .null_bytes = 1 << 20},
     .frames = {.line_addend = 2}},
    {.layout = {.reference_bytes = 8, .length_offset = 12, .null_bytes = 4096},
     .frames = {.line_addend = 3, .spare_numbers = 1}},
    {.layout = {.reference_bytes = 8, .length_offset = 12, .null_bytes = 1 << 19},
     .frames = {.line_addend = 3, .spare_numbers = 2, .has_long_form = true}},
    {.layout = {.reference_bytes = 4, .reference_shift = 3, .length_offset = 4},
     .frames = {.line_addend = 3, .spare_numbers = 2, .has_long_form = true}},
    {.layout = {.reference_bytes = 8, .length_offset = 12, .null_bytes = 1 << 19},
     .frames = {.line_addend = 3, .has_long_form = true, .has_method_table = true},
     .has_result_byte = true,
     .has_companion = true},
    {.layout =
         {.reference_bytes = 4, .reference_shift = 3, .length_offset = 8, .null_bytes = 65536},
     .frames = {.line_addend = 3,
                .has_long_form = true,
                .has_method_table = true,
                .has_signatures = true},
     .has_companion = true},
};

struct fake_bytes {
    size_t size;
    uint8_t data[8192];
};

struct fake_image {
    struct fake_form form;
    uint8_t file[FAKE_FILE_BYTES];
    size_t heap_used;
    struct fake_bytes index, entries, frames, methods;
    size_t last_entry, last_offset;
    uint64_t index_at, entries_at, frames_at; /* in the file */
};

static inline uint32_t fake_frame_size(unsigned method)
{
    return 16 * (method + 2);
}

static inline void fake_put(struct fake_bytes *to, uint64_t value, size_t size)
{
    memcpy(to->data + to->size, &value, size);
    to->size += size;
}

static inline void fake_unsigned(struct fake_bytes *to, uint64_t value)
{
    for (; value >= 192; value = (value - 192) / 64)
        fake_put(to, 192 + (value - 192) % 64, 1);
    fake_put(to, value, 1);
}

static inline void fake_signed(struct fake_bytes *to, int64_t value)
{
    fake_unsigned(to, value < 0 ? -2 * value - 1 : 2 * value);
}

/* A method's row in the table has the number of its name. */
static inline unsigned fake_class_of(unsigned name)
{
    return name == FAKE_MALLOC ? FAKE_MEMORY : name == FAKE_ALLOCATE ? FAKE_UNSAFE : FAKE_APP;
}

static inline size_t fake_short_frame(struct fake_image *image, unsigned name, int line,
                                      bool is_last, int successor)
{
    const struct frame_format *format = &image->form.frames;
    struct fake_bytes *to = &image->frames;
    size_t at = to->size;

    fake_signed(to, format->has_method_table ? name : fake_class_of(name));
    if (!format->has_method_table)
        fake_signed(to, successor < 0 ? (int)name : -(int)name - 1);
    fake_signed(to, (is_last ? -1 : 1) * (line + (int)format->line_addend));
    if (format->has_method_table)
        fake_signed(to, successor < 0 ? 700 : -701);
    for (unsigned i = 0; i < format->spare_numbers; i++)
        fake_unsigned(to, 4000 + name);
    if (successor >= 0)
        fake_signed(to, successor);
    return at;
}

static inline void fake_long_frame(struct fake_image *image, unsigned name, int line, bool is_first)
{
    /* The bytecode's index, four numbers, and a stack slot and an illegal value. */
    static const uint8_t start[] = {40, 0, 2, 0, 0, 2, 1, 200, 3, 0};
    struct fake_bytes *to = &image->frames;

    for (size_t i = 0; i < sizeof(start); i++)
        fake_put(to, start[i], 1);
    if (is_first)
        fake_put(to, 0x09040101, 4); /* one virtual object, which holds one constant */
    if (!image->form.frames.has_method_table)
        fake_signed(to, fake_class_of(name));
    fake_signed(to, name);
    fake_signed(to, line);
    if (!image->form.frames.has_method_table)
        fake_unsigned(to, 5000);
}

static inline void fake_entry(struct fake_image *image, size_t offset, uint32_t size, unsigned kind,
                              size_t frames_at)
{
    struct fake_bytes *to = &image->entries;
    bool is_call = kind == 1 || kind == 2;

    if (offset)
        to->data[image->last_entry + 1] = offset - image->last_offset;
    if (offset % INDEX_STEP == 0)
        fake_put(&image->index, to->size, 4);
    image->last_entry = to->size;
    image->last_offset = offset;
    fake_put(to, (size > INT8_MAX ? 2 : size > 0) | (is_call ? 1 << 2 | 2 << 4 : 0) | kind << 6, 2);
    fake_put(to, size, size > INT8_MAX ? 2 : size > 0);
    fake_put(to, 0xffffff, is_call ? 3 : 0); /* a handler and a map */
    fake_put(to, frames_at, kind ? 4 : 0);
    fake_put(to, 1, kind == 1 && image->form.has_result_byte);
}

static inline void fake_prologue(uint8_t *code, unsigned method)
{
#ifdef __x86_64__
    uint32_t grown = fake_frame_size(method) - 8;
    const uint8_t sub[] = {0x48, 0x81, 0xec}, save_rbp[] = {0x48, 0x89, 0x6c, 0x24, 0x10};

    memcpy(code, sub, sizeof(sub));
    memcpy(code + sizeof(sub), &grown, sizeof(grown));
    memcpy(code + sizeof(sub) + sizeof(grown), save_rbp, sizeof(save_rbp));
#else
    uint32_t sub = 0xd10003ff | fake_frame_size(method) << 10;

    memcpy(code, &sub, sizeof(sub));
#endif
}

/* Lines are 1000 + N in method N, 20 in allocateMemory0, and 10 in malloc. */
static inline void fake_method(struct fake_image *image, unsigned method, size_t shared)
{
    struct fake_bytes *frames = &image->frames;
    unsigned name = FAKE_FIRST_NAME + method, line = 1000 + method;
    bool is_new = image->form.frames.has_long_form;
    size_t start = (size_t)method * FAKE_METHOD_BYTES;

    fake_prologue(image->file + FAKE_CODE + start, method);
    for (size_t at = 0; at < FAKE_METHOD_BYTES; at += 16) {
        uint32_t size = at && (start + at) % INDEX_STEP ? 0 : fake_frame_size(method) | !at;
        size_t list = frames->size;
        unsigned kind = 2;

        if (at == FAKE_PLAIN_CALL) {
            fake_short_frame(image, name, (int)line, true, -1);
        } else if (at == FAKE_LONG_CALL && is_new) {
            kind = 1;
            fake_signed(frames, -1);
            fake_long_frame(image, FAKE_MALLOC, 10, true);
            fake_long_frame(image, FAKE_ALLOCATE, 20, false);
            fake_long_frame(image, name, (int)line, false);
            fake_unsigned(frames, 3);
        } else if (at == FAKE_SHARED_CALL || at == FAKE_LONG_CALL) {
            fake_signed(frames, -(int64_t)shared - 2);
            fake_short_frame(image, name, (int)line, true, -1);
        } else if (size && is_new) {
            kind = 3;
            fake_short_frame(image, name, -1, true, -1);
        } else {
            kind = 0;
        }
        fake_entry(image, start + at, size | (size && method == FAKE_ENTRY_POINT) << 1, kind, list);
    }
}

/* Returns its offset in the heap. Each kind has a class of its own. */
static inline uint64_t fake_object(struct fake_image *image, uint32_t kind, size_t size)
{
    uint64_t object = image->heap_used;
    uint32_t header = kind << 8 | (object >> 3 & 3);

    memcpy(image->file + FAKE_HEAP + object, &header, sizeof(header));
    image->heap_used += align_up(size, 8);
    return object;
}

static inline void fake_refer(struct fake_image *image, uint64_t field, uint64_t object)
{
    const struct object_layout *layout = &image->form.layout;
    uint64_t reference = (object + layout->null_bytes) >> layout->reference_shift;

    memcpy(image->file + FAKE_HEAP + field, &reference, layout->reference_bytes);
}

static inline uint64_t fake_first(const struct fake_image *image, uint64_t array, size_t element)
{
    return align_up(array + image->form.layout.length_offset + 4, element);
}

static inline uint64_t fake_array(struct fake_image *image, size_t element, uint32_t length,
                                  const void *bytes)
{
    uint64_t array = fake_object(image, element, fake_first(image, 0, element) + element * length);

    memcpy(image->file + FAKE_HEAP + array + image->form.layout.length_offset, &length, 4);
    if (bytes)
        memcpy(image->file + FAKE_HEAP + fake_first(image, array, 1), bytes, length);
    return array;
}

static inline uint64_t fake_coded_string(struct fake_image *image, const char *bytes, size_t size,
                                         uint8_t coder)
{
    unsigned field = image->form.layout.length_offset == 12 ? 16 : image->form.layout.length_offset;
    uint64_t string = fake_object(image, 20, 32);

    fake_refer(image, string + field, fake_array(image, 1, size, bytes));
    image->file[FAKE_HEAP + string + field + image->form.layout.reference_bytes + 4] = coder;
    return string;
}

static inline uint64_t fake_string(struct fake_image *image, const char *text)
{
    return fake_coded_string(image, text, strlen(text), 0);
}

static inline uint64_t fake_classes(struct fake_image *image)
{
    static const char *const names[FAKE_CLASSES][2] = {
        [FAKE_STRING] = {"java.lang.String", "String.java"},
        [FAKE_UNSAFE] = {"jdk.internal.misc.Unsafe", "Unsafe.java"},
        [FAKE_MEMORY] = {"com.oracle.svm.core.memory.NativeMemory", "NativeMemory.java"},
        [FAKE_APP] = {"shop.Cart", "Cart.kt"},
    };
    size_t step = image->form.layout.reference_bytes;
    uint64_t array = fake_array(image, step, FAKE_CLASSES, NULL);

    for (size_t i = 1; i < FAKE_CLASSES; i++) {
        uint64_t class = fake_object(image, 21, 64), holder = class;

        if (image->form.has_companion) {
            holder = fake_object(image, 22, 64);
            fake_refer(image, class + 48, holder);
        }
        fake_refer(image, holder + 24, fake_string(image, names[i][1]));
        fake_refer(image, class + 40, fake_string(image, names[i][0]));
        fake_refer(image, fake_first(image, array, step) + i * step, class);
    }
    return array;
}

/* The application's first three are in UTF-16, in Latin-1, and have a control character. */
static inline uint64_t fake_method_names(struct fake_image *image)
{
    static const char *const first[] = {"", "malloc",     "allocateMemory0",
                                        "", "gr\xfc\xdf", "a\033b"};
    size_t step = image->form.layout.reference_bytes;
    uint64_t array = fake_array(image, step, FAKE_FIRST_NAME + FAKE_METHODS, NULL);

    for (size_t i = 1; i < FAKE_FIRST_NAME + FAKE_METHODS; i++) {
        char name[16];

        snprintf(name, sizeof(name), "m%zu", i - FAKE_FIRST_NAME);
        fake_refer(image, fake_first(image, array, step) + i * step,
                   i == FAKE_FIRST_NAME
                       ? fake_coded_string(image, "\x2d\x4e\x87\x65", 4, 1)
                       : fake_string(image, i < ARRAY_SIZE(first) ? first[i] : name));
    }
    return array;
}

static inline void fake_code_info(struct fake_image *image)
{
    const uint64_t sizes[] = {FAKE_CODE_BYTES, FAKE_CODE_BYTES, 0, FAKE_CODE_BYTES};
    const uint64_t tables[] = {
        fake_array(image, 1, image->index.size, image->index.data),
        fake_array(image, 1, image->entries.size, image->entries.data),
        fake_array(image, 1, 0, NULL),
        fake_array(image, 1, image->frames.size, image->frames.data),
        fake_array(image, image->form.layout.reference_bytes, 0, NULL),
        fake_classes(image),
        fake_method_names(image),
        fake_array(image, image->form.layout.reference_bytes, 1, NULL),
        fake_array(image, 1, image->methods.size, image->methods.data),
    };
    uint64_t info = fake_object(image, 23, 144), step = image->form.layout.reference_bytes;

    /* Fields are in the order of their sizes. */
    memcpy(image->file + FAKE_HEAP + info + 16, sizes, sizeof(sizes));
    for (size_t i = 0; i < ARRAY_SIZE(tables) - (image->form.frames.has_method_table ? 0 : 2); i++)
        fake_refer(image, info + 16 + sizeof(sizes) + (i + 1) * step, tables[i]);
    image->index_at = FAKE_HEAP + fake_first(image, tables[0], 1);
    image->entries_at = FAKE_HEAP + fake_first(image, tables[1], 1);
    image->frames_at = FAKE_HEAP + fake_first(image, tables[3], 1);
}

static inline void fake_headers(struct fake_image *image)
{
    struct headers {
        Elf64_Ehdr file;
        Elf64_Phdr segment;
        Elf64_Shdr sections[4];
        char names[32];
    } headers = {
        .file = {.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_DYN,
#ifdef __x86_64__
                 .e_machine = EM_X86_64,
#else
                 .e_machine = EM_AARCH64,
#endif
                 .e_version = EV_CURRENT,
                 .e_phoff = offsetof(struct headers, segment),
                 .e_shoff = offsetof(struct headers, sections),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 1,
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = 4,
                 .e_shstrndx = 3},
        .segment = {.p_type = PT_LOAD,
                    .p_flags = PF_R | PF_X,
                    .p_filesz = FAKE_FILE_BYTES,
                    .p_memsz = FAKE_FILE_BYTES},
        .names = "\0.text\0.svm_heap",
    };
    const uint64_t places[][4] = {
        {1, SHT_PROGBITS, FAKE_TEXT, FAKE_HEAP - FAKE_TEXT},
        {7, SHT_PROGBITS, FAKE_HEAP, FAKE_FILE_BYTES - FAKE_HEAP},
        {0, SHT_STRTAB, offsetof(struct headers, names), sizeof(headers.names)},
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        headers.sections[i + 1] = (Elf64_Shdr){.sh_name = places[i][0],
                                               .sh_type = places[i][1],
                                               .sh_flags = SHF_ALLOC,
                                               .sh_addr = places[i][2],
                                               .sh_offset = places[i][2],
                                               .sh_size = places[i][3]};
    memcpy(image->file, &headers, sizeof(headers));
}

/* For the caller to free. */
static inline struct fake_image *fake_image(struct fake_form form)
{
    struct fake_image *image = mem_alloc(1, sizeof(*image));

    image->form = form;
    image->heap_used = 64;

    /* malloc, whose only caller is allocateMemory0 */
    size_t caller = fake_short_frame(image, FAKE_ALLOCATE, 20, false, -1);
    size_t shared = fake_short_frame(image, FAKE_MALLOC, 10, false, (int)caller);

    for (unsigned method = 0; method < FAKE_METHODS; method++)
        fake_method(image, method, shared);
    for (unsigned name = 0; name < FAKE_FIRST_NAME + FAKE_METHODS; name++)
        fake_put(&image->methods, fake_class_of(name) | name << 16,
                 form.frames.has_signatures ? 8 : 4);
    fake_code_info(image);
    fake_headers(image);
    if (FAKE_HEAP + image->heap_used > FAKE_FILE_BYTES)
        abort();
    return image;
}
