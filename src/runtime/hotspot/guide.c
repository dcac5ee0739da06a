/* Names the Java object that a word of the collected heap is part of. A heap cannot be walked while
 * its JVM runs, so this looks back from the word for a header whose class has a `long` just there.
 * That needs to know nothing of the collector. */
#include "classes.h"
#include "memory.h"

/* An object's `long` fields come first, and a class's static ones after its references. */
#define MAX_BYTES_BACK 4096
#define LEAST_BYTES_BACK 256
/* markWord::klass_shift. Were it wrong, no class would be found. */
#define COMPACT_CLASS_SHIFT 42

enum header_form {
    HEADER_WIDE,    /* a mark word, and the address of the class */
    HEADER_NARROW,  /* that address in 32 bits */
    HEADER_COMPACT, /* in the mark word */
};

struct guide {
    struct runtime_host host;
    struct hotspot vm;
    struct java_classes classes;
    bool knows_classes;
    struct claim_list regions;

    enum header_form header;
    uint64_t class_base, class_shift;
    uint64_t mirrored_class; /* in a java.lang.Class, the offset of the class that it stands for */

    struct elf_range array; /* the items of the last long[], whose header may be far behind */
    uint64_t unnamed_at;    /* the last word that was in no field */
    struct name name;
    /* By the word's address. They are kept, since the collector may move on before they are asked
     * for. */
    struct table holders;
    struct string_pool strings;
};

/* The JDK keeps one address in several objects, such as a buffer, its views and its cleaner. They
 * are one holder, named after the class that programs know. */
static const char *const platform_packages[] = {"java.", "jdk.", "sun."};
static const struct {
    const char *declaring, *holder;
} platform_holders[] = {
    {"java.nio.Buffer", "java.nio.DirectByteBuffer"},
    {"java.util.zip.ZStreamRef", "java.util.zip.Inflater or Deflater"},
};

static void read_header_form(struct guide *guide, const struct vm_structs *structs)
{
    static const char *const places[][3] = {
        {"CompressedKlassPointers", "_base", "_shift"},
        {"CompressedKlassPointers", "_narrow_klass._base", "_narrow_klass._shift"},
        {"Universe", "_narrow_klass._base", "_narrow_klass._shift"},
    };
    struct remote *remote = guide->host.remote;

    if (vm_flag(remote, structs, "UseCompactObjectHeaders", 1, false))
        guide->header = HEADER_COMPACT;
    else if (vm_flag(remote, structs, "UseCompressedClassPointers", 1, true))
        guide->header = HEADER_NARROW;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        guide->class_base |=
            vm_get(remote, 0, vm_structs_field(structs, places[i][0], places[i][1]));
        guide->class_shift |=
            vm_get(remote, 0, vm_structs_field(structs, places[i][0], places[i][2])) % 32;
    }
    guide->mirrored_class =
        vm_get(remote, 0, vm_structs_field(structs, "java_lang_Class", "_klass_offset"));
}

static struct claim_list read_regions(const struct guide_host *host,
                                      const struct loaded_code *module)
{
    struct owner_answer answer = {0};
    struct inquiry inquiry = {host->target, host->vmas, module, &answer, .page_bytes = page_size()};
    struct claim_list kept = {0};

    inquiry_run(&inquiry, &hotspot_owner);
    hotspot_owner.release(inquiry.state);
    vec_for_each (claim, &answer.ranges.claims) {
        if (strcmp(claim->category, CATEGORY_THREAD) != 0)
            vec_push(&kept.claims, *claim);
    }
    vec_free(&answer.ranges.claims);
    vec_free(&answer.blocks);
    return kept;
}

static void *guide_open(const struct guide_host *host, const struct loaded_code *module)
{
    struct vm_structs_symbols symbols;
    struct vm_structs structs = {0};

    if (!vm_structs_locate(&(struct runtime_module){.file = module->file, .bias = module->bias},
                           &symbols))
        return NULL;

    struct guide *guide = mem_alloc(1, sizeof(*guide));

    guide->host =
        (struct runtime_host){.target = host->target, .remote = remote_create(host->target)};
    guide->vm = (struct hotspot){.host = &guide->host, .symbols = symbols};
    guide->regions = read_regions(host, module);
    guide->knows_classes = hotspot_read_layout(&guide->vm, NULL) == 0 &&
                           vm_structs_read(guide->host.remote, &symbols, &structs) &&
                           java_classes_open(&guide->classes, &guide->vm, &structs);
    read_header_form(guide, &structs);
    vm_structs_release(&structs);
    return guide;
}

static void guide_close(void *self)
{
    struct guide *guide = self;

    java_classes_release(&guide->classes);
    vec_free(&guide->regions.claims);
    table_release(&guide->holders);
    pool_release(&guide->strings);
    remote_destroy(guide->host.remote);
    free(guide);
}

/* A later claim overrides an earlier one. */
static const struct claim *region_at(const struct guide *guide, uint64_t address)
{
    for (size_t i = guide->regions.claims.count; i-- > 0;) {
        const struct claim *region = &guide->regions.claims.items[i];

        if (address >= region->start && address < region->end)
            return region;
    }
    return NULL;
}

