#include "groups.h"

#include "nmtbpf/base/file.h"

#define MOUNTS_LIMIT (64 << 20)
#define MOST_GROUPS 16384
#define MOST_DEPTH 64
/* At its limit a cgroup's charge stands still while, say, tmpfs takes the place of its cache. */
#define SCANS_BETWEEN_READS 16
/* Apart from those of processes. */
#define FIRST_ID (1ULL << 62)

static void destroy(struct group *group)
{
    free(group->path);
    free(group->folder);
    free(group);
}

void groups_release(struct groups *groups)
{
    vec_for_each (group, &groups->all)
        destroy(*group);
    vec_free(&groups->all);
    table_release(&groups->by_folder);
    free(groups->mounts);
}

/* A host of containers has thousands of others. */
static char *read_cgroup_mounts(int proc_fd)
{
    AUTO_FREE char *all = NULL;
    mem_text kept = {0};
    FILE *out = mem_text_open(&kept);

    file_read(proc_fd, "self/mountinfo", MOUNTS_LIMIT, &all, NULL);
    for (char *rest = all, *line; (line = strsep(&rest, "\n"));) {
        if (strstr(line, " - cgroup"))
            fprintf(out, "%s\n", line);
    }
    fclose(out);
    return kept.items;
}

static uint64_t key_of(const char *folder)
{
    return hash_text(0, folder);
}

/* NULL for one that has no charge of its own. */
static struct group *add(struct groups *groups, const struct cgroup_place *place)
{
    struct cgroup_level level = {0};

    if (groups->all.count == MOST_GROUPS ||
        !cgroup_read_level(place->version, place->folder, false, &level))
        return NULL;

    struct group *group = mem_alloc(1, sizeof(*group));

    group->id = FIRST_ID + groups->made++;
    group->key = key_of(place->folder);
    group->version = place->version;
    group->path = mem_strdup(place->path);
    group->folder = mem_strdup(place->folder);
    group->level = level;
    table_put(&groups->by_folder, group->key, group);
    return group;
}

struct group *groups_find(struct groups *groups, const char *membership)
{
    struct group *added[MOST_DEPTH], *known = NULL;
    struct cgroup_place place;
    size_t count = 0;

    if (!groups->mounts)
        groups->mounts = read_cgroup_mounts(groups->proc_fd);
    if (!cgroup_locate(membership, groups->mounts, &place))
        return NULL;
    do {
        known = table_get(&groups->by_folder, key_of(place.folder));
        if (!known && count < MOST_DEPTH && (added[count] = add(groups, &place)))
            count++;
    } while (!known && cgroup_move_to_parent(&place));
    for (; count; known = added[--count]) {
        added[count - 1]->parent = known;
        vec_push(&groups->all, added[count - 1]);
    }
    return known;
}

void group_stir(struct group *group)
{
    for (; group && !group->is_stirred; group = group->parent)
        group->is_stirred = true;
}

bool groups_scan(struct groups *groups, int64_t now_ms)
{
    bool some_are_gone = false;

    groups->scans++;
    vec_for_each (each, &groups->all) {
        struct group *group = *each;
        struct cgroup_level before = group->level;
        bool is_quiet = !group->is_stirred && (groups->scans + group->id) % SCANS_BETWEEN_READS;

        group->is_stirred = false;
        /* A unit that is restarted gets a new cgroup at the old path. */
        group->is_gone =
            (group->parent && group->parent->is_gone) ||
            !cgroup_read_level(group->version, group->folder, is_quiet, &group->level) ||
            group->level.inode != before.inode;
        some_are_gone |= group->is_gone;
        /* What has reached its limit once is not a harmless saw the next time. */
        if (group->level.oom_kills != before.oom_kills)
            group->trend = (struct trend){0};
        trend_add(&group->trend, now_ms, group->level.held_bytes);
    }
    return some_are_gone;
}

void groups_sweep(struct groups *groups)
{
    size_t kept = 0;

    vec_for_each (group, &groups->all) {
        if ((*group)->is_gone)
            destroy(table_remove(&groups->by_folder, (*group)->key));
        else
            groups->all.items[kept++] = *group;
    }
    groups->all.count = kept;
}
