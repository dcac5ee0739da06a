// Heaps: their figures, a heat map that zooms, and the sizes of their blocks.

// As enum heat numbers them; 1 to 4 are the quarters of occupancy.
const HEAT = {
    free : 0,
    full : 4,
    absent : 5,
    absentUsed : 6,
    skipped : 7
};
const PAGE_BYTES = 4096, RESIDENT_BIT = 0x80;
const MAP = {
    gutter : 124,
    height : 384,
    cellSizes : [ 24, 16, 12, 8, 6 ],
    shortestSkip : 4,
    zoom : 4
};

const heatOf = percent => Math.min(Math.ceil(percent / 25), HEAT.full);

async function unpackPages(map)
{
    if (typeof map.pages === "string")
        map.pages = await inflate(map.pages);
}

function paintCell(context, x, y, size, {heat, thin})
{
    const side = size - 1, dot = Math.max(Math.floor(size / 6), 1), middle = (side - dot) >> 1;
    context.fillStyle = `#${data.heats[heat].rgb.toString(16).padStart(6, "0")}`;
    if (heat === HEAT.absent) {
        context.fillRect(x + middle, y + middle, dot, dot);
    } else if (heat === HEAT.absentUsed) {
        context.fillRect(x, y + middle, side, dot);
    } else if (heat === HEAT.skipped) {
        for (let i = 0; i + dot <= side; i++)
            context.fillRect(x + i, y + side - dot - i, dot, dot);
    } else if (thin) {
        context.fillRect(x + (size >> 2), y + (size >> 2), size >> 1, size >> 1);
    } else {
        context.fillRect(x, y, side, side);
    }
}

function sizeCanvas(canvas, width, height)
{
    Object.assign(canvas, {width : width * devicePixelRatio, height : height * devicePixelRatio});
    Object.assign(canvas.style, {width : `${width}px`, height : `${height}px`});
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
}

function legendEntry(sample, text)
{
    const canvas = element("canvas");
    paintCell(sizeCanvas(canvas, 13, 13), 0, 0, 14, sample);
    return element("span", canvas, text);
}

// Pages are numbered through all regions. The map shows those from `first` up to `end`.
class HeatMap
{
    // The view has that range under `id`.
    constructor(id, {regions, pages})
    {
        const [first, end] = (view.get(id) ?? "").split("-").map(each => parseInt(each));
        const isValid = first >= 0 && first < end && end <= pages.length;
        Object.assign(this, {id, regions, pages, wider : [], cursor : 0},
                      isValid ? {first, end} : {first : 0, end : pages.length});
        regions.reduce((first, region) => (region.first = first) + region.count, 0);
        this.canvas = keyed(id, element("canvas"));
        Object.assign(this.canvas, {tabIndex : 0, role : "img", ariaLabel : "Heat map of pages"});
        this.outline = element("div.cell");
        this.status = element("span.hint");
        this.legend = element("div.legend");
        this.buttons = {
            earlier : button("◂ Earlier", () => this.pan(-1)),
            later : button("Later ▸", () => this.pan(1)),
            in : button("Zoom in", () => this.zoomIn(this.cells.length >> 1)),
            out : button("Zoom out", () => this.zoomOut()),
            reset : button("Whole heap", () => this.showWhole()),
        };
        Object.entries(this.buttons).forEach(([ name, each ]) => keyed(`${id} ${name}`, each));
        this.element =
            element("div", element("div.bar", this.status, ...Object.values(this.buttons)),
                    element("div.map", this.canvas, this.outline, this.legend));
        this.canvas.onmousemove = event => this.describe(event, this.cellUnder(event));
        this.canvas.onmouseleave = hideTip;
        this.canvas.onclick = event =>
            event.shiftKey ? this.zoomOut() : this.zoomIn(this.cellUnder(event));
        this.connectKeys();
    }

