// The list of sites, which follows the flame graph's zoom and search.

// In the order that put_site writes.
function unpackSite([
    category, kind, stack, live, count, allocated, calls, resident, age, margin, peak, doubt, lead,
    folded, frames, processes, ended
])
{
    const figures =
        {live, count, allocated, calls, resident, age, margin, peak, doubt, processes, ended};
    return {
        category,
        mapped : kind === 1,
        stack,
        cut : stack && (frames.length || !folded) ? 1 : 0,
        folded,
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

const stacklessName = site => `(${site.folded ? data.remainderName : "no stack"})`;
// A folded row stands for several.
const siteCount = sites => counted(sum(sites, site => site.folded || 1), "site");
const leadFrame = site => data.frames[site.frames[site.lead]];
const leadName = site => leadFrame(site)?.name ?? stacklessName(site);

// "parser.c:12", or null.
function leadLine(site)
{
    const {file, line} = leadFrame(site) ?? {};
    return file && line ? `${file.split("/").at(-1)}:${line}` : null;
}

function siteColumn(siteOf)
{
    const show = (name, item) => {
        const site = siteOf(item);
        const callers = site.frames.slice(site.lead + 1, site.lead + 6);
        return element("span.code", Boolean(site.tag) && element("b.alert", `${site.tag} `),
                       site.mapped && element("span.faint", "mmap "), element("b", name),
                       leadLine(site) && element("span.place", ` ${leadLine(site)}`),
                       site.folded > 0 && element("span.warning", ` ${siteCount([ site ])}`),
                       element("span.faint.callers",
                               ...callers.map(index => ` ← ${data.frames[index].name}`)));
    };
    return {
        title : "Site",
        value : item => leadName(siteOf(item)),
        show,
        classes : ".text.wide.site"
    };
}

// Its rows open into their stacks.
function siteTable(id, columns, items, options, siteOf = site => site)
{
    const frameName = index => `${data.frames[index].name}:${data.frames[index].line}`;
    const name = item => `${siteOf(item).category} ${siteOf(item).frames.map(frameName)}`;
    const detail = item =>
        (siteOf(item).frames.length || siteOf(item).cut) && (() => stackList(siteOf(item)));
    return table(id, columns, items, {...options, name, detail});
}

const hasPeak = report => report.total.malloc.peak_at_ms !== null;

function showSites({colourOf, report, members, words, sites : all}, sites, measure, narrowed)
{
    if (!all.length)
        return fillSection("sites");
    const category = name => element("span", swatch(colourOf(name)), name);
    const marks = site => site.marks;
    const figures =
        Object
            .entries({
                resident : residentColumn(site => site.resident, site => site.doubt, marks),
                live : {
                    title : "Live",
                    value : site => site.live,
                    show : (live, site) => liveText(live, site.margin, site.marks)
                },
                count : countColumn("Blocks", site => site.count, marks),
                allocated : bytesColumn("Allocated", site => site.allocated, marks),
                calls : countColumn("Calls", site => site.calls, marks),
                peak : hasPeak(report) &&
                           bytesColumn("At peak", site => site.peak, () => report.spoiled),
                ended : members && bytesColumn("Held by the ended", site => site.ended, marks),
                processes : members && countColumn("Processes", site => site.processes),
                age : {
                    title : "Mean age",
                    value : site => site.count ? site.age : null,
                    show : durationText
                },
                category : {
                    title : "Category",
                    value : site => site.category,
                    show : category,
                    classes : ".text"
                },
            })
            .filter(([, column ]) => column);
    const columns = figures.map(([ key, column ]) => key === measure ? column : extra(column));
    const sort = figures.findIndex(([ key ]) => key === measure);
    const scope = narrowed ? "within the zoom and search" : "as in the flame graph";
    fillSection("sites",
                element("p.hint", `${siteCount(sites)}, ${scope}. Open one for its stack.`),
                sites.length && siteTable("sites", [...columns, siteColumn(site => site) ], sites,
                                          {sort, step : 15}),
                words.stacks && element("p.hint.lines", words.stacks));
}
