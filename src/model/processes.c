#include "nmtbpf/model/processes.h"

struct process_list report_processes(const struct report *report)
{
    struct process_list list = {0};

    if (report)
        vec_push(&list, report);
    for (size_t i = 0; i < list.count; i++) {
        const struct report *parent = list.items[i];

        vec_for_each (child, &parent->children)
            vec_push(&list, *child);
    }
    return list;
}