    connectKeys()
    {
        const move = step => () => this.pointAt(this.cursor + step());
        const zoom = action => () => {
            const page = this.cells[this.cursor].first;
            action();
            this.pointAt(this.cells.findIndex(cell => cell.end > page));
        };
        this.canvas.onfocus = () =>
            this.canvas.matches(":focus-visible") && this.pointAt(this.cursor);
        this.canvas.onblur = hideTip;
        onKeys(this.canvas, {
            ArrowLeft : move(() => -1),
            ArrowRight : move(() => 1),
            ArrowUp : move(() => -this.across),
            ArrowDown : move(() => this.across),
            Enter : zoom(() => this.zoomIn(this.cursor)),
            "+" : zoom(() => this.zoomIn(this.cursor)),
            "-" : zoom(() => this.zoomOut()),
        });
    }

    pointAt(index)
    {
        const {size, across} = this, cursor = this.cursor = clamp(index, 0, this.cells.length - 1);
        const x = MAP.gutter + cursor % across * size, y = Math.floor(cursor / across) * size;
        this.outline.style.cssText = `translate:${x}px ${y}px;width:${size}px;height:${size}px`;
        this.describe(placeIn(this.canvas, x, y), cursor);
    }

    // The runs of pages in view that are resident or in use.
    touchedRuns()
    {
        const {pages, end} = this, runs = [];
        for (let page = this.first; page < end; page++) {
            const first = page;
            while (page < end && pages[page])
                page++;
            if (page > first)
                runs.push([ first, page ]);
        }
        return runs;
    }

    // Cells of `scale` pages, or null if there would be more than `room`.
    cut(runs, scale, skip, room)
    {
        const cells = [];
        let done = this.first;
        for (const [first, end] of [...runs, [ this.end, this.end ]]) {
            const start = first === this.end ? first : first - (first - this.first) % scale;
            if (skip && start - done >= MAP.shortestSkip * scale)
                cells.push({first : done, end : done = start, skipped : true});
            while (done < end && cells.length <= room)
                cells.push({first : done, end : done = Math.min(done + scale, this.end)});
            if (cells.length > room)
                return null;
        }
        return cells;
    }

    measure(cell, totals)
    {
        const {pages} = this;
        let resident = 0, percent = 0, absentUsed = 0;
        for (let page = cell.first; !cell.skipped && page < cell.end; page++) {
            if (pages[page] & RESIDENT_BIT) {
                resident++;
                percent += pages[page] - RESIDENT_BIT;
                totals[heatOf(pages[page] - RESIDENT_BIT)]++;
            } else if (pages[page]) {
                absentUsed++;
            }
        }
        const count = cell.end - cell.first, empty = cell.skipped ? HEAT.skipped : HEAT.absent;
        totals[HEAT.absentUsed] += absentUsed;
        totals[empty] += count - resident - absentUsed;
        Object.assign(cell, {resident, absentUsed, percent : percent / resident});
        cell.thin = resident > 0 && resident * 2 < count;
        cell.heat = resident ? heatOf(cell.percent) : absentUsed ? HEAT.absentUsed : empty;
    }

    layOut(width)
    {
        const across = size => Math.max(Math.floor((width - MAP.gutter) / size / 8) * 8, 8);
        const roomAt = size => across(size) * Math.floor(MAP.height / size);
        const room = roomAt(MAP.cellSizes.at(-1)), count = this.end - this.first;
        const runs = this.touchedRuns(), touched = sum(runs, ([ first, end ]) => end - first);
        const skip = count > room && touched < count / 2;
        this.scale = Math.max(Math.ceil(touched / room), 1);
        while (!(this.cells = this.cut(runs, this.scale, skip, room)))
            this.scale = Math.ceil(this.scale * 1.25);
        this.size = MAP.cellSizes.find(size => roomAt(size) >= this.cells.length);
        this.across = across(this.size);
    }