static bool is_java_heap(const struct claim *region)
{
    return region && strcmp(region->category, CATEGORY_JAVA_HEAP) == 0;
}

/* Most words are no header, and are spared the reading of a class. */
static const struct java_class *class_of(struct guide *guide, uint64_t object)
{
    uint64_t mark = remote_u64(guide->host.remote, object);
    uint64_t klass = remote_u64(guide->host.remote, object + sizeof(mark));

    if (guide->header != HEADER_WIDE) {
        uint64_t narrow =
            guide->header == HEADER_COMPACT ? mark >> COMPACT_CLASS_SHIFT : (uint32_t)klass;

        klass = narrow ? guide->class_base + (narrow << guide->class_shift) : 0;
    }

    const struct claim *region = region_at(guide, klass);

    return region && !is_java_heap(region) ? java_class_at(&guide->classes, klass) : NULL;
}

static void name_holder(struct name *name, const struct java_class *class,
                        const struct java_class *declaring, const struct long_field *field)
{
    for (size_t i = 0; i < ARRAY_SIZE(platform_holders); i++) {
        if (strcmp(declaring->name, platform_holders[i].declaring) == 0) {
            name_printf(name, "%s", platform_holders[i].holder);
            return;
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(platform_packages); i++) {
        if (starts_with(class->name, platform_packages[i])) {
            name_add(name, class->name, strcspn(class->name, "$"));
            return;
        }
    }
    name_printf(name, "%s.%s", class->name, field->name);
}

/* Sets guide->name if the object has a field of its own, or a static one, at that offset. */
static bool name_field(struct guide *guide, uint64_t object, const struct java_class *class,
                       uint64_t offset)
{
    bool is_static = offset >= class->bytes;

    if (is_static)
        class = strcmp(class->name, "java.lang.Class") == 0
                    ? java_class_at(&guide->classes,
                                    remote_u64(guide->host.remote, object + guide->mirrored_class))
                    : NULL;
    for (const struct java_class *declaring = class; declaring;
         declaring = is_static ? NULL : declaring->super) {
        const struct long_field *field = java_class_field(declaring, offset, is_static);

        if (field) {
            name_holder(&guide->name, class, declaring, field);
            return true;
        }
    }
    return false;
}

/* Its length follows the class, whatever padding there is after that. */
static struct elf_range items_of(const struct guide *guide, uint64_t array,
                                 const struct java_class *class)
{
    static const uint8_t length_offsets[] = {
        [HEADER_WIDE] = 16, [HEADER_NARROW] = 12, [HEADER_COMPACT] = 8};
    int32_t length = (int32_t)remote_u32(guide->host.remote, array + length_offsets[guide->header]);

    return (struct elf_range){array + class->bytes, MAX(length, 0) * sizeof(uint64_t)};
}

static bool is_within(struct elf_range range, uint64_t address)
{
    return address - range.vaddr < range.size;
}

/* Sets guide->name for a field, or guide->array for an item of a long[]. */
static bool look_back(struct guide *guide, uint64_t address, uint64_t most)
{
    for (uint64_t back = sizeof(uint64_t); back <= most; back += sizeof(uint64_t)) {
        const struct java_class *class = class_of(guide, address - back);

        if (!class)
            continue;
        if (name_field(guide, address - back, class, back))
            return true;
        if (strcmp(class->name, "[J") == 0 &&
            is_within(items_of(guide, address - back, class), address)) {
            guide->array = items_of(guide, address - back, class);
            return true;
        }
    }
    return false;
}

/* Sets guide->name, or returns false. A byte[] may be full of addresses, so what was searched in
 * vain for one word is mostly spared for the next. */
static bool name_word(struct guide *guide, const struct claim *heap, uint64_t address)
{
    uint64_t most = MIN(MAX(address - guide->unnamed_at, LEAST_BYTES_BACK), MAX_BYTES_BACK);

    guide->name.length = 0;
    if (!is_within(guide->array, address) &&
        !look_back(guide, address, MIN(most, address - heap->start))) {
        guide->unnamed_at = address;
        return false;
    }
    if (!guide->name.length)
        name_printf(&guide->name, "long[]");
    return true;
}

static enum guided_word guide_judge(void *self, uint64_t address)
{
    struct guide *guide = self;
    const struct claim *region = region_at(guide, address);

    if (!guide->knows_classes || !is_java_heap(region))
        return WORD_UNJUDGED;
    if (!name_word(guide, region, address))
        return WORD_LEFT_OVER;
    table_put(&guide->holders, address, (void *)pool_intern(&guide->strings, guide->name.text));
    return WORD_FIELD;
}

/* The JVM's other regions go by the names of their rows. */
static const char *guide_holder_at(void *self, uint64_t address)
{
    struct guide *guide = self;
    const struct claim *region = region_at(guide, address);
    const char *holder = table_get(&guide->holders, address);

    return holder ?: region ? region->category : NULL;
}

const struct heap_guide hotspot_guide = {
    .open = guide_open,
    .close = guide_close,
    .judge = guide_judge,
    .holder_at = guide_holder_at,
};
