// A family's totals, and the table of its processes.

const processesText = count => `${countText(count)} process${count === 1 ? "" : "es"}`;

function showFamilyTiles({total, marks, losses, cgroup},
                         {running, ended, peakMargin, peakAt, atPeak})
{
    const {malloc} = total, untracked = data.processes[0].report.set?.untracked_count;
    const ofAll = bytes => marked(bytesText, bytes, losses.child_not_tracked && SPOILED);
    const ofPeak = [
        atPeak !== null && `in ${processesText(atPeak)}`,
        peakAt !== null && `after ${durationText(peakAt)}`,
        peakMargin > 0 && `up to ${bytesText(peakMargin)} more`,
    ];
    const others = [
        ended > 0 && `${countText(ended)} ended`,
        untracked > 0 && `${countText(untracked)} not tracked`
    ];
    const now = [
        tile("Pss", ofAll(total.pss_bytes), "shared pages count once"),
        tile("Private", ofAll(total.private_bytes), "mapped by one process alone"),
        malloc.live_bytes !== null &&
            tile("Live malloc", marked(bytesText, malloc.live_bytes, marks),
                 malloc.live_margin_bytes ? `± ${bytesText(malloc.live_margin_bytes)}`
                                          : `in ${counted(malloc.live_count, "block", marks)}`),
    ];
    const tiles = [
        ...running ? now : [],
        tile("Peak Pss", ofAll(total.peak_resident_bytes), ofPeak.filter(Boolean).join(", ")),
        tile("Processes", `${countText(running)} running`, others.filter(Boolean).join(", ")),
        cgroup && tile("Cgroup", bytesText(cgroup.charged_bytes), limitText(cgroup)),
    ];
    byId("tiles").replaceChildren(...tiles.filter(Boolean));
}

// The code that held most is that at the malloc peak if that is known, and otherwise in the end.
const telltaleMeasure = ({report}) => hasPeak(report) ? "peak" : "live";

function largestSite(process)
{
    const measure = telltaleMeasure(process);
    const most = process.packedSites.map(unpackSite)
                     .filter(site => site.frames.length)
                     .reduce((a, b) => b[measure] > (a?.[measure] ?? 0) ? b : a, null);
    return most && leadName(most);
}

function trackedRow(process)
{
    const {target, total, findings, marks, complete} = process.report, {ending} = process.words;
    return {
        process,
        pid : target.pid,
        command : target.command ?? "",
        peak : total.peak_resident_bytes,
        mallocPeak : total.malloc.peak_bytes,
        pss : ending ? null : total.pss_bytes,
        own : ending ? null : total.private_bytes,
        live : total.malloc.live_bytes,
        marks,
        findings : findings.length,
        site : process.largestSite ??= largestSite(process),
        state : [ !complete && "INCOMPLETE", ending ].filter(Boolean).join(", "),
    };
}

const untrackedRow = ({pid, program, resident_bytes, reason}) => ({
    pid,
    command : `${program ?? ""}, with ${bytesText(resident_bytes)} resident`,
    state : `not tracked: ${reason}`
});

function showProcesses()
{
    const untracked = data.processes[0].report.set?.untracked ?? [];
    const folded = data.processes[0].report.folded_children;
    const all = [...data.processes.map(trackedRow), ...untracked.map(untrackedRow) ];
    const wanted = (byId("process-search").value = view.get("filter") ?? "").toLowerCase();
    const rows = all.filter(({pid, command, state}) =>
                                `${pid} ${command} ${state}`.toLowerCase().includes(wanted));
    const column = (make, title, key, ...more) =>
        all.some(row => row[key]) && make(title, row => row[key] ?? null, ...more);
    const text = (classes, show) => (title, value) => ({title, value, classes, show});
    const code = command => Object.assign(element("span.code", command), {title : command});
    const state = (words, {process}) => Object.assign(
        element(process?.report.complete ? "span" : "span.warning", words), {title : words});
    const site = (name, {process}) =>
        name ? link(`site of ${process.name}`, element("span.code.clipped", name),
                    () => stepDown(process, telltaleMeasure(process)))
             : "";
    const peak = column(bytesColumn, "Peak resident", "peak");
    const columns = [
        {title : "Pid", value : row => row.pid},
        column(text(".text.wide", code), "Command", "command"),
        peak,
        column(bytesColumn, "Peak malloc", "mallocPeak", row => row.marks & SPOILED),
        column(text(".text", site), "Largest site", "site"),
        column(bytesColumn, "Pss", "pss"),
        column(bytesColumn, "Private", "own"),
        column(bytesColumn, "Live malloc", "live", row => row.marks),
        column(countColumn, "Findings", "findings"),
        column(text(".text.clipped", state), "State", "state"),
    ].filter(Boolean);
    const action = ({process}) => process && (() => stepDown(process));
    const name = ({process, pid}) => process?.name ?? pid;
    const sort = peak ? columns.indexOf(peak) : null;
    byId("processes")
        .querySelector(".body")
        .replaceChildren(
            rows.length ? table("processes", columns, rows, {sort, step : 10, name, action})
                        : element("p.hint", "No process matches."),
            folded ? element("p.hint",
                             `Not listed: ${processesText(folded.count)} that ended, with at most ${
                                 bytesText(folded.peak_resident_bytes)} resident.`)
                   : "");
}