    locate(page)
    {
        const region = this.regions.findLast(each => each.first <= page);
        const address = BigInt(region.start) + BigInt(page - region.first) * BigInt(PAGE_BYTES);
        return {label : region.label ?? "", address : `0x${address.toString(16)}`};
    }

    paint(width)
    {
        const {cells, size, across} = this;
        const context =
            sizeCanvas(this.canvas, width, Math.max(Math.ceil(cells.length / across) * size, 14));
        cells.forEach((cell, i) => paintCell(context, MAP.gutter + i % across * size,
                                             Math.floor(i / across) * size, size, cell));
        Object.assign(context,
                      {fillStyle : "#9aa1b0", font : "12px monospace", textBaseline : "top"});
        for (let row = 0, above = ""; row * across < cells.length; row += 48 / size) {
            const {label, address} = this.locate(cells[row * across].first);
            context.fillText(label && label !== above ? label : address, 0, row * size,
                             MAP.gutter - 8);
            above = label;
        }
    }

    draw()
    {
        const width = Math.max(this.legend.clientWidth, 2 * MAP.gutter),
              totals = data.heats.map(() => 0);
        this.layOut(width);
        this.cells.forEach(cell => this.measure(cell, totals));
        this.paint(width);
        const entries = data.heats.map(
            ({label}, heat) =>
                (heat <= HEAT.absent || totals[heat]) &&
                legendEntry({heat}, `${label}: ${bytesText(totals[heat] * PAGE_BYTES)}`));
        const thin = this.cells.some(cell => cell.thin) &&
                     legendEntry({heat : 2, thin : true}, "under half resident");
        this.legend.replaceChildren(...[...entries, thin].filter(Boolean));
        this.status.textContent =
            `${bytesText((this.end - this.first) * PAGE_BYTES)} in view; one cell is ` +
            `${counted(this.scale, "page")}. A click or Enter zooms in, and Shift-click or - out.`;
        this.buttons.earlier.disabled = this.first === 0;
        this.buttons.later.disabled = this.end === this.pages.length;
        this.buttons.in.disabled = this.scale === 1 && this.size === MAP.cellSizes[0];
        this.buttons.out.disabled = this.buttons.reset.disabled =
            this.end - this.first === this.pages.length;
        this.cursor = Math.min(this.cursor, this.cells.length - 1);
    }

    // An index into the cells, or -1.
    cellUnder(event)
    {
        const column = Math.floor((event.offsetX - MAP.gutter) / this.size);
        const index = Math.floor(event.offsetY / this.size) * this.across + column;
        return column >= 0 && column < this.across && this.cells[index] ? index : -1;
    }

    zoomIn(index)
    {
        if (index < 0 || this.buttons.in.disabled)
            return;
        const count = Math.ceil(this.cells.length / MAP.zoom);
        const from = Math.min(Math.max(index - (count >> 1), 0), this.cells.length - count);
        this.wider.push([ this.first, this.end ]);
        this.show([ this.cells[from].first, this.cells[from + count - 1].end ]);
    }

    show([ first, end ])
    {
        Object.assign(this, {first, end});
        setView({[this.id] : end - first < this.pages.length && `${first}-${end}`});
        hideTip();
        this.draw();
    }

    showWhole()
    {
        this.wider = [];
        this.show([ 0, this.pages.length ]);
    }

    // The range, moved as far as the heap allows.
    shifted([ first, end ], by)
    {
        const step = clamp(by, -first, this.pages.length - end);
        return [ first + step, end + step ];
    }

    zoomOut()
    {
        const count = this.end - this.first, wide = Math.min(count * MAP.zoom, this.pages.length);
        this.show(this.wider.pop() ??
                  this.shifted([ 0, wide ], this.first - Math.floor((wide - count) / 2)));
    }

    // The wider ranges move along, so that zooming out stays where the reader has gone.
    pan(direction)
    {
        const range = this.shifted([ this.first, this.end ],
                                   direction * Math.ceil((this.end - this.first) / 2));
        this.wider = this.wider.map(each => this.shifted(each, range[0] - this.first));
        this.show(range);
    }

