/* From a walked stack to a category and a site. */
#pragma once

#include "site_table.bpf.h"
#include "unwind.bpf.h"

struct name_match {
    struct tracked who;
};

static long match_thread_rule(__u32 index, struct name_match *match)
{
    const struct glob_rule *rule = bpf_map_lookup_elem(&thread_rules, &index);
    struct thread *thread = match->who.thread;
    const __u8 *name = (const __u8 *)thread->name;
    __u64 states = 1;

    if (!rule)
        return 1;
    for (int i = 0; i < THREAD_NAME_BYTES && name[i]; i++)
        states = glob_step(rule, states, name[i]);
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

    if (!settings.thread_rules)
        return CATEGORY_ID_NONE;
    bpf_get_current_comm(name, sizeof(name));
    if (name[0] != thread->name[0] || name[1] != thread->name[1]) {
        thread->name[0] = name[0];
        thread->name[1] = name[1];
        thread->name_category = CATEGORY_ID_NONE;
        bpf_loop(settings.thread_rules, match_thread_rule, &match, 0);
    }
    return thread->name_category;
}

static __always_inline __u32 first_category(const struct walk *walk, __u32 by_thread, __u32 builtin)
{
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

/* `builtin` is a category that the kind of memory implies, or CATEGORY_ID_NONE. */
static __always_inline __u32 choose_category(const struct tracked *who, __u32 builtin)
{
    return first_category(&who->thread->walk, category_of_thread(who), builtin);
}

static __always_inline __u64 find_or_add_site(const struct tracked *who, __u64 stack_hash,
                                              struct site_counters *site)
{
    site->hash =
        mix_hash(stack_hash, (__u64)site->category << 16 | site->is_mapping << 8 | site->end);
    return site_with_hash(site->hash) ?: add_site(who, site);
}

/* The id of the site for the stack that was just walked. */
static __always_inline __u64 find_site(const struct tracked *who, __u32 category, bool is_mapping)
{
    const struct walk *walk = &who->thread->walk;
    struct site_counters site = {
        .epoch = who->epoch, .category = category, .is_mapping = is_mapping, .end = walk->end};
    __u64 id = find_or_add_site(who, walk->hash, &site);

    if (id)
        return id;
    __sync_fetch_and_add(&who->process->sites_dropped, 1);
    spoil_shape(&who->thread->walk);
    site.end = WALK_DROPPED;
    return find_or_add_site(who, who->epoch, &site);
}

/* Gives an allocation its category and its site. False if it is the allocator's own. */
static __always_inline bool find_origin(const struct tracked *who, struct cursor start,
                                        __u32 builtin, struct alloc_call *call)
{
    struct walk *walk = &who->thread->walk;
    __u32 by_thread = category_of_thread(who);
    __u64 context = (__u64)by_thread << 32 | builtin;

    walk->at = start;
    begin_shape(walk, code_salt(who));
    if (recall_stack(who, context, call))
        return true;
    walk_stack(who);
    if (walk->inside & INSIDE_ALLOCATION)
        return false;
    call->category = first_category(walk, by_thread, builtin);
    call->site = find_site(who, call->category, false);
    remember_stack(walk, context, call);
    return true;
}
