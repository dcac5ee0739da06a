// Categories over time, as stacked areas.

const CHART = {
    height : 220,
    left : 64,
    right : 24,
    top : 18,
    bottom : 22
};

function svg(tag, attributes, ...children)
{
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes))
        made.setAttribute(name, value);
    made.append(...children);
    return made;
}

// The categories that were ever largest get a colour each, the same all over the page.
function categoryColours({history, categories})
{
    const peaks = new Map(categories.map(each => [each.name, each.resident_bytes ?? 0]));
    for (const each of history?.categories ?? [])
        peaks.set(each.name, largest([...each.resident_bytes, ...each.malloc_live_bytes ], Number));
    const names = rank([...peaks.keys() ], name => peaks.get(name));
    return name => PALETTE[names.indexOf(name)] ?? OTHER_COLOUR;
}

// Bands for the points whose total is known. What has no colour of its own is "Other".
function chartBands(history, measure, colourOf)
{
    const known = [...history.time_ms.keys() ].filter(point => history[measure][point] !== null);
    const isSpike = point =>
        history.categories.length > 0 &&
        history.categories.every(each => each.resident_bytes[point] === null) &&
        history.resident_bytes[point] !== null;
    const points = known.filter(point => !isSpike(point));
    const totals = points.map(point => history[measure][point]);
    const bands = history.categories.filter(each => colourOf(each.name) !== OTHER_COLOUR)
                      .map(each => ({
                               name : each.name,
                               colour : colourOf(each.name),
                               figures : points.map(point => each[measure][point]),
                           }));
    return {
        times : points.map(point => history.time_ms[point]),
        totals,
        spikes : known.filter(isSpike).map(
            point => ({time : history.time_ms[point], bytes : history[measure][point]})),
        bands : stackBands(bands, totals),
    };
}

// Adds what the totals have beside the bands, as "Other".
function stackBands(bands, totals)
{
    const other =
        totals.map((total, i) => Math.max(total - sum(bands, band => band.figures[i]), 0));
    // The steadiest go at the bottom, so that they do not ride on the movement of others.
    const swing = ({figures}) => largest(figures, Number) - Math.min(...figures);
    const all = [...bands, {name : "Other", colour : OTHER_COLOUR, figures : other} ];
    return rank(all.filter(band => band.figures.some(Boolean)), swing, true);
}

function timeStep(span, room)
{
    const seconds = [ .001, .002, .005, .01, .02, .05, .1, .2, .5, 1, 2, 5, 10, 15, 30 ];
    const minutes = [ 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080 ];
    const steps = [...seconds.map(each => each * 1000), ...minutes.map(each => each * 60000) ];
    return steps.find(step => span / step <= room / 90) ?? span;
}

// A chart has `times`, and for each its `totals`, `bands`, and perhaps `limits` and `runs`: no line
// joins the points of different runs. `spikes` and `events` have times of their own.
// `marks(time, name)` gives those of a band's figure, or with no name of the total.
class Chart
{
    constructor(id, content, width)
    {
        const {times, bands, spikes, events, limits} = content;
        const moments =
            [ times[0], times.at(-1), ...[...spikes, ...events].map(each => each.time) ];
        const held = Math.max(largest([...times.keys() ], i => sum(bands, band => band.figures[i])),
                              largest(spikes, spike => spike.bytes), 1);
        // A limit far above would flatten all else.
        const inSight = limits.map(limit => limit <= 4 * held ? limit : null);
        Object.assign(this, content, {width, limits : inSight, at : times.length - 1});
        this.first = Math.min(...moments);
        this.last = Math.max(...moments);
        this.top = Math.max(held, largest(inSight, Number)) * 1.05;
        this.cursor =
            svg("line", {class : "cursor", y1 : this.y(0), y2 : CHART.top, visibility : "hidden"});
        this.picture =
            keyed(id, svg("svg", {
                      width,
                      height : CHART.height,
                      tabindex : 0,
                      role : "img",
                      "aria-label" : "Memory over time. Left and Right move among the points."
                  },
                          ...this.axes(), ...this.areas(), ...this.limitLines(),
                          ...chartSpikes(spikes, this.x, this.y, width), ...this.eventLines(),
                          this.cursor));
        this.connect();
    }

    x = time => CHART.left + (time - this.first) / (this.last - this.first) *
                                 (this.width - CHART.left - CHART.right);
    y = bytes => CHART.top + (1 - bytes / this.top) * (CHART.height - CHART.top - CHART.bottom);

