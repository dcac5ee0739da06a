// What grew between two snapshots of a recording. It counts as `report DIR` does (record/spans.c).

const MOST_RUNS_COMPARED = 10;

const levelOf = point => point.resident_bytes + Math.max(point.swap_bytes, 0);
const signed = bytes => (bytes > 0 ? "+" : "") + bytesText(bytes);

const endingsAt = ({events}, point) =>
    events.filter(event => event.point === point && [ "oom", "exit" ].includes(event.kind));

// A family of which none is left holds nothing, and a sudden end leaves no time to see whose pages
// are resident. The snapshot before tells more.
function tellsLittle(timeline, point)
{
    const total = figures => sum(timeline.sites, site => site[figures][point]);
    return !levelOf(timeline.points[point]) ||
           (endingsAt(timeline, point).length > 0 && total("margin_bytes") > total("bytes") / 2);
}

// Counts begin afresh in each run, so a span has a part for each: two points to compare, and its
// end.
function partsOfSpan(timeline, from, to)
{
    const {points} = timeline, parts = [];
    for (let i = from; i <= to; i++) {
        if (i === from || points[i].run !== points[i - 1].run)
            parts.push({first : i});
        parts.at(-1).end = i;
    }
    for (const part of parts)
        part.last = part.end - (part.end - part.first > 1 && tellsLittle(timeline, part.end));
    return parts.filter(({first, last}) => first < last);
}

function eventText({kind, text, at, until, details})
{
    return element("div",
                   element("div.faint", clockText(at), Boolean(until) && ` to ${clockText(until)}`),
                   element(kind === "oom" ? "b.alert" : "span", text),
                   Boolean(details) &&
                       printedLines(details.trimEnd().replace(/\n {13,}/g, " ").split("\n"), 12));
}

// A site that a snapshot does not list holds between nothing and that snapshot's limit.
function siteChange({points}, site, first, last)
{
    const [old, now] = [ first, last ].map(i => {
        const half = (points[i].unlisted_bytes ?? NaN) / 2;
        return site.bytes[i] === null ? [ half, half ] : [ site.bytes[i], site.margin_bytes[i] ];
    });
    return {...site, growth : now[0] - old[0], margin : Math.hypot(old[1], now[1]), held : now[0]};
}

function changesBetween(timeline, first, last)
{
    const ends = [ timeline.points[first], timeline.points[last] ];
    const spoiled = ends.every(point => point.complete) ? 0 : SPOILED;
    const sampled = ends.some(point => point.estimated);
    const categories = timeline.categories.map(
        ({category, bytes}) => ({
            category,
            growth : bytes[last] - bytes[first],
            held : bytes[last],
            marks : FILE_CATEGORIES.includes(category) ? 0 : spoiled | sampled
        }));
    // Whoever has replaced blocks from before tracking has not grown.
    const old = categories.filter(each => /^Malloc (Before Attach|Inherited)$/.test(each.category));
    const replaced = sampled ? 0 : Math.max(-sum(old, each => each.growth), 0);
    const sites =
        timeline.sites.filter(site => site.frames.length && site.bytes[last] !== null).map(site => {
            const change = siteChange(timeline, site, first, last);
            const whole = categories.find(each => each.category === site.category);
            // One that seems new may be old under a new name, as when debug files have come.
            if (!site.bytes[first] && whole)
                change.growth = Math.min(change.growth, whole.growth);
            change.margin += site.kind === "malloc" ? replaced : 0;
            change.margin = change.margin > change.growth / 10 ? change.margin : 0;
            change.marks = spoiled | (sampled && site.kind === "malloc") | change.margin > 0;
            return change;
        });
    return {
        sites : rank(sites.filter(site => site.growth > site.margin), site => site.growth),
        categories : categories.filter(each => each.growth),
    };
}

function placeOf({function : name, module, offset, file, line})
{
    return [
        element("b", name ?? (module ? `${module}+${offset}` : offset)),
        Boolean(file && line) && element("span.place", ` ${file}:${line}`)
    ];
}

