#include "findings.h"

#include "nmtbpf/base/shared.h"

#define MOST_PROGRAMS 4096

struct family_join {
    struct joined_sites *sites;
    struct joined_findings findings; /* of the ended */
    struct table programs;           /* of struct program_votes */
    struct report *ended; /* has their losses, whether any was estimated, and `members` */
    int64_t allocated_bytes, allocated_count; /* by all, as last reported */
};

struct family_join *family_join_create(void)
{
    struct family_join *join = mem_alloc(1, sizeof(*join));

    join->sites = joined_sites_create();
    join->ended = report_create();
    return join;
}

void family_join_destroy(struct family_join *join)
{
    joined_findings_release(&join->findings);
    table_release(&join->programs);
    report_release(join->ended);
    shared_release(join->sites);
    free(join);
}

void family_member_update(struct family_join *join, struct family_member *member,
                          struct report *report)
{
    if (member->report == report)
        return;
    report_release(member->report);
    member->report = report_retain(report);
    joined_sites_match(join->sites, member);
}

void family_member_release(struct family_member *member)
{
    report_release(member->report);
    vec_free(&member->sites);
}

static void add_doubts(struct family_join *join, struct report *to, const struct report *process)
{
    to->estimated |= process->estimated;
    vec_for_each (loss, &process->losses)
        report_add_loss(to, joined_text(join->sites, loss->cause), loss->count);
}

void family_join_add_ended(struct family_join *join, const struct family_member *member,
                           const struct process_life *life)
{
    const struct report *process = member->report;
    const char *name = joined_text(join->sites, process->target.program);
    struct program_votes *program = table_get(&join->programs, (uintptr_t)name);
    struct family_members *ended = &join->ended->members;

    if (!program && join->programs.count < MOST_PROGRAMS) {
        program = arena_alloc(&join->ended->arena, 1, sizeof(*program));
        program->program = name;
        table_put(&join->programs, (uintptr_t)name, program);
    }
    if (program)
        program_vote(program, life);
    joined_sites_add_ended(join->sites, member, life);
    joined_findings_add(&join->findings, join->sites, member, &join->programs);
    add_doubts(join, join->ended, process);
    ended->ended_count++;
    ended->ended_allocated_bytes += MAX(process->total.malloc.allocated_bytes, 0);
    ended->ended_allocated_count += MAX(process->total.malloc.allocated_count, 0);
}

/* With the total's, these make counters: they have a process that has just gone, and never fall. */
static void count_allocations(struct family_join *join, const struct family_member *const *members,
                              size_t count, struct report *family)
{
    const struct malloc_usage *living = &family->total.malloc;
    int64_t bytes = join->ended->members.ended_allocated_bytes;
    int64_t calls = join->ended->members.ended_allocated_count;

    for (size_t i = 0; living->allocated_bytes >= 0 && i < count; i++) {
        bytes += MAX(members[i]->report->total.malloc.allocated_bytes, 0);
        calls += MAX(members[i]->report->total.malloc.allocated_count, 0);
    }
    if (living->allocated_bytes >= 0) {
        join->allocated_bytes = MAX(join->allocated_bytes, bytes);
        join->allocated_count = MAX(join->allocated_count, calls);
        bytes = MAX(join->allocated_bytes - living->allocated_bytes, 0);
        calls = MAX(join->allocated_count - living->allocated_count, 0);
    }
    family->members.ended_allocated_bytes = bytes;
    family->members.ended_allocated_count = calls;
}

void family_join_report(struct family_join *join, const struct family_member *const *members,
                        size_t count, struct report *family)
{
    const struct family_members *ended = &join->ended->members;
    struct joined_findings findings = {0};

    family->members.ended_count = ended->ended_count;
    count_allocations(join, members, count, family);
    add_doubts(join, family, join->ended);
    report_add_recycled(family, joined_sites_report(join->sites, members, count, family),
                        &join->programs);
    joined_findings_copy(&findings, &join->findings);
    for (size_t i = 0; i < count; i++) {
        add_doubts(join, family, members[i]->report);
        joined_findings_add(&findings, join->sites, members[i], &join->programs);
    }
    joined_findings_report(&findings, family);
    joined_findings_release(&findings);
}
