// Categories over time, as stacked areas.

const CHART = {
    height : 220,
    left : 64,
    right : 24,
    top : 8,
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
    const other =
        totals.map((total, i) => Math.max(total - sum(bands, band => band.figures[i]), 0));
    // The steadiest go at the bottom, so that they do not ride on the movement of others.
    const swing = ({figures}) => largest(figures, Number) - Math.min(...figures);
    const all = [...bands, {name : "Other", colour : OTHER_COLOUR, figures : other} ];
    return {
        times : points.map(point => history.time_ms[point]),
        totals,
        spikes : known.filter(isSpike).map(
            point => ({time : history.time_ms[point], bytes : history[measure][point]})),
        bands : rank(all.filter(band => band.figures.some(Boolean)), swing, true),
    };
}

function timeStep(span, room)
{
    const seconds = [ .001, .002, .005, .01, .02, .05, .1, .2, .5, 1, 2, 5, 10, 15, 30 ];
    const minutes = [ 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080 ];
    const steps = [...seconds.map(each => each * 1000), ...minutes.map(each => each * 60000) ];
    return steps.find(step => span / step <= room / 90) ?? span;
}

function chartAxes(x, y, [ first, last ], top, width)
{
    const marks = [];
    const bytesStep = 2 ** Math.max(Math.ceil(Math.log2(top / 6)), 0);
    const step = timeStep(last - first, width);
    for (let bytes = 0; bytes <= top; bytes += bytesStep) {
        marks.push(svg("line",
                       {class : "rule", x1 : x(first), x2 : x(last), y1 : y(bytes), y2 : y(bytes)}),
                   svg("text", {x : CHART.left - 6, y : y(bytes) + 4, "text-anchor" : "end"},
                       bytesText(bytes).replace(".0", "")));
    }
    for (let time = Math.ceil(first / step) * step; time <= last; time += step) {
        marks.push(svg("text", {x : x(time), y : CHART.height - 5, "text-anchor" : "middle"},
                       time ? durationText(time) : "0"));
    }
    return marks;
}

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

// `estimated(time, name)` tells whether a band's figure, or with no name the total, is an estimate.
function drawChart({times, totals, bands, spikes}, width, estimated)
{
    const [first, last] = [ Math.min(times[0], ...spikes.map(spike => spike.time)), times.at(-1) ];
    const top = Math.max(largest([...times.keys() ], i => sum(bands, band => band.figures[i])),
                         largest(spikes, spike => spike.bytes), 1) *
                1.05;
    const x = time =>
        CHART.left + (time - first) / (last - first) * (width - CHART.left - CHART.right);
    const y = bytes => CHART.top + (1 - bytes / top) * (CHART.height - CHART.top - CHART.bottom);
    const edge = levels => levels.map((level, i) => `${x(times[i])},${y(level)}`);
    let floor = times.map(() => 0);
    const areas = bands.map(band => {
        const ceiling = floor.map((level, i) => level + band.figures[i]);
        const points = [...edge(ceiling), ...edge(floor).reverse() ].join(" ");
        floor = ceiling;
        return svg("polygon", {points, fill : band.colour});
    });
    // Where points are far apart, dots tell what was measured from the line drawn between.
    const dots =
        times.length > 60
            ? []
            : times.map((time, i) => svg("circle", {cx : x(time), cy : y(floor[i]), r : 2}));
    const cursor =
        svg("line", {class : "cursor", y1 : y(0), y2 : CHART.top, visibility : "hidden"});
    const picture =
        svg("svg", {width, height : CHART.height, role : "img", "aria-label" : "Memory over time"},
            ...chartAxes(x, y, [ first, last ], top, width), ...areas, ...dots,
            ...chartSpikes(spikes, x, y, width), cursor);

    picture.onmousemove = event => {
        const at = event.clientX - picture.getBoundingClientRect().left;
        const point = rank([...times.keys() ], i => -Math.abs(x(times[i]) - at))[0];
        const text = (bytes, name) => marked(bytesText, bytes, estimated(times[point], name));
        const row = (title, bytes, name) =>
            element("div.row", title, element("span", text(bytes, name)));
        cursor.setAttribute("transform", `translate(${x(times[point])})`);
        cursor.setAttribute("visibility", "visible");
        showTip(event, row(element("b", `At ${durationText(times[point])}`), totals[point]),
                ...bands
                    .map(band => row(element("span", swatch(band.colour), band.name),
                                     band.figures[point], band.name))
                    .reverse());
    };
    picture.onmouseleave = () => {
        cursor.setAttribute("visibility", "hidden");
        hideTip();
    };
    return picture;
}

function showChart({report, colourOf, members})
{
    byId("chart-measure").options[0].text = members ? "Pss" : "Resident";
    byId("history").hidden = !report.history;
    if (!report.history)
        return;
    const measure = byId("chart-measure").value;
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
    const estimated = (time, name) =>
        report.estimated && time >= report.estimated_since_ms && !measured(name);
    const drawable = chart.times.at(-1) > chart.times[0];
    const excuse = chart.times.length
                       ? "The run was too short for a chart; a shorter --interval records more."
                       : "This figure was not measured.";
    byId("chart").replaceChildren(drawable ? drawChart(chart, byId("chart").clientWidth, estimated)
                                           : element("p.hint", excuse));
    byId("chart-legend")
        .replaceChildren(...(drawable ? chart.bands : [])
                             .map(band => element("span", swatch(band.colour), band.name))
                             .reverse());
}