const growthText = ({growth, margin, marks}) =>
    marked(signed, Math.round(growth), marks) + (margin ? ` ± ${bytesText(margin)}` : "");

// The site that grew most, or else the category that grew by more than its sites explain.
function spanVerdict({sites, categories}, level)
{
    const rests = categories.map(each => {
        const own = sites.filter(site => site.category === each.category);
        return {...each, growth : each.growth - sum(own, site => site.growth)};
    });
    const [most] = rank([...sites, ...rests ], each => each.growth);
    if (!(most?.growth >= Math.max(level / 100, 1 << 20)))
        return element("p.lead", "Nothing grew notably.");
    const what = most.frames ? element("span.code", ...placeOf(most.frames[0]))
                             : `${most.category}, at no one site`;
    return element("p.lead", "Grew most: ", what, `, by ${growthText(most)}`);
}

// What rose and fell again is in no difference of the two ends.
function humpHint({points}, first, last, choose)
{
    const [top] = rank([...points.keys() ].slice(first, last + 1), i => levelOf(points[i]));
    const ends = Math.max(levelOf(points[first]), levelOf(points[last]));
    return levelOf(points[top]) - ends >= Math.max(ends / 10, 1 << 20) &&
           element("p", `In between it reached ${bytesText(levelOf(points[top]))}. `,
                   link(`hump ${first}`, "What grew until then", () => choose([ first, top ])));
}

function spanPart(timeline, {first, last, end}, index, choose)
{
    const [before, after] = [ timeline.points[first], timeline.points[last] ];
    const changes = changesBetween(timeline, first, last), {sites, categories} = changes;
    const figures = [
        {title : "Change", value : each => each.growth, show : (_, each) => growthText(each)},
        extra(bytesColumn("Held after", each => each.held, each => each.marks)),
    ];
    const category = {title : "Category", value : each => each.category, classes : ".text"};
    const place = (_, {frames : [ owner, caller ]}) =>
        element("span.code", ...placeOf(owner),
                Boolean(caller) && element("span.faint", " ← ", ...placeOf(caller)));
    const site = nameColumn("Site", each => each.frames[0].function ?? "", place);
    const options = {sort : 0, step : 5};
    return element(
        "div.part",
        element("h3",
                `${clockText(before.taken_at)} to ${clockText(after.taken_at)}, pid ${after.pid}: `,
                `${signed(levelOf(after) - levelOf(before))}, to ${bytesText(levelOf(after))}`),
        spanVerdict(changes, levelOf(before)), humpHint(timeline, first, last, choose),
        !(before.complete && after.complete) &&
            element("p.hint.warning",
                    `Events were lost, so figures marked ${SPOILED_MARK} may be wrong.`),
        sites.length > 0 &&
            table(`grown${index}`, [...figures, extra(category), site ], sites, options),
        categories.length > 0 &&
            table(`changed${index}`, [...figures, {...category, classes : ".text.name"} ],
                  categories, options),
        ...endingsAt(timeline, end).slice(0, 5).map(eventText));
}

function showSpan(timeline, [ from, to ], choose)
{
    const parts = partsOfSpan(timeline, from, to), shownParts = parts.slice(-MOST_RUNS_COMPARED);
    const [first, last] = [ timeline.points[from], timeline.points[to] ];
    const folder = /^[\w./-]+$/.test(timeline.folder) ? timeline.folder : "DIR";
    const command = `nmtbpf diff ${folder} --from ${first.taken_at} --to ${last.taken_at}`;
    const restarts = "Counts begin afresh at each restart, so each run is compared with itself" +
                     (parts.length > shownParts.length ? "; only the last ten are shown." : ".");
    byId("span").replaceChildren(element(
        "div", first.run !== last.run && element("p.hint", restarts),
        ...shownParts.map((part, index) => spanPart(timeline, part, index, choose)),
        parts.length ? element("p.hint", "For whole stacks: ", element("span.code.path", command))
                     : element("p.lead", "The span has no two snapshots of one run to compare.")));
}
