/* The names of classes, of their files and of methods. The fields of a class's object move with
 * every version, so they are found by what they hold for a class that every image has. */
#include "tables.h"

#define KNOWN_CLASS "java.lang.String"
#define KNOWN_FILE "String.java"
/* Twice what the fields of a class, or of its companion, take in 25. */
#define MAX_FIELD_BYTES 320
/* An image of 100 MB has some 30,000 of either. */
#define MAX_NAMES (1 << 20)

struct class_fields {
    unsigned name;
    unsigned companion; /* the object that has the file's name; 0 for the class itself */
    unsigned file;      /* 0 if it was not found */
};

static bool holds_text(struct objects *objects, uint64_t field, const char *wanted)
{
    char text[JAVA_TEXT_BYTES];

    return objects_text(objects, objects_follow(objects, field), text) && strcmp(text, wanted) == 0;
}

static unsigned field_with_text(struct objects *objects, uint64_t object, const char *wanted)
{
    unsigned step = objects->layout.reference_bytes;

    for (unsigned field = step; object && field < MAX_FIELD_BYTES; field += step) {
        if (holds_text(objects, object + field, wanted))
            return field;
    }
    return 0;
}

/* Returns the known class, or 0. Only fields in which the last class has a String are tried. */
static uint64_t find_name_field(struct objects *objects, struct java_array classes, unsigned *field)
{
    uint64_t sample = objects_element(objects, classes, classes.length - 1);
    unsigned step = objects->layout.reference_bytes;

    for (*field = step; sample && *field < MAX_FIELD_BYTES; *field += step) {
        if (objects_class(objects, objects_follow(objects, sample + *field)) !=
            objects->layout.string_class)
            continue;
        for (uint32_t i = 0; i < classes.length; i++) {
            uint64_t class = objects_element(objects, classes, i);

            if (class && holds_text(objects, class + *field, KNOWN_CLASS))
                return class;
        }
    }
    return 0;
}

static uint64_t companion_of(struct objects *objects, uint64_t class, unsigned field)
{
    return field ? objects_follow(objects, class + field) : class;
}

static bool find_fields(struct objects *objects, struct java_array classes,
                        struct class_fields *fields)
{
    uint64_t known = find_name_field(objects, classes, &fields->name);

    for (unsigned at = 0; known && !fields->file && at < MAX_FIELD_BYTES;
         at += objects->layout.reference_bytes) {
        fields->companion = at;
        fields->file = field_with_text(objects, companion_of(objects, known, at), KNOWN_FILE);
    }
    return known;
}

static const char *keep_text(struct objects *objects, uint64_t string, struct java_names *names)
{
    char text[JAVA_TEXT_BYTES];

    return objects_text(objects, string, text) && *text ? pool_intern(&names->strings, text) : NULL;
}

static const char *keep_field(struct objects *objects, uint64_t object, unsigned field,
                              struct java_names *names)
{
    return object && field ? keep_text(objects, objects_follow(objects, object + field), names)
                           : NULL;
}

bool java_names_read(struct objects *objects, struct java_array classes, struct java_array methods,
                     uint64_t bytes, struct java_names *names)
{
    struct class_fields fields = {0};

    if (classes.length > MAX_NAMES || methods.length > MAX_NAMES ||
        !objects_learn_strings(objects, objects_element(objects, methods, methods.length - 1),
                               bytes) ||
        !find_fields(objects, classes, &fields))
        return false;
    for (uint32_t i = 0; i < classes.length; i++) {
        uint64_t class = objects_element(objects, classes, i);
        uint64_t companion = class ? companion_of(objects, class, fields.companion) : 0;

        vec_push(&names->classes,
                 (struct java_class){keep_field(objects, class, fields.name, names),
                                     keep_field(objects, companion, fields.file, names)});
    }
    for (uint32_t i = 0; i < methods.length; i++)
        vec_push(&names->methods, keep_text(objects, objects_element(objects, methods, i), names));
    return !objects->failed;
}
