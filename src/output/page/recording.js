// A recording: its chart, on which the reader chooses a span, and its events.

const EVENT_LABELS = new Map([ [ "oom", "OOM kill" ], [ "trigger", "trigger" ] ]);

// A point is named by its time, so that a link still fits when the recording has grown.
async function readTimeline({packed, events, ...words})
{
    const timeline = {...JSON.parse(new TextDecoder().decode(await inflate(packed))), ...words};
    nameApart(timeline.points, point => point.taken_at, "~");
    timeline.events.forEach((event, i) => event.details = events[i]);
    return timeline;
}

function findPoint({points}, name)
{
    const exact = points.findIndex(point => point.name === name), time = Date.parse(name);
    const distance = i => Math.abs(Date.parse(points[i].taken_at) - time);
    if (time > Date.parse(points.at(-1).taken_at) && exact < 0)
        return points.length - 1;
    return exact >= 0 ? exact : isNaN(time) ? null : rank([...points.keys() ], distance, true)[0];
}

// The two points that the view has under `key`, in order; or `usual`.
function viewedRange(timeline, key, usual)
{
    const ends = view.getAll(key).slice(0, 2).map(name => findPoint(timeline, name));
    return ends.length === 2 && !ends.includes(null) ? ends.sort((a, b) => a - b) : usual;
}

const wholeRange = ({points}) => [0, points.length - 1];

function chosenSpan(timeline)
{
    const [most] =
        rank(timeline.events.filter(event => event.until && event.bytes > 0), event => event.bytes);
    return viewedRange(timeline, "span",
                       most ? [ most.point, most.last_point ] : wholeRange(timeline));
}

// Its points are those of the timeline from `offset` on.
class SpanChart extends Chart
{
    constructor(content, width, choose)
    {
        super("timeline", content, width);
        this.choose = choose;
        this.shade = svg("rect", {class : "span", y : CHART.top, height : this.y(0) - CHART.top});
        this.cursor.before(this.shade);
        this.picture.ariaLabel += " With Shift they choose a span.";
        this.picture.onpointerdown = event => {
            if (event.button)
                return;
            this.picture.setPointerCapture(event.pointerId);
            this.anchor = this.pointUnder(event);
        };
        this.picture.onpointermove = event =>
            this.picture.hasPointerCapture(event.pointerId) && this.stretch(this.pointUnder(event));
        this.picture.onpointerup = this.picture.onpointercancel = () => {
            this.commit();
            this.anchor = null;
        };
        // A key that is held down repeats faster than a browser lets its address change.
        this.picture.onkeyup = () => this.commit();
    }

    mark([ from, to ])
    {
        const x = point => this.x(this.times[clamp(point - this.offset, 0, this.times.length - 1)]);
        this.shade.setAttribute("x", x(from));
        this.shade.setAttribute("width", x(to) - x(from));
    }

    stretch(point)
    {
        this.pending = [ Math.min(this.anchor, point), Math.max(this.anchor, point) ].map(
            i => i + this.offset);
        this.mark(this.pending);
    }

    commit()
    {
        const {pending} = this;
        this.pending = null;
        if (pending)
            this.choose(pending[0] < pending[1] ? pending : null);
    }

    moveByKey(point, {shiftKey})
    {
        this.anchor = shiftKey ? this.anchor ?? this.at : null;
        if (shiftKey)
            this.stretch(point);
        this.pointAt(point);
    }
}

// Times on the chart are those since the first point, since the clock may have been set.
function clockAxis(points)
{
    const SLACK_MS = 5000, DAY_MS = 86400000, last = points.at(-1);
    const lead = point => Date.parse(point.taken_at) - point.elapsed_ms;
    const pointAt = time => points.findLast(point => point.elapsed_ms <= time) ?? points[0];
    const tickText = (time, step) => {
        const own = lead(pointAt(time));
        const [day, hour] =
            clockText(time + (Math.abs(own - lead(last)) > SLACK_MS ? own : lead(last))).split(" ");
        return step >= DAY_MS || hour === "00:00:00" ? day.slice(5)
                                                     : hour?.slice(0, step < 60000 ? 8 : 5);
    };
    return {
        origin : -data.zoneMs - lead(last),
        leastStep : 1000,
        tickText,
        timeText : time => clockText(pointAt(time).taken_at),
    };
}

