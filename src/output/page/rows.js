// What the categories open into, and what the process holds outside Rss.

// Every process has a few MB of library pages, which are clean and shared.
const NOTABLE_BYTES = 16 << 20;

const sharedBytes = ({resident_bytes : all, private_bytes : own}) =>
    own === null ? null : all - own;
const pathColumn = (title, value) =>
    ({title, value, show : text => element("span.code.path", text), classes : ".text.wide"});
const droppableBytes = ({clean_file_bytes : clean, lazy_free_bytes : lazy}) =>
    clean === null || lazy === null ? null : clean + lazy;

function chooseFiles(report, category)
{
    setView({files : category});
    showFiles(report);
}

function showFiles(report)
{
    const category =
        report.files.find(each => each.category === view.get("files"))?.category ?? null;
    const others = report.other_files.map(
        each => ({...each, path : `(${counted(each.count, "smaller file")})`}));
    const files =
        [...report.files, ...others ].filter(each => !category || each.category === category);
    const columns = [
        bytesColumn("Resident", each => each.resident_bytes),
        bytesColumn("Dirty", each => each.dirty_bytes),
        bytesColumn("Droppable", each => each.clean_file_bytes),
        files.some(each => each.bss_bytes > 0) && bytesColumn("+ bss", each => each.bss_bytes),
        files.some(each => each.swap_bytes > 0) && bytesColumn("Swapped", each => each.swap_bytes),
        {title : "Category", value : each => each.category, classes : ".text"},
        pathColumn("File", each => each.path),
    ].filter(Boolean);
    const hint =
        element("p.hint", "The kernel can drop clean pages, and read them again. ",
                category && button("Show all categories", () => chooseFiles(report, null)));
    fillSection("files", files.length && hint,
                files.length && table("files", columns, files, {sort : 0, step : 10}));
}

function showThreads({threads, thread_totals : all, categories})
{
    if (!all)
        return fillSection("threads");
    const row = categories.find(each => each.name === "Thread");
    const rest = all.stack_resident_bytes - sum(threads, each => each.stack_resident_bytes);
    const idle = row?.mmap.resident_bytes - all.stack_resident_bytes;
    const summary = (name, bytes) => ({tid : null, name, stack_resident_bytes : bytes});
    const rows = [
        ...threads,
        all.count > threads.length &&
            summary(`(${counted(all.count - threads.length, "more thread")})`, rest || null),
        idle > 0 && summary("(other stacks, as of ended threads)", idle),
    ].filter(Boolean);
    const most = largest(rows, each => each.stack_resident_bytes);
    const columns = [
        {title : "Tid", value : each => each.tid, show : tid => String(tid ?? "")},
        {title : "Name", value : each => each.name, classes : ".text"},
        bytesColumn("Stack resident", each => each.stack_resident_bytes),
        meterColumn(each => each.stack_resident_bytes / most),
    ];
    const hint = `${counted(all.count, "thread")}, with ${bytesText(all.stack_resident_bytes)}`;
    fillSection("threads", element("p.hint", `${hint} of stack in RAM.`),
                table("threads", columns, rows, {sort : 2, step : 10}));
}

// The section that a category opens into, or null if its sites tell it better.
function openParts(report, category)
{
    if (category === "Thread" && report.thread_totals)
        return byId("threads");
    if (!FILE_CATEGORIES.includes(category) ||
        !report.files.some(each => each.category === category))
        return null;
    chooseFiles(report, category);
    return byId("files");
}

const outsideParts = outside => [[ "Page tables", "page_table" ], [ "Socket buffers", "socket" ],
                                 [ "Memfds and unlinked tmpfs files", "held_file" ]]
                                    .map(([ name, key ]) => ({
                                             name,
                                             bytes : outside[`${key}_bytes`],
                                             count : outside[`${key}_count`] ?? null,
                                             rate : outside[`${key}_bytes_per_second`],
                                         }));

function rowTiles({total, outside_rss : outside})
{
    return [
        droppableBytes(total) > 0 &&
            tile("Droppable", bytesText(droppableBytes(total)), "within resident"),
        total.pss_bytes !== null &&
            tile("Pss", bytesText(total.pss_bytes), `${bytesText(total.private_bytes)} private`),
        outside && tile("Outside Rss", bytesText(sum(outsideParts(outside), each => each.bytes)),
                        "beside resident"),
    ];
}

function showOutside({outside_rss : outside})
{
    if (!outside)
        return fillSection("outside");
    const listed = outside.held_files;
    const others = {
        path : "(others)",
        count : outside.held_file_count - sum(listed, each => each.count),
        bytes : outside.held_file_bytes - sum(listed, each => each.bytes),
    };
    const growth = rate => rate === null ? "–"
                           : rate        ? `${rate > 0 ? "+" : ""       }${bytesText(rate)}/s`
                                         : "steady";
    const parts = outsideParts(outside), whole = sum(parts, each => each.bytes);
    const sizes =
        [ bytesColumn("Size", each => each.bytes), countColumn("Count", each => each.count) ];
    const columns = [
        {title : "Held in", value : each => each.name, classes : ".text"},
        ...sizes,
        {title : "Growth", value : each => each.rate, show : growth},
        meterColumn(each => each.bytes / whole),
    ];
    fillSection("outside", table("outside", columns, parts),
                listed.length &&
                    table("held", [...sizes, pathColumn("Held file", each => each.path) ],
                          others.count > 0 ? [...listed, others ] : listed, {step : 10}));
}
