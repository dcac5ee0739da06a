// The target, its totals, findings, categories and JIT code.

function endingText(target)
{
    if (target.oom_killed)
        return "killed for lack of memory (OOM)";
    if (target.signal !== null)
        return `killed by signal ${target.signal}`;
    if (target.exit_code !== null)
        return `exit code ${target.exit_code}`;
    return target.exited ? "exited" : "";
}

const overheadText = percent => `overhead ${percent < 0.1 ? "<0.1" : percent.toFixed(1)}%`;
const programText = target => target.program || target.command || "Heap";

function showTarget({report, members})
{
    const {target, categories, mode, started_at, duration_ms, estimated, overhead_percent} = report;
    const name = members ? `Family of ${programText(target)}`
                         : programText(target) + (target.pid > 0 ? `, pid ${target.pid}` : "");
    const run =
        categories.length || members
            ? [ `${mode} mode`, estimated && "estimated", overhead_percent !== null && overheadText(overhead_percent), started_at, durationText(duration_ms) ]
            : [];
    document.title = `${name} – nmtbpf`;
    byId("program").textContent = name;
    byId("command").textContent = byId("command").title = target.command ?? "";
    byId("facts").replaceChildren(
        ...[target.runtime, target.allocator, ...run, endingText(target)].filter(Boolean).map(
            fact => element("span", fact)));
}

function showTiles({total, categories, jit, estimated, hugetlb_bytes, outside_rss, cgroup})
{
    const {malloc} = total;
    const peakTime = malloc.peak_at_ms === null ? "" : `, after ${durationText(malloc.peak_at_ms)}`;
    const traced = malloc.live_bytes !== null;
    const tiles = [
        tile("Resident", bytesText(total.resident_bytes),
             `peak ${bytesText(total.peak_resident_bytes)}`),
        total.swap_bytes > 0 && tile("Swapped", bytesText(total.swap_bytes), "beside resident"),
        total.huge_page_bytes > 0 &&
            tile("Huge pages", bytesText(total.huge_page_bytes), "within resident"),
        hugetlb_bytes > 0 && tile("Hugetlb", bytesText(hugetlb_bytes), "beside resident"),
        ...rowTiles({total, outside_rss}),
        tile("Committed", bytesText(total.committed_bytes),
             `${bytesText(total.reserved_bytes)} reserved`),
        tile("Live malloc", marked(bytesText, malloc.live_bytes, estimated),
             !traced                    ? "calls were not traced"
             : malloc.live_margin_bytes ? `± ${bytesText(malloc.live_margin_bytes)}`
                                        : `in ${counted(malloc.live_count, "block", estimated)}`),
        malloc.peak_bytes !== null &&
            tile("Peak malloc", bytesText(malloc.peak_bytes),
                 `in ${counted(malloc.count_at_peak, "block")}${peakTime}`),
        malloc.allocated_bytes !== null &&
            tile("Allocated", marked(bytesText, malloc.allocated_bytes, estimated),
                 `by ${counted(malloc.allocated_count, "call", estimated)}`),
        cgroup && tile("Cgroup", bytesText(cgroup.charged_bytes), limitText(cgroup)),
        jit && tile("JIT code", bytesText(jit.code_bytes), `${countText(jit.entries)} entries`),
    ];
    byId("tiles").replaceChildren(...categories.length ? tiles.filter(Boolean) : []);
}

function findingRow(tone, badge, ...content)
{
    return element("div.finding", element(`span.badge.${tone}`, badge), element("div", ...content));
}

function peakSites({peak_at_ms, sites})
{
    const held = site =>
        element("li", `${bytesText(site.amount)} `, element("span.code", site.where));
    return peak_at_ms !== null && element("div", `At the peak, after ${durationText(peak_at_ms)}:`,
                                          element("ol.stack", ...sites.map(held)));
}

function limitRow(limit)
{
    const figure = limit.unit === "count" ? countText : bytesText;
    const failed = limit.status === "fail";
    const subject = `${limit.program}: ${limit.category ?? "total"} ${limit.key}`;
    const actual = marked(figure, limit.actual, limit.estimated);
    return findingRow(failed ? "alert" : "warning", failed ? "Over limit" : "Not judged",
                      `${subject} is ${actual}; the limit is ${limit.limit}. `, limit.reason,
                      peakSites(limit));
}

function causeRow({where, key, unit, amount, baseline, tests})
{
    const TESTS_SHOWN = 20;
    const figure = unit === "count" ? countText : bytesText;
    const size = baseline === null ? figure(amount) : `+${figure(amount - baseline)}`;
    const commands = tests.slice(0, TESTS_SHOWN).map(test => element("li.code", test.command));
    const summary = element("summary", element("span.code", where ?? "No one line"),
                            `: ${size} of ${key}, in ${counted(tests.length, "test")}`);
    return findingRow("alert", "Over limit",
                      element("details", summary, element("ol.stack", ...commands)));
}