    axes()
    {
        const {x, y, first, last, top} = this, marks = [];
        const bytesStep = 2 ** Math.max(Math.ceil(Math.log2(top / 6)), 0);
        const step = Math.max(timeStep(last - first, this.width), this.leastStep ?? 0),
              origin = this.origin ?? 0;
        for (let bytes = 0; bytes <= top; bytes += bytesStep) {
            marks.push(
                svg("line",
                    {class : "rule", x1 : x(first), x2 : x(last), y1 : y(bytes), y2 : y(bytes)}),
                svg("text", {x : CHART.left - 6, y : y(bytes) + 4, "text-anchor" : "end"},
                    bytesText(bytes).replace(".0", "")));
        }
        const start = origin + Math.ceil((first - origin) / step) * step;
        for (let i = 0; i < 100 && start + i * step <= last; i++) {
            marks.push(svg(
                "text", {x : x(start + i * step), y : CHART.height - 5, "text-anchor" : "middle"},
                this.tickText(start + i * step, step)));
        }
        return marks;
    }

    // The points, in lists over which `valueOf` stays the same.
    stretches(valueOf)
    {
        const lists = [];
        for (const i of this.times.keys()) {
            if (!i || valueOf(i) !== valueOf(i - 1))
                lists.push([]);
            lists.at(-1).push(i);
        }
        return lists;
    }

    areas()
    {
        const {times, x, y} = this, shapes = [];
        const runs = this.stretches(i => this.runs?.[i]);
        let floor = times.map(() => 0);
        for (const band of this.bands) {
            const ceiling = floor.map((level, i) => level + band.figures[i]);
            for (const run of runs) {
                const edge = levels => run.map(i => `${x(times[i])},${y(levels[i])}`);
                const points = [...edge(ceiling), ...edge(floor).reverse() ].join(" ");
                shapes.push(svg("polygon", {points, fill : band.colour}));
            }
            floor = ceiling;
        }
        // Where points are far apart, dots tell what was measured from the line drawn between.
        const dotted = runs.filter(run => times.length <= 60 || run.length === 1).flat();
        return [
            ...shapes,
            ...dotted.map(i => svg("circle", {cx : x(times[i]), cy : y(floor[i]), r : 2}))
        ];
    }

    limitLines()
    {
        const stretches = this.stretches(i => this.limits[i]);
        return stretches.filter(([ i ]) => this.limits[i] > 0).slice(-20).map(points => {
            const limit = this.limits[points[0]], y = this.y(limit);
            const x1 = this.x(points[0] ? this.times[points[0]] : this.first);
            const x2 = this.x(points.at(-1) + 1 < this.times.length ? this.times[points.at(-1)]
                                                                    : this.last);
            return svg("g", {class : "limit"}, svg("line", {x1, x2, y1 : y, y2 : y}),
                       x2 - x1 > 160 ? svg("text", {x : x1 + 4, y : y + 13},
                                           `cgroup limit, ${bytesText(limit)}`)
                                     : "");
        });
    }

    // From the latest back, a label is left out where it would cover another.
    eventLines()
    {
        const LETTER = 7;
        let taken = Infinity;
        return rank(this.events, event => event.time).map(({time, label, text, isGrave}) => {
            const x = this.x(time), length = label.length * LETTER;
            const left = clamp(x - length / 2, 0, this.width - length),
                  fits = left + length < taken;
            taken = fits ? left - LETTER : taken;
            return svg(
                "g", {class : isGrave ? "event grave" : "event"}, svg("title", {}, text),
                svg("line", {x1 : x, x2 : x, y1 : this.y(0), y2 : CHART.top - 3}),
                fits ? svg("text",
                           {x : left + length / 2, y : CHART.top - 7, "text-anchor" : "middle"},
                           label)
                     : "");
        });
    }

    pointUnder({clientX})
    {
        const at = clientX - this.picture.getBoundingClientRect().left;
        return rank([...this.times.keys() ], i => -Math.abs(this.x(this.times[i]) - at))[0];
    }

    pointAt(point, place)
    {
        const time = this.times[this.at = point];
        const row = (title, bytes, name) => element(
            "div.row", title, element("span", marked(bytesText, bytes, this.marks(time, name))));
        const bands =
            this.bands.map(({colour, name, figures}) =>
                               row(element("span", swatch(colour), name), figures[point], name));
        this.cursor.setAttribute("transform", `translate(${this.x(time)})`);
        this.cursor.setAttribute("visibility", "visible");
        showTip(place ?? placeIn(this.picture, this.x(time), CHART.top),
                row(element("b", this.timeText(time)), this.totals[point]), ...bands.reverse(),
                this.clockOf?.(time));
    }

