// The room below the kernel's limits, and the calls that found none.

const LIMIT_NAMES = new Map([
    [ "cgroup", "Cgroup" ],
    [ "cgroup_high", "memory.high of cgroup" ],
    [ "mappings", "Mappings (vm.max_map_count)" ],
    [ "address_space", "Address space (RLIMIT_AS)" ],
    [ "data", "Data (RLIMIT_DATA)" ],
]);

function showHeadroom({report, words : {failed}})
{
    const name = ({kind, cgroup}) => `${LIMIT_NAMES.get(kind) ?? kind} ${cgroup ?? ""}`.trim();
    const amount = (figure, {unit}) => (unit === "bytes" ? bytesText : countText)(figure);
    const forecast = [
        {title : "Growth a minute", value : each => each.growth_per_minute, show : amount},
        {title : "Time left", value : each => each.time_to_limit_ms, show : durationText},
    ];
    const columns = [
        {title : "Limit on", value : name, classes : ".text"},
        {title : "Room", value : each => each.room, show : amount},
        {title : "Limit", value : each => each.limit, show : amount},
        meterColumn(each => each.used / each.limit),
        ...report.target.exited ? [] : forecast,
    ];
    fillSection("headroom", failed && findingRow("warning", "Failed", failed),
                report.headroom.length && table("room", columns, report.headroom));
}
