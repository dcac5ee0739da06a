// The room below the kernel's limits, and the calls that found none.
/* global bytesText, countText, counted, durationText, fillSection, findingRow, meterColumn, table
 */
/* exported showHeadroom */

const LIMIT_NAMES = new Map([
    [ "cgroup", "Cgroup" ],
    [ "cgroup_high", "memory.high of cgroup" ],
    [ "mappings", "Mappings (vm.max_map_count)" ],
    [ "address_space", "Address space (RLIMIT_AS)" ],
    [ "data", "Data (RLIMIT_DATA)" ],
]);

function failedText({failed_allocations : failed, estimated})
{
    if (!(failed?.malloc_count > 0 || failed?.mapping_count > 0))
        return null;
    const calls = [
        failed.malloc_count !== null &&
            (estimated ? "At least " : "") + counted(failed.malloc_count, "malloc call"),
        counted(failed.mapping_count, "mapping call"),
    ].filter(Boolean);
    const last = ` The last asked for ${bytesText(failed.last_bytes)} in ${failed.last_where}.`;
    return `${calls.join(" and ")} got no memory.${failed.last_where ? last : ""}`;
}

function showHeadroom(report)
{
    const name = ({kind, cgroup}) => `${LIMIT_NAMES.get(kind) ?? kind} ${cgroup ?? ""}`.trim();
    const amount = (figure, {unit}) => (unit === "bytes" ? bytesText : countText)(figure);
    const columns = [
        {title : "Limit on", value : name, classes : ".text"},
        {title : "Room", value : each => each.room, show : amount},
        {title : "Limit", value : each => each.limit, show : amount},
        meterColumn(each => each.used / each.limit),
        {title : "Growth a minute", value : each => each.growth_per_minute, show : amount},
        {title : "Time left", value : each => each.time_to_limit_ms, show : durationText},
    ];
    const failed = failedText(report);
    fillSection("headroom", failed && findingRow("warning", "Failed", failed),
                report.headroom.length && table(columns, report.headroom));
}
