// Shows the family or one process at a time, and connects the controls.

const shown = {
    chosen : null,
    process : null,
    opener : null, // what had the focus before the step down
    flame : null,
    heatMaps : []
};

function prepare(process)
{
    const sites = process.sites.map(unpackSite);
    sites.forEach(site => site.estimated = process.report.estimated && !site.mapped);
    for (const {kind, site} of process.report.findings) {
        if (kind === "leak" && sites[site])
            sites[site].leaks = true;
    }
    return {...process, sites, colourOf : categoryColours(process.report)};
}

function openCategory(name)
{
    const {report} = shown.process;
    const section = opensIntoObjects(report, name) ? byId("objects") : openParts(report, name);
    shown.flame.zoomAlong([ name ]);
    (section ?? byId("flames")).scrollIntoView({behavior : "smooth"});
}

const home = data.family ?? data.processes[0];

async function showProcess(chosen, measure)
{
    const process = shown.process = prepare(shown.chosen = chosen), {report, members} = process;
    document.body.ariaBusy = "true";
    byId("back").hidden = chosen === home;
    byId("processes").hidden = chosen !== home || (data.processes.length < 2 && !members);
    byId("flame-measure").value = measure ?? (members?.running === 0 ? "allocated" : "resident");
    showTarget(process);
    (members ? showFamilyTiles : showTiles)(report, members);
    showFindings(process);
    showChart(process);
    showCategories(process, openCategory);
    showObjects(process);
    showFiles(report);
    showThreads(report);
    showUnknownRegions(report);
    showOutside(report);
    showCgroup(process);
    showHeadroom(report);
    showJit(report);
    byId("flames").hidden = !report.categories.length && !process.sites.length;
    shown.flame = new Flame(process);
    byId("sites").hidden = !process.sites.length;
    const heatMaps = await showHeaps(process);
    if (process === shown.process) {
        shown.heatMaps = heatMaps;
        document.body.ariaBusy = "false";
    }
}

// Each process has an address, so that the browser's Back works, and a link can be passed on.
function followAddress()
{
    const [, index, peak] = /^#process-(\d+)(-peak)?$/.exec(location.hash) ?? [];
    const chosen = data.processes[index] ?? home, returns = chosen === home && shown.chosen;
    showProcess(chosen, peak && "peak");
    if (peak) {
        byId("flames").scrollIntoView();
        byId("flame-measure").focus();
    } else if (returns) {
        shown.opener?.focus();
    } else if (shown.opener) {
        byId("program").focus();
    }
}

function goTo(hash)
{
    history.pushState(null, "", hash);
    followAddress();
}

function stepDown(process, opener, atPeak = false)
{
    shown.opener = opener;
    goTo(`#process-${data.processes.indexOf(process)}${atPeak ? "-peak" : ""}`);
}

// Runs `action` once events have stopped coming for a moment.
function debounced(action)
{
    let timer;
    return () => {
        clearTimeout(timer);
        timer = setTimeout(action, 120);
    };
}

function searchFlame()
{
    shown.flame.search();
    shown.flame.zoom(shown.flame.focus);
}

function onKey(event)
{
    if (event.target.type === "search")
        return;
    if (event.key === "/") {
        event.preventDefault();
        byId("flame-search").focus();
    } else if (event.key === "Escape" && shown.flame.focus === shown.flame.root) {
        if (shown.chosen !== home)
            goTo("#");
    } else if (event.key === "Escape") {
        shown.flame.zoom(shown.flame.root);
    }
}

function redraw()
{
    showChart(shown.process);
    shown.flame.draw();
    shown.heatMaps.forEach(map => map.draw());
}

function connectControls()
{
    const flame = byId("flame");
    byId("chart-measure").onchange = () => showChart(shown.process);
    for (const id of ["flame-measure", "flame-inverted", "flame-unfolded"])
        byId(id).onchange = () => shown.flame.rebuild();
    byId("flame-search").oninput = debounced(searchFlame);
    byId("flame-reset").onclick = () => shown.flame.zoom(shown.flame.root);
    flame.onclick = ({target}) => target.node && shown.flame.zoom(target.node);
    flame.onmousemove = event =>
        event.target.node ? shown.flame.describe(event, event.target.node) : hideTip();
    flame.onmouseleave = hideTip;
    byId("back").firstChild.onclick = () => goTo("#");
    byId("process-search").oninput = debounced(() => showProcesses(stepDown));
    addEventListener("popstate", followAddress);
    addEventListener("keydown", onKey);
    addEventListener("scroll", hideTip);
    addEventListener("resize", debounced(redraw));
}

new Set([ home, ...data.processes ]).forEach(each => each.report = JSON.parse(each.report));
connectControls();
showProcesses(stepDown);
followAddress();
