// A family's totals, and the table of its processes.

/* global button, byId, bytesColumn, bytesText, countColumn, countText, counted, data */
/* global durationText, element, endingText, hasPeak, leadName, limitText, marked, onActivate */
/* global table, tile, unpackSite */
/* exported showFamilyTiles, showProcesses */

const processesText = count => `${countText(count)} process${count === 1 ? "" : "es"}`;

function showFamilyTiles({total, estimated, cgroup}, {running, ended, peakMargin, peakAt, atPeak})
{
    const {malloc} = total, untracked = data.processes[0].report.set?.untracked_count;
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
        tile("Pss", bytesText(total.pss_bytes), "shared pages count once"),
        tile("Private", bytesText(total.private_bytes), "mapped by one process alone"),
        malloc.live_bytes !== null &&
            tile("Live malloc", marked(bytesText, malloc.live_bytes, estimated),
                 malloc.live_margin_bytes ? `± ${bytesText(malloc.live_margin_bytes)}`
                                          : `in ${counted(malloc.live_count, "block", estimated)}`),
    ];
    const tiles = [
        ...running ? now : [],
        tile("Peak Pss", bytesText(total.peak_resident_bytes), ofPeak.filter(Boolean).join(", ")),
        tile("Processes", `${countText(running)} running`, others.filter(Boolean).join(", ")),
        cgroup && tile("Cgroup", bytesText(cgroup.charged_bytes), limitText(cgroup)),
    ];
    byId("tiles").replaceChildren(...tiles.filter(Boolean));
}

// The code that held most: at the malloc peak if that is known, and otherwise in the end.
function largestSite({report, sites})
{
    const measure = hasPeak(report) ? "peak" : "live";
    const most =
        sites.map(unpackSite).reduce((a, b) => b[measure] > (a?.[measure] ?? 0) ? b : a, null);
    return most && leadName(most);
}

function trackedRow(process)
{
    const {target, total, findings, estimated} = process.report, ending = endingText(target);
    return {
        process,
        pid : target.pid,
        command : target.command ?? "",
        peak : total.peak_resident_bytes,
        mallocPeak : total.malloc.peak_bytes,
        pss : ending ? null : total.pss_bytes,
        own : ending ? null : total.private_bytes,
        live : total.malloc.live_bytes,
        estimated,
        findings : findings.length,
        site : process.largestSite ??= largestSite(process),
        state : ending,
    };
}

const untrackedRow = ({pid, program, resident_bytes, reason}) => ({
    pid,
    command : `${program ?? ""}, with ${bytesText(resident_bytes)} resident`,
    state : `not tracked: ${reason}`
});

// `open(process, opener, atPeak)` steps down to one.
function showProcesses(open)
{
    if (data.processes.length < 2 && !data.family)
        return;
    const untracked = data.processes[0].report.set?.untracked ?? [];
    const all = [...data.processes.map(trackedRow), ...untracked.map(untrackedRow) ];
    const wanted = byId("process-search").value.toLowerCase();
    const rows = all.filter(({pid, command, state}) =>
                                `${pid} ${command} ${state}`.toLowerCase().includes(wanted));
    const column = (make, title, key, ...more) =>
        all.some(row => row[key]) && make(title, row => row[key] ?? null, ...more);
    const text = (classes, show) => (title, value) => ({title, value, classes, show});
    const code = command => Object.assign(element("span.code", command), {title : command});
    const state = (words, {process}) => element(process ? "span" : "span.warning", words);
    const link = (name, {process}) => {
        const made = button(name ?? "", event => {
            event.stopPropagation();
            open(process, made, true);
        });
        made.className = "link code clipped";
        return name ? made : "";
    };
    const peak = column(bytesColumn, "Peak resident", "peak");
    const columns = [
        {title : "Pid", value : row => row.pid},
        column(text(".text.wide", code), "Command", "command"),
        peak,
        column(bytesColumn, "Peak malloc", "mallocPeak"),
        column(text(".text", link), "Largest site", "site"),
        column(bytesColumn, "Pss", "pss"),
        column(bytesColumn, "Private", "own"),
        column(bytesColumn, "Live malloc", "live", row => row.estimated),
        column(countColumn, "Findings", "findings"),
        column(text(".text.clipped", state), "State", "state"),
    ].filter(Boolean);
    const decorate = (row, {process}) => process && onActivate(row, () => open(process, row));
    const sort = peak ? columns.indexOf(peak) : null;
    byId("processes")
        .querySelector(".body")
        .replaceChildren(rows.length ? table(columns, rows, {sort, step : 10, decorate})
                                     : element("p.hint", "No process matches."));
}