    describe(place, index)
    {
        const cell = this.cells[index];
        if (!cell)
            return hideTip();
        const {label, address} = this.locate(cell.first), count = cell.end - cell.first;
        const use = cell.percent ? `${Math.ceil(cell.percent)}% used` : "free";
        const state = !cell.resident ? `not resident, ${cell.absentUsed ? "in use" : "free"}`
                      : count === 1  ? `resident, ${use}`
                                     : `${countText(cell.resident)} resident, ${use}`;
        showTip(place, element("b.code", address), label,
                `${counted(count, "page")} (${bytesText(count * PAGE_BYTES)}): ${state}`);
    }
}

function heapFigures(heap)
{
    const figures = [
        [ "Used", heap.used_bytes, `in ${counted(heap.used_count, "block")}` ],
        [ "Free", heap.free_bytes, `largest ${bytesText(heap.largest_free_bytes)}` ],
        [ "Resident", heap.resident_bytes, `${bytesText(heap.resident_free_bytes)} of it free` ],
        [ "Reclaimable", heap.reclaimable_bytes, "could go back now" ],
        [ "Pinned", heap.pinned_bytes, `by ${counted(heap.pinning_count, "small block")}` ],
        [ "Overhead", heap.overhead_bytes, "outside any block" ],
        [ "Not walked", heap.unwalked_bytes || null, "drawn as full" ],
    ];
    return element("div.figures",
                   ...figures.filter(([, bytes ]) => bytes !== null)
                       .map(([ name, bytes, detail ]) => tile(name, bytesText(bytes), detail)));
}

function sizeHistogram(id, sizes, title, kind)
{
    const classes =
        sizes
            .map((each, power) =>
                     ({power, count : each[`${kind}_count`], bytes : each[`${kind}_bytes`]}))
            .filter(each => each.count);
    const most = largest(classes, each => each.bytes);
    const columns = [
        {
            title : "From",
            value : each => 2 ** each.power,
            show : size => bytesText(size).replace(".0", "")
        },
        countColumn("Blocks", each => each.count),
        bytesColumn("Bytes", each => each.bytes),
        {title : "", value : each => each.bytes / most, show : meter, classes : ".wide"},
    ];
    return classes.length > 0 && element("div.scroll", element("h3", title),
                                         table(`${id}-${kind}`, columns, classes, {step : 48}));
}

function pinTable(id, heap, sites)
{
    const pins = heap.pins.filter(pin => sites[pin.site]);
    const columns = [
        countColumn("Blocks", pin => pin.block_count),
        bytesColumn("Bytes", pin => pin.block_bytes),
        siteColumn(pin => sites[pin.site]),
    ];

    return pins.length > 0 &&
           element("div.scroll", element("h3", "Sites whose blocks pin sparse pages"),
                   siteTable(`${id}-pins`, columns, pins, {sort : 0, step : 5},
                             pin => sites[pin.site]));
}

function heapSection(id, heap, map, sites)
{
    return element(
        "section", element("h2", `Heap: ${heap.name}${heap.partial ? " (partial)" : ""}`),
        heap.note && element("p.hint.warning", heap.note), heapFigures(heap), map && map.element,
        pinTable(id, heap, sites),
        element("div.sizes", sizeHistogram(id, heap.sizes, "Blocks in use, by size", "used"),
                sizeHistogram(id, heap.sizes, "Free blocks, by size", "free")));
}

function showHeaps({report, maps, sites})
{
    const drawn = maps.map((map, i) => map.pages.length > 0 && new HeatMap(`heap${i}`, map));
    byId("heaps").replaceChildren(
        ...report.heaps.map((heap, i) => heapSection(`heap${i}`, heap, drawn[i], sites)));
    drawn.forEach(map => map && map.draw());
}
