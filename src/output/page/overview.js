// The target, its totals, findings, categories and JIT code.

function endingText(target)
{
    if (target.signal !== null)
        return `killed by signal ${target.signal}`;
    if (target.exit_code !== null)
        return `exit code ${target.exit_code}`;
    return target.exited ? "exited" : "";
}

const programText = target => target.program || target.command || "Heap";

function showTarget({target, categories, mode, started_at, duration_ms, estimated})
{
    const name = programText(target) + (target.pid > 0 ? `, pid ${target.pid}` : "");
    const run =
        categories.length
            ? [ `${mode} mode`, estimated && "estimated", started_at, durationText(duration_ms) ]
            : [];
    document.title = `${name} – nmtbpf`;
    byId("program").textContent = name;
    byId("command").textContent = byId("command").title = target.command ?? "";
    byId("facts").replaceChildren(
        ...[target.runtime, target.allocator, ...run, endingText(target)].filter(Boolean).map(
            fact => element("span", fact)));
}

function showTiles({total, categories, jit})
{
    const {malloc} = total;
    const traced = malloc.live_bytes !== null;
    const tiles = [
        tile("Resident", bytesText(total.resident_bytes),
             `peak ${bytesText(total.peak_resident_bytes)}`),
        tile("Committed", bytesText(total.committed_bytes),
             `${bytesText(total.reserved_bytes)} reserved`),
        tile("Live malloc", bytesText(malloc.live_bytes),
             traced ? `in ${counted(malloc.live_count, "block")}` : "calls were not traced"),
        traced && tile("Peak malloc", bytesText(malloc.peak_bytes),
                       `in ${counted(malloc.count_at_peak, "block")}`),
        traced && tile("Allocated", bytesText(malloc.allocated_bytes),
                       `by ${counted(malloc.allocated_count, "call")}`),
        jit && tile("JIT code", bytesText(jit.code_bytes), `${countText(jit.entries)} entries`),
    ];
    byId("tiles").replaceChildren(...categories.length ? tiles.filter(Boolean) : []);
}

function findingRow(tone, badge, ...content)
{
    return element("div.finding", element(`span.badge.${tone}`, badge), element("div", ...content));
}

function limitRow(limit)
{
    const figure = limit.unit === "count" ? countText : bytesText;
    const failed = limit.status === "fail";
    const subject = `${limit.program}: ${limit.category ?? "total"} ${limit.key}`;
    return findingRow(failed ? "alert" : "warning", failed ? "Over limit" : "Not judged",
                      `${subject} is ${figure(limit.actual)}; the limit is ${limit.limit}. `,
                      limit.reason);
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
        ...(report.check?.limits ?? []).filter(limit => limit.status !== "pass").map(limitRow),
        report.check?.status === "pass" && findingRow("good", "Limits", "Every limit is met."),
        ...findings,
        rest.length &&
            element("details", element("summary", counted(rest.length, "smaller finding")),
                    ...rest),
        !report.complete &&
            findingRow("warning", "Loss",
                       `Events were lost, so figures may be wrong: ${losses.join(", ")}`),
        ...report.warnings.map(text => findingRow("warning", "Warning", text)),
    ].filter(Boolean);
    fillSection("findings", ...rows.length ? rows : [ element("p.hint", "Nothing was found.") ]);
}

function showCategories({report, colourOf}, open)
{
    const name = text => element("span", swatch(colourOf(text)), text);
    const most = largest(report.categories, each => each.resident_bytes);
    const columns = [
        {title : "Category", value : each => each.name, show : name, classes : ".text"},
        bytesColumn("Resident", each => each.resident_bytes),
        {title : "", value : each => each.resident_bytes / most, show : meter, classes : ".wide"},
        bytesColumn("Peak resident", each => each.peak_resident_bytes),
        bytesColumn("Committed", each => each.committed_bytes),
        bytesColumn("Reserved", each => each.reserved_bytes),
        bytesColumn("Live malloc", each => each.malloc.live_bytes),
        countColumn("Blocks", each => each.malloc.live_count),
        bytesColumn("Peak malloc", each => each.malloc.peak_bytes),
    ];
    const decorate = (row, category) => onActivate(row, () => open(category.name));
    fillSection("categories", report.categories.length &&
                                  table(columns, report.categories, {sort : 1, decorate}));
}

function showJit({jit})
{
    const columns = [
        {title : "Kind", value : kind => kind.name, classes : ".text"},
        bytesColumn("Size", kind => kind.code_bytes),
        {
            title : "",
            value : kind => kind.code_bytes / jit.code_bytes,
            show : meter,
            classes : ".wide"
        },
        countColumn("Entries", kind => kind.entries),
    ];
    const map = jit?.perf_map ? ` The perf map is ${jit.perf_map}.` : "";
    fillSection("jit", jit && element("p.hint", `Live code of ${jit.runtime}.${map}`),
                jit && table(columns, jit.kinds, {sort : 1}));
}

function showProcesses(processes, open)
{
    const rows = new Map();
    const command = (text, {depth}) => element("span.code", "\u00a0\u00a0".repeat(depth), text);
    const columns = [
        {title : "Pid", value : each => each.report.target.pid},
        {
            title : "Command",
            value : each => each.report.target.command ?? "",
            show : command,
            classes : ".text.wide"
        },
        bytesColumn("Peak resident", each => each.report.total.peak_resident_bytes),
        bytesColumn("Peak malloc", each => each.report.total.malloc.peak_bytes),
        bytesColumn("Live malloc", each => each.report.total.malloc.live_bytes),
        countColumn("Findings", each => each.report.findings.length),
        {title : "Ending", value : each => endingText(each.report.target), classes : ".text"},
    ];
    let current = processes[0];
    const decorate = (row, process) => {
        rows.set(process, row);
        row.classList.toggle("current", process === current);
        onActivate(row, () => {
            rows.get(current).classList.remove("current");
            row.classList.add("current");
            open(current = process);
        });
    };
    fillSection("processes",
                processes.length > 1 && table(columns, processes, {step : 200, decorate}));
}
