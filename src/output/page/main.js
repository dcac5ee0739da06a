// Shows one process at a time, and connects the controls.

const shown = {
    process : null,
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

async function showProcess(chosen)
{
    const process = shown.process = prepare(chosen), {report} = process;
    document.body.ariaBusy = "true";
    showTarget(report);
    showTiles(report);
    showFindings(process);
    showChart(process);
    showCategories(process, openCategory);
    showObjects(process);
    showFiles(report);
    showThreads(report);
    showUnknownRegions(report);
    showOutside(report);
    showCgroup(report);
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
    if (event.target === byId("flame-search"))
        return;
    if (event.key === "/") {
        event.preventDefault();
        byId("flame-search").focus();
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
    addEventListener("keydown", onKey);
    addEventListener("scroll", hideTip);
    addEventListener("resize", debounced(redraw));
}

data.processes.forEach(process => process.report = JSON.parse(process.report));
connectControls();
showProcesses(data.processes, showProcess);
showProcess(data.processes[0]);
