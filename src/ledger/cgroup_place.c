/* From a process to the folder of its memory cgroup. */
#include "nmtbpf/ledger/cgroup.h"

static bool list_has(char *list, const char *wanted)
{
    for (const char *item; (item = strsep(&list, ","));) {
        if (strcmp(item, wanted) == 0)
            return true;
    }
    return false;
}

/* "ID:CONTROLLERS:PATH". A host with both versions has the controller in v1, if that lists it. */
static bool find_path(const char *membership, struct cgroup_place *place)
{
    AUTO_FREE char *copy = mem_strdup(membership);

    place->version = 0;
    for (char *rest = copy, *line; place->version != 1 && (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");

        char *controllers = strsep(&line, ":");
        int version = !line ? 0 : !*controllers ? 2 : list_has(controllers, "memory");

        if (version && *line == '/' && strlen(line) < sizeof(place->path)) {
            place->version = version;
            snprintf(place->path, sizeof(place->path), "%s", line);
        }
    }
    return place->version;
}

/* mountinfo writes a space as \040. */
static char *unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in; out++) {
        bool escaped = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;

        *out = (char)(escaped ? (in[1] & 7) << 6 | (in[2] & 7) << 3 | (in[3] & 7) : *in);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* "ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS" */
static bool try_mount(char *line, struct cgroup_place *place)
{
    char *tail = strstr(line, " - "), *fields[5];

    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        fields[i] = strsep(&line, " ");

    const char *type = strsep(&tail, " ");

    strsep(&tail, " ");
    if (!fields[4] || strcmp(type, place->version == 1 ? "cgroup" : "cgroup2") != 0 ||
        (place->version == 1 && !list_has(tail, "memory")))
        return false;

    const char *root = strcmp(unescape(fields[3]), "/") == 0 ? "" : fields[3];

    if (!starts_with(place->path, root))
        return false;

    const char *below = place->path + strlen(root);

    /* A cgroup outside nmtbpf's namespace has a path that climbs. */
    if ((*below && *below != '/') || strcmp(below, "/..") == 0 || starts_with(below, "/../"))
        return false;
    place->mount_length = strlen(unescape(fields[4]));
    return (size_t)snprintf(place->folder, sizeof(place->folder), "%s%s", fields[4],
                            strcmp(below, "/") == 0 ? "" : below) < sizeof(place->folder);
}

bool cgroup_locate(const char *membership, const char *mounts, struct cgroup_place *place)
{
    AUTO_FREE char *copy = mem_strdup(mounts);

    if (!find_path(membership, place))
        return false;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        if (try_mount(line, place))
            return true;
    }
    return false;
}
