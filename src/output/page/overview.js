// The target, its totals, categories and JIT code.

const programText = target => target.program || target.command || "Heap";

function showTarget({report : {target, started_at, taken_at}, members, words})
{
    const name = members ? `Family of ${programText(target)}`
                         : programText(target) + (target.pid > 0 ? `, pid ${target.pid}` : "");
    const fact = text => element(/^(INCOMPLETE|killed)/.test(text) ? "span.grave" : "span", text);
    const times = [
        taken_at && !words.run && `As of ${clockText(taken_at)}`,
        started_at && `Tracked since ${clockText(started_at)}`,
    ];
    document.title = `${name} – nmtbpf`;
    byId("program").textContent = name;
    byId("command").textContent = byId("command").title = target.command ?? "";
    byId("facts").replaceChildren(
        ...(words.run?.split(", ") ?? [ target.runtime, target.allocator ])
            .filter(Boolean)
            .map(fact));
    byId("snapshot").textContent = `The snapshot of ${clockText(taken_at)}`;
    byId("times").textContent = times.filter(Boolean).join(". ");
}

function showTiles({total, categories, jit, marks, losses, hugetlb_bytes, outside_rss, cgroup})
{
    const {malloc} = total;
    const peakTime = malloc.peak_at_ms === null ? "" : `, after ${durationText(malloc.peak_at_ms)}`;
    const traced = malloc.live_bytes !== null;
    const tiles = [
        tile("Resident", bytesText(total.resident_bytes),
             `peak ${bytesText(total.peak_resident_bytes)}`),
        total.swap_bytes > 0 && tile("Swapped", bytesText(total.swap_bytes), "beside resident"),
        total.huge_page_bytes > 0 &&
            tile("Huge pages", bytesText(total.huge_page_bytes), "within resident"),
        hugetlb_bytes > 0 && tile("Hugetlb", bytesText(hugetlb_bytes), "beside resident"),
        ...rowTiles({total, outside_rss}),
        tile("Committed", bytesText(total.committed_bytes),
             `${bytesText(total.reserved_bytes)} reserved`),
        tile("Live malloc", marked(bytesText, malloc.live_bytes, marks),
             !traced                    ? "calls were not traced"
             : malloc.live_margin_bytes ? `± ${bytesText(malloc.live_margin_bytes)}`
                                        : `in ${counted(malloc.live_count, "block", marks)}`),
        malloc.peak_bytes !== null &&
            tile("Peak malloc", marked(bytesText, malloc.peak_bytes, marks & SPOILED),
                 `in ${counted(malloc.count_at_peak, "block", marks & SPOILED)}${peakTime}`),
        malloc.allocated_bytes !== null &&
            tile("Allocated", marked(bytesText, malloc.allocated_bytes, marks),
                 `by ${counted(malloc.allocated_count, "call", marks)}`),
        cgroup && tile("Cgroup", bytesText(cgroup.charged_bytes), limitText(cgroup)),
        jit &&
            tile("JIT code", marked(bytesText, jit.code_bytes, losses.jit_event_dropped && SPOILED),
                 `${countText(jit.entries)} entries`),
    ];
    byId("tiles").replaceChildren(...categories.length ? tiles.filter(Boolean) : []);
}

// As category_is_estimated has it.
const restsOnBlocks = name => name === "Malloc Untracked" || name === "Malloc Overhead";
const categoryIsEstimated = ({estimated}, {name, malloc}) =>
    estimated && (malloc.live_bytes > 0 || malloc.live_margin_bytes > 0 || restsOnBlocks(name));

// The kernel tells these apart, whatever the probes have missed.
const FILE_CATEGORIES = [ "Program Images", "Mapped Files", "Shared Memory" ];
const spoilsCategory = ({spoiled}, name) => FILE_CATEGORIES.includes(name) ? 0 : spoiled;
const categoryMarks = (report, category) =>
    categoryIsEstimated(report, category) | spoilsCategory(report, category.name);

function showCategories({report, colourOf, members})
{
    const name = text => element("span", swatch(colourOf(text)), text);
    const most = largest(report.categories, each => each.resident_bytes);
    const marks = each => categoryMarks(report, each);
    const spoiled = each => spoilsCategory(report, each.name);
    const ofCalls = each => report.estimated | spoiled(each);
    const live = (bytes, each) => liveText(bytes, each.malloc.live_margin_bytes, ofCalls(each));
    const resident =
        residentColumn(each => each.resident_bytes, each => each.resident_margin_bytes, marks);
    const apportioned = each => marks(each) | each.resident_margin_bytes > 0;
    // Added up over a family, these would count a shared page many times.
    const sizes = [
        report.total.swap_bytes > 0 && bytesColumn("Swapped", each => each.swap_bytes),
        report.total.huge_page_bytes > 0 && bytesColumn("Huge pages", each => each.huge_page_bytes),
        droppableBytes(report.total) >= NOTABLE_BYTES && bytesColumn("Droppable", droppableBytes),
        sharedBytes(report.total) >= NOTABLE_BYTES && bytesColumn("Pss", each => each.pss_bytes),
        bytesColumn("Peak resident", each => each.peak_resident_bytes, marks),
        bytesColumn("Committed", each => each.committed_bytes, marks),
        bytesColumn("Reserved", each => each.reserved_bytes, marks),
    ];
    const columns = [
        {title : "Category", value : each => each.name, show : name, classes : ".text"},
        members ? {...resident, title : "Pss"} : resident,
        meterColumn(each => each.resident_bytes / most),
        ...members ? [ bytesColumn("Private", each => each.private_bytes, apportioned) ] : sizes,
        {title : "Live malloc", value : each => each.malloc.live_bytes, show : live},
        countColumn("Blocks", each => each.malloc.live_count, ofCalls),
        report.total.malloc.peak_bytes !== null &&
            bytesColumn("Peak malloc", each => each.malloc.peak_bytes, spoiled),
    ].filter(Boolean);
    const options = {
        sort : 1,
        name : each => each.name,
        action : each => () => openCategory(each.name)
    };
    fillSection("categories", report.categories.length &&
                                  table("categories", columns, report.categories, options));
}

function showJit({jit})
{
    const columns = [
        {title : "Kind", value : kind => kind.name, classes : ".text"},
        bytesColumn("Size", kind => kind.code_bytes),
        meterColumn(kind => kind.code_bytes / jit.code_bytes),
        countColumn("Entries", kind => kind.entries),
    ];
    const map = jit?.perf_map ? ` The perf map is ${jit.perf_map}.` : "";
    fillSection("jit", jit && element("p.hint", `Live code of ${jit.runtime}.${map}`),
                jit && table("jit", columns, jit.kinds, {sort : 1}));
}
