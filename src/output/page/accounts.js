// Unknown's regions, and what the cgroup is charged with.

function showUnknownRegions({unknown_regions : regions})
{
    const code = text => element("span.code", text);
    const columns = [
        {title : "Start", value : each => each.start, show : code, classes : ".text"},
        bytesColumn("Resident", each => each.resident_bytes),
        bytesColumn("Size", each => Number(BigInt(each.end) - BigInt(each.start))),
        bytesColumn("Swapped", each => each.swap_bytes),
        {title : "Access", value : each => each.permissions ?? "", show : code, classes : ".text"},
        {title : "Name", value : each => each.name ?? "", classes : ".text.wide"},
    ];
    fillSection("regions", regions.length && table("regions", columns, regions, {sort : 1}));
}

function limitText({charged_bytes, limit_bytes})
{
    return limit_bytes === null
               ? "no limit"
               : `${shareText(charged_bytes, limit_bytes)} of the ${bytesText(limit_bytes)} limit`;
}

function cgroupFacts(cgroup, outlook)
{
    const {swap_bytes, oom_kills} = cgroup;
    return [
        `${bytesText(cgroup.charged_bytes)} charged`,
        limitText(cgroup),
        cgroup.room_bytes !== null && `${bytesText(cgroup.room_bytes)} of room`,
        outlook,
        swap_bytes > 0 && `${bytesText(swap_bytes)} swapped`,
        oom_kills > 0 && counted(oom_kills, "OOM kill"),
    ].filter(Boolean)
        .join(", ");
}

function showCgroup({report : {cgroup}, members, words})
{
    const parts = cgroup && [
        [ `${members ? "The family" : "This process"}'s anonymous memory`, cgroup.process_bytes ],
        [ "Other processes' anonymous memory", cgroup.other_processes_bytes ],
        [ "Page cache", cgroup.page_cache_bytes ],
        [ "tmpfs and shared memory", cgroup.tmpfs_bytes ],
        [ "Kernel", cgroup.kernel_bytes ],
        [ "Other", cgroup.other_bytes ],
    ];
    const columns = [
        {title : "Charged for", value : ([ name ]) => name, classes : ".text"},
        bytesColumn("Size", ([, bytes ]) => bytes),
        meterColumn(([, bytes ]) => Math.max(bytes / cgroup.charged_bytes, 0)),
    ];
    fillSection("cgroup",
                cgroup &&
                    element("p.hint", `${cgroup.path}: ${cgroupFacts(cgroup, words.outlook)}.`),
                cgroup && table("cgroup", columns, parts));
}