// A suite's failures are told by cause, and one process's limit by limit.
function verdictRows({limits, causes, warnings, status})
{
    const byCause = causes.some(cause => cause.tests.length > 1);
    const listed = limit => limit.status !== "pass" && !(byCause && limit.status === "fail");
    return [
        ...byCause ? causes.map(causeRow) : [],
        ...limits.filter(listed).map(limitRow),
        status === "pass" && findingRow("good", "Limits", "Every limit is met."),
        ...warnings.map(text => findingRow("warning", "Limits", text)),
    ];
}

function estimateRow({bursts, estimated_since_ms, max_overhead_percent})
{
    const cost =
        max_overhead_percent ? `, as tracing every call cost over ${max_overhead_percent}%` : "";
    return findingRow(
        "warning", "Estimated", "Figures marked ~ come from sampling",
        bursts > 0 && ` in ${counted(bursts, "burst")}`, ".",
        estimated_since_ms > 0 &&
            ` Tracking changed to bursts after ${durationText(estimated_since_ms)}${cost}.`);
}

function showFindings({report, sites})
{
    const FIRST_SHOWN = 5;
    const findings = report.findings.map(({kind, text, site}) => {
        const stack = sites[site] && stackList(sites[site]);
        return findingRow("alert", kind,
                          stack ? element("details", element("summary", text), stack) : text);
    });
    const rest = findings.splice(FIRST_SHOWN);
    const losses = Object.entries(report.losses).map(([ cause, n ]) => `${countText(n)} ${cause}`);
    const rows = [
        ...report.check ? verdictRows(report.check) : [],
        report.check && report.check.outside_malloc_bytes !== null &&
            element(
                "p.hint",
                `Outside malloc, memory grew by ${bytesText(report.check.outside_malloc_bytes)}.`),
        ...findings,
        rest.length &&
            element("details", element("summary", counted(rest.length, "smaller finding")),
                    ...rest),
        !report.complete &&
            findingRow("warning", "Loss",
                       `Events were lost, so figures may be wrong: ${losses.join(", ")}`),
        report.estimated && estimateRow(report),
        ...report.warnings.map(text => findingRow("warning", "Warning", text)),
    ].filter(Boolean);
    fillSection("findings", ...rows.length ? rows : [ element("p.hint", "Nothing was found.") ]);
}

// As category_is_estimated has it.
const restsOnBlocks = name => name === "Malloc Untracked" || name === "Malloc Overhead";
const categoryIsEstimated = ({estimated}, {name, malloc}) =>
    estimated && (malloc.live_bytes > 0 || malloc.live_margin_bytes > 0 || restsOnBlocks(name));

function showCategories({report, colourOf, members}, open)
{
    const name = text => element("span", swatch(colourOf(text)), text);
    const most = largest(report.categories, each => each.resident_bytes);
    const estimated = each => categoryIsEstimated(report, each);
    const live = (bytes, {malloc}) => liveText(bytes, malloc.live_margin_bytes, report.estimated);
    const resident =
        residentColumn(each => each.resident_bytes, each => each.resident_margin_bytes, estimated);
    const apportioned = each => estimated(each) || each.resident_margin_bytes > 0;
    // Added up over a family, these would count a shared page many times.
    const sizes = [
        report.total.swap_bytes > 0 && bytesColumn("Swapped", each => each.swap_bytes),
        report.total.huge_page_bytes > 0 && bytesColumn("Huge pages", each => each.huge_page_bytes),
        droppableBytes(report.total) >= NOTABLE_BYTES && bytesColumn("Droppable", droppableBytes),
        sharedBytes(report.total) >= NOTABLE_BYTES && bytesColumn("Pss", each => each.pss_bytes),
        bytesColumn("Peak resident", each => each.peak_resident_bytes, estimated),
        bytesColumn("Committed", each => each.committed_bytes, estimated),
        bytesColumn("Reserved", each => each.reserved_bytes, estimated),
    ];
    const columns = [
        {title : "Category", value : each => each.name, show : name, classes : ".text"},
        members ? {...resident, title : "Pss"} : resident,
        meterColumn(each => each.resident_bytes / most),
        ...members ? [ bytesColumn("Private", each => each.private_bytes, apportioned) ] : sizes,
        {title : "Live malloc", value : each => each.malloc.live_bytes, show : live},
        countColumn("Blocks", each => each.malloc.live_count, () => report.estimated),
        report.total.malloc.peak_bytes !== null &&
            bytesColumn("Peak malloc", each => each.malloc.peak_bytes),
    ].filter(Boolean);
    const decorate = (row, category) => onActivate(row, () => open(category.name));
    fillSection("categories", report.categories.length &&
                                  table(columns, report.categories, {sort : 1, decorate}));
}

function showJit({jit})
{
    const columns = [
        {title : "Kind", value : kind => kind.name, classes : ".text"},
        bytesColumn("Size", kind => kind.code_bytes),
        meterColumn(kind => kind.code_bytes / jit.code_bytes),
        countColumn("Entries", kind => kind.entries),
    ];
    const map = jit?.perf_map ? ` The perf map is ${jit.perf_map}.` : "";
    fillSection("jit", jit && element("p.hint", `Live code of ${jit.runtime}.${map}`),
                jit && table(columns, jit.kinds, {sort : 1}));
}
