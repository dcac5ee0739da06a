/* From a walked stack to a category and a site. */
#pragma once

#include "unwind.bpf.h"

struct name_match {
    struct tracked who;
};

static long match_thread_rule(__u32 index, struct name_match *match)
{
    const struct thread_rule *rule = bpf_map_lookup_elem(&thread_rules, &index);
    struct thread *thread = match->who.thread;
    const __u8 *name = (const __u8 *)thread->name;
    __u32 states = 1;

    if (!rule)
        return 1;
    for (int i = 0; i < THREAD_NAME_BYTES && name[i]; i++)
        states = (states & rule->advance[name[i]]) << 1 | (states & rule->stay);
    if (states & rule->accept) {
        __sync_fetch_and_or(&match->who.process->thread_rules_matched, 1U << (index & 31));
        if (!thread->name_category)
            thread->name_category = rule->category;
    }
    return 0;
}

/* A thread can be renamed at any time, so its name is compared on each call. */
static __always_inline __u32 category_of_thread(const struct tracked *who)
{
    struct thread *thread = who->thread;
    struct name_match match = {*who};
    __u64 name[THREAD_NAME_BYTES / 8];

    bpf_get_current_comm(name, sizeof(name));
    if (name[0] != thread->name[0] || name[1] != thread->name[1]) {
        thread->name[0] = name[0];
        thread->name[1] = name[1];
        thread->name_category = CATEGORY_ID_NONE;
        bpf_loop(settings.thread_rules, match_thread_rule, &match, 0);
    }
    return thread->name_category;
}

/* `builtin` is a category that the kind of memory implies, or CATEGORY_ID_NONE. */
static __always_inline __u32 choose_category(const struct tracked *who, __u32 builtin)
{
    const struct walk *walk = &who->thread->walk;
    __u32 by_thread = settings.thread_rules ? category_of_thread(who) : CATEGORY_ID_NONE;

    if (walk->rule)
        return walk->rule;
    if (by_thread)
        return by_thread;
    if (builtin)
        return builtin;
    if (walk->category)
        return walk->category;
    return walk->first_category ? walk->first_category : CATEGORY_ID_UNKNOWN;
}

static __always_inline __u64 site_key(__u64 hash, const struct site_counters *site)
{
    return mix_hash(hash, (__u64)site->category << 16 | site->is_mapping << 8 | site->end);
}

static __noinline __u64 add_site(const struct tracked *who, struct site_counters *site, __u64 key)
{
    /* The frames go first, so that user space finds them for every site that it sees. */
    if (site_count < settings.max_sites &&
        !bpf_map_update_elem(&stacks, &key, who->thread->walk.frames, BPF_ANY)) {
        long rc = bpf_map_update_elem(&sites, &key, site, BPF_NOEXIST);

        if (!rc)
            __sync_fetch_and_add(&site_count, 1);
        if (!rc || rc == -EEXIST)
            return key;
    }
    /* The table keeps room for one site without frames in each category. */
    __sync_fetch_and_add(&who->process->sites_dropped, 1);
    site->end = WALK_DROPPED;
    key = site_key(who->epoch, site);
    if (!bpf_map_lookup_elem(&sites, &key) && !bpf_map_update_elem(&sites, &key, site, BPF_NOEXIST))
        __sync_fetch_and_add(&site_count, 1);
    return key;
}

/* The key of the site for the stack that was just walked. */
static __always_inline __u64 find_site(const struct tracked *who, __u32 category, bool is_mapping)
{
    const struct walk *walk = &who->thread->walk;
    struct site_counters site = {
        .epoch = who->epoch, .category = category, .is_mapping = is_mapping, .end = walk->end};
    __u64 key = site_key(walk->hash, &site);

    return bpf_map_lookup_elem(&sites, &key) ? key : add_site(who, &site, key);
}