function timelineContent(timeline, [ first, last ])
{
    const part = list => list.slice(first, last + 1), points = part(timeline.points);
    const totals = points.map(point => point.resident_bytes);
    const bands =
        rank(timeline.categories, row => largest(row.bytes, Number))
            .slice(0, PALETTE.length)
            .map((row, i) =>
                     ({name : row.category, colour : PALETTE[i], figures : part(row.bytes)}));
    const events = timeline.events.filter(({kind, point}) => EVENT_LABELS.has(kind) &&
                                                             point >= first && point <= last);
    const marks = (time, name) => {
        const point = points.find(each => each.elapsed_ms === time);
        const isMeasured = name === undefined || FILE_CATEGORIES.includes(name);
        return isMeasured ? 0 : point.estimated | (point.complete ? 0 : SPOILED);
    };
    return {
        offset : first,
        times : points.map(point => point.elapsed_ms),
        totals,
        bands : stackBands(bands, totals),
        runs : points.map(point => point.run),
        limits : points.map(point => point.limit_bytes),
        spikes : [],
        events : events.map(({kind, text, point}) => ({
                                time : timeline.points[point].elapsed_ms,
                                label : EVENT_LABELS.get(kind),
                                text,
                                isGrave : kind === "oom"
                            })),
        marks,
        ...clockAxis(points),
    };
}

function eventTable({events}, [ first, last ], choose)
{
    const columns = [
        {
            title : "Change",
            value : event => event.bytes,
            show : bytes => bytes === null ? "" : signed(bytes)
        },
        nameColumn("Event, the latest first", event => event.at, (_, event) => eventText(event)),
    ];
    const action = ({point, last_point}) =>
        point < last_point && (() => choose([ point, last_point ]));
    const inSight = events.filter(event => event.last_point >= first && event.point <= last);
    return table("events", columns, inSight.reverse(), {step : 8, action});
}

function showRecording(timeline)
{
    byId("recording").hidden = byId("snapshot").hidden = !timeline;
    if (!timeline)
        return;
    const {points} = timeline, menus = [ byId("span-from"), byId("span-to") ];
    const sight = viewedRange(timeline, "sight", wholeRange(timeline));
    const content = timelineContent(timeline, sight);
    const names = range => range?.map(point => points[point].name);
    const follow = () => {
        const span = chosenSpan(timeline);
        menus.forEach((menu, end) => menu.selectedIndex = span[end]);
        chart?.mark(span);
        showSpan(timeline, span, choose);
    };
    const choose = (span, isStep = true) => {
        if (span)
            setView({span : names(span)}, isStep);
        follow();
    };
    const chart = content.times.at(-1) > content.times[0]
                      ? new SpanChart(content, byId("timeline").clientWidth, choose)
                      : null;
    for (const menu of menus) {
        if (!menu.length)
            menu.append(...points.map(point => element("option", clockText(point.taken_at))));
        menu.onchange = () => choose(menus.map(each => each.selectedIndex), false);
    }
    byId("span-zoom").onclick = () => {
        setView({sight : view.has("sight") ? null : names(chosenSpan(timeline))}, true);
        showRecording(timeline);
    };
    byId("span-zoom").textContent = view.has("sight") ? "Whole recording" : "Zoom to the span";
    byId("recording-facts").textContent =
        [ timeline.heading.trimEnd(), ...timeline.warnings ].join("\n");
    byId("timeline").replaceChildren(chart?.picture ?? "");
    byId("timeline-legend").replaceChildren(...chart ? legendOf(content.bands) : []);
    byId("events").replaceChildren(eventTable(timeline, sight, span => {
        choose(span);
        byId("span").scrollIntoView({block : "nearest"});
    }));
    follow();
}