    moveByKey(point)
    {
        this.pointAt(point);
    }

    connect()
    {
        const {picture} = this, last = this.times.length - 1, page = Math.ceil(last / 10);
        const move = step => event => this.moveByKey(clamp(this.at + step, 0, last), event);
        const leave = () => {
            this.cursor.setAttribute("visibility", "hidden");
            hideTip();
        };
        picture.onmousemove = event => this.pointAt(this.pointUnder(event), event);
        picture.onmouseleave = picture.onblur = leave;
        picture.onfocus = () => picture.matches(":focus-visible") && this.pointAt(this.at);
        onKeys(picture, {
            ArrowLeft : move(-1),
            ArrowRight : move(1),
            PageUp : move(-page),
            PageDown : move(page),
            Home : move(-Infinity),
            End : move(Infinity),
        });
    }
}

const legendOf = bands =>
    bands.map(band => element("span", swatch(band.colour), band.name)).reverse();

// What was reached between two refreshes has no categories, so it stands as a pin. The highest has
// a label.
function chartSpikes(spikes, x, y, width)
{
    const highest = rank([...spikes ], spike => spike.bytes)[0];
    const words = ({time, bytes}) => `${bytesText(bytes)} after ${durationText(time)}`;
    return spikes.map(spike => {
        const at = x(spike.time), top = y(spike.bytes), side = at > width / 2 ? -1 : 1;
        const label = {x : at + 7 * side, y : top + 4, "text-anchor" : side < 0 ? "end" : "start"};
        return svg("g", {class : "spike"}, svg("title", {}, words(spike)),
                   svg("line", {x1 : at, x2 : at, y1 : y(0), y2 : top, stroke : "currentColor"}),
                   svg("circle", {cx : at, cy : top, r : 3}),
                   spike === highest ? svg("text", label, words(spike)) : "");
    });
}

function killEvents({report, words})
{
    const at = clockAt(report, report.duration_ms);
    const label = at === null ? "OOM kill" : `OOM kill, ${clockText(at)}`;
    return report.target.oom_killed && report.duration_ms !== null
               ? [ {time : report.duration_ms, label, text : words.ending, isGrave : true} ]
               : [];
}

function showChart(process)
{
    const {report, colourOf, members} = process;
    byId("chart-measure").options[0].text = members ? "Pss" : "Resident";
    byId("history").hidden = !report.history;
    if (!report.history)
        return;
    const measure = followMenu(byId("chart-measure"), view.get("chart"));
    const chart = chartBands(report.history, measure, colourOf);
    const {peak_at_ms, peak_bytes} = report.total.malloc;
    if (measure === "malloc_live_bytes" && hasPeak(report) && peak_at_ms <= chart.times.at(-1))
        chart.spikes.push({time : peak_at_ms, bytes : peak_bytes});
    if (measure === "resident_bytes" && members?.peakAt > 0 && members.peakAt <= chart.times.at(-1))
        chart.spikes.push({time : members.peakAt, bytes : report.total.peak_resident_bytes});
    const unsampled = report.history.categories.filter(
        each => !each.malloc_live_bytes.some(Boolean) && !restsOnBlocks(each.name));
    const measured = name => measure === "resident_bytes" &&
                             (name === undefined || unsampled.some(each => each.name === name));
    const marks = (time, name) =>
        (report.estimated && time >= report.estimated_since_ms && !measured(name)) |
        (measure === "resident_bytes" && name === undefined ? 0 : spoilsCategory(report, name));
    Object.assign(chart, {
        marks,
        limits : chart.times.map(() => measure === "resident_bytes" && report.cgroup?.limit_bytes ||
                                       null),
        events : killEvents(process),
        tickText : time => time ? durationText(time) : "0",
        timeText : time => `At ${durationText(time)}`,
        clockOf : time => clockAt(report, time) && clockText(clockAt(report, time)),
    });
    const drawable = chart.times.at(-1) > chart.times[0];
    const excuse = chart.times.length
                       ? "The run was too short for a chart; a shorter --interval records more."
                       : "This figure was not measured.";
    byId("chart").replaceChildren(drawable
                                      ? new Chart("chart", chart, byId("chart").clientWidth).picture
                                      : element("p.hint", excuse));
    byId("chart-legend").replaceChildren(...drawable ? legendOf(chart.bands) : []);
}
