// The list of sites, which follows the flame graph's zoom and search.

// In the order that put_site writes.
function unpackSite([
    category, kind, stack, live, count, allocated, calls, resident, age, margin, peak, doubt, lead,
    frames, processes, ended
])
{
    const figures =
        {live, count, allocated, calls, resident, age, margin, peak, doubt, processes, ended};
    return {
        category,
        mapped : kind === 1,
        stack,
        cut : stack ? 1 : 0,
        lead,
        frames,
        matched : false,
        ...figures
    };
}

function stackList(site)
{
    const items = site.frames.map((index, depth) => {
        const {name, module, file, line, inlined} = data.frames[index];
        const place = [ module, file && (line ? `${file}:${line}` : file), inlined && "inlined" ];
        return element(depth < site.lead     ? "li.faint"
                       : depth === site.lead ? "li.lead"
                                             : "li",
                       name, element("span.place", " ", place.filter(Boolean).join(", ")));
    });
    return element("div", element("ol.stack", ...items),
                   site.cut === 1 &&
                       element("p.hint.text", `Stack: ${data.stackEndings[site.stack]}.`));
}

const leadName = site => data.frames[site.frames[site.lead]]?.name ?? NO_STACK;

function siteColumn(siteOf)
{
    const show = (name, item) => {
        const site = siteOf(item);
        const callers = site.frames.slice(site.lead + 1, site.lead + 6);
        return element(
            "span.code", site.leaks === true && element("b.alert", "LEAK "),
            site.mapped && element("span.faint", "mmap "), element("b", name),
            element("span.faint", ...callers.map(index => ` ← ${data.frames[index].name}`)));
    };
    return {title : "Site", value : item => leadName(siteOf(item)), show, classes : ".text.wide"};
}

// A click on the row shows the site's stack under it, and a second one hides it.
function offerStack(row, site)
{
    let opened = null;
    onActivate(row, () => {
        opened?.remove();
        opened = opened ? null
                        : element("tr", Object.assign(element("td", stackList(site)),
                                                      {colSpan : row.cells.length}));
        if (opened)
            row.after(opened);
    });
}

const hasPeak = report => report.total.malloc.peak_at_ms !== null;

function showSites({colourOf, report, members}, sites, measure, narrowed)
{
    const category = name => element("span", swatch(colourOf(name)), name);
    const estimated = site => site.estimated;
    const columns = [
        residentColumn(site => site.resident, site => site.doubt, estimated),
        {
            title : "Live",
            value : site => site.live,
            show : (live, site) => liveText(live, site.margin, site.estimated)
        },
        countColumn("Blocks", site => site.count, estimated),
        bytesColumn("Allocated", site => site.allocated, estimated),
        countColumn("Calls", site => site.calls, estimated),
        hasPeak(report) && bytesColumn("At peak", site => site.peak),
        members && bytesColumn("Held by the ended", site => site.ended, estimated),
        members && countColumn("Processes", site => site.processes),
        {title : "Mean age", value : site => site.count ? site.age : null, show : durationText},
        {title : "Category", value : site => site.category, show : category, classes : ".text"},
        siteColumn(site => site),
    ].filter(Boolean);
    const sort =
        [ "resident", "live", "count", "allocated", "calls", members ? "ended" : "peak" ].indexOf(
            measure);
    const scope = narrowed ? "within the zoom and search" : "as in the flame graph";
    fillSection(
        "sites",
        element("p.hint", `${counted(sites.length, "site")}, ${scope}. Click one for its stack.`),
        sites.length && table(columns, sites, {sort, step : 15, decorate : offerStack}));
}
