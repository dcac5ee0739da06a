// Shows the family or one process at a time, and connects the controls.

const shown = {
    process : null,
    opener : null, // the key of what had the focus before the step down
    flame : null,

    width : 0,
    turn : 0
};

const home = () => data.family ?? data.processes[0];
const hasSeveral = () => data.processes.length > 1 || Boolean(data.family);

// These leave what a process's own probes have counted as it is.
const HARMLESS_LOSSES = [ "jit_event_dropped", "child_not_tracked", "child_not_kept" ];

function readReport(process)
{
    const report = process.report = JSON.parse(process.report), causes = Object.keys(report.losses);
    const isHarmless = !process.members && causes.length > 0 &&
                       causes.every(cause => HARMLESS_LOSSES.includes(cause));
    report.spoiled = report.complete || isHarmless ? 0 : SPOILED;
    report.marks = report.estimated | report.spoiled;
}

// A process is named by its pid, which fresh figures keep. Shards may share one: "7", "7.2".
async function load(text)
{
    data = JSON.parse(text);
    new Set([ home(), ...data.processes ]).forEach(readReport);
    nameApart(data.processes, process => process.report.target.pid, ".");
    if (data.timeline)
        data.timeline = await readTimeline(data.timeline);
    return followAddress();
}

function prepare(process)
{
    const {report} = process;
    process.sites = process.packedSites.map(unpackSite);
    for (const site of process.sites)
        site.marks = (report.estimated && !site.mapped) | report.spoiled;
    for (const finding of report.findings)
        sitesOf(finding, process.sites).forEach(site => site.tag ??= data.tags[finding.kind]);
    process.colourOf = categoryColours(report);
}

function openCategory(name)
{
    const {report} = shown.process;
    const section = (opensIntoObjects(report, name) ? byId("objects") : openParts(report, name)) ??
                    byId("flames");
    shown.flame.zoomTo([ name ]);
    section.scrollIntoView();
    section.querySelector(".frame[tabindex='0'], th[tabindex='0']")?.focus({preventScroll : true});
}

function drawProcess(process)
{
    const {report, members} = process, isHome = process === home();
    const others = isHome ? data.processes.filter(each => each !== process) : [];
    byId("back").hidden = isHome;
    byId("processes").hidden = !isHome || !hasSeveral();
    byId("flames").hidden = !report.categories.length && !process.sites.length;

    showTarget(process);
    showRecording(isHome && data.timeline);
    showAlarms(process, others);
    showVerdict(process, others);
    showLimits(process);
    (members ? showFamilyTiles : showTiles)(report, members);
    showFindings(process);
    if (!byId("processes").hidden)
        showProcesses();
    showChart(process);
    showCategories(process);
    showObjects(process);
    showFiles(report);
    showThreads(report);
    showUnknownRegions(report);
    showOutside(report);
    showCgroup(process);
    showHeadroom(process);
    showJit(report);
    shown.flame = new Flame(process);
    showHeaps(process);
    byId("text").hidden = !isHome || !data.summary;
    byId("text").querySelector("pre").textContent = data.summary;
}

async function draw()
{
    const process = data.processes.find(each => each.name === view.get("pid")) ?? home();
    const turn = ++shown.turn;
    document.body.ariaBusy = "true";
    await Promise.all(process.maps.map(unpackPages));
    if (turn !== shown.turn)
        return;
    const moved = shown.process && shown.process.name !== process.name;
    if (!process.sites)
        prepare(process);
    shown.process = process;
    shown.width = innerWidth;
    keepingFocus(() => drawProcess(process));
    if (moved)
        focusAfterStep(process === home());
    document.body.ariaBusy = "false";
}

function focusAfterStep(isBack)
{
    hideTip();
    if (isBack) {
        focusOn(shown.opener);
    } else if (view.get("flame")) {
        byId("flames").scrollIntoView();
        byId("flame-measure").focus();
    } else {
        byId("program").focus();
    }
}

function followAddress()
{
    readAddress();
    return draw();
}

// What was chosen within one process means nothing in another.
function goTo(changes)
{
    const own = [...view.keys() ].filter(key => /^(flame|zoom|search|files|heap\d+)$/.test(key));
    setView({...Object.fromEntries(own.map(key => [key, null])), ...changes}, true);
    draw();
}

// With a measure, it opens at the flame graph.
function stepDown(process, measure = null)
{
    shown.opener = document.activeElement.dataset.key;
    goTo({pid : process === home() ? null : process.name, flame : measure});
    if (process === home())
        byId("flames").scrollIntoView();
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

// Esc undoes one thing: the zoom, the search, and then the step down. A search box empties itself.
function onKey(event)
{
    const isTyping = event.target.type === "search";
    if (event.key === "/" && !isTyping) {
        event.preventDefault();
        byId("flame-search").focus();
    } else if (event.key !== "Escape" || (isTyping && event.target.value)) {
        return;
    } else if (shown.flame.focus !== shown.flame.root) {
        shown.flame.zoomTo([]);
    } else if (view.has("search")) {
        changeFlame({search : null});
    } else if (shown.process !== home()) {
        goTo({pid : null});
    }
}

function changeFlame(changes)
{
    setView(changes);
    keepingFocus(() => shown.flame = new Flame(shown.process));
}

// The view takes each letter at once, so that fresh figures cannot undo the typing.
function connectSearch(id, key, redraw)
{
    const later = debounced(redraw);
    byId(id).oninput = ({target}) => {
        setView({[key] : target.value});
        later();
    };
}

function connectControls()
{
    byId("chart-measure").onchange = ({target}) => {
        setView({chart : target.value});
        showChart(shown.process);
    };
    byId("flame-measure").onchange = ({target}) =>
        changeFlame({flame : target.value, "sort-sites" : null});
    byId("flame-inverted").onchange = ({target}) => changeFlame({inverted : +target.checked});
    byId("flame-unfolded").onchange = ({target}) => changeFlame({wrappers : +target.checked});
    byId("flame-reset").onclick = () => shown.flame.zoomTo([]);
    byId("back").firstChild.onclick = () => goTo({pid : null});
    connectSearch("flame-search", "search", () => changeFlame({}));
    connectSearch("process-search", "filter", () => keepingFocus(showProcesses));
    addEventListener("popstate", followAddress);
    addEventListener("keydown", onKey);
    addEventListener("resize", debounced(() => innerWidth !== shown.width && draw()));
}

load(byId("data").textContent).then(() => {
    connectControls();
    stayFresh();
});
