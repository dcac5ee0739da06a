// What an inspection found: holders, types and lost blocks.

/* global bytesColumn, bytesText, countColumn, counted, durationText, element, fillSection */
/* global largest, leadName, meterColumn, onActivate, shareText, stackList, table, tile */
/* exported opensIntoObjects, showObjects */

// As category_opens_into_objects has it.
const opensIntoObjects = ({objects, categories}, name) =>
    objects?.types.length > 0 && name === ([ "Malloc Before Attach", "Malloc Inherited" ].find(
                                               row => categories.some(each => each.name === row)) ??
                                           "Malloc Untracked");

function amountColumns(items)
{
    const most = largest(items, each => each.bytes);
    return [
        bytesColumn("Size", each => each.bytes),
        countColumn("Blocks", each => each.count),
        items.some(each => each.before_attach_bytes > 0) &&
            {...bytesColumn("Before attach", each => each.before_attach_bytes), classes : ".extra"},
        {...meterColumn(each => each.bytes / most), classes : ".share.extra"},
    ].filter(Boolean);
}

const nameColumn = (title, value, show) => ({title, value, show, classes : ".text.name"});

function makerLine(site)
{
    const words = [ "likely made by ", element("b", leadName(site)), " (inferred)" ];
    return element("details", element("summary", ...words), stackList(site));
}

function typeCell(type, sites)
{
    const site = sites[type.maker];
    return element("div.code", element(type.is_rest ? "span.faint" : "b", type.name),
                   type.hint && element("span.faint", ` (${type.hint})`),
                   type.chain.length > 0 && element("div.faint", `via ${type.chain.join(" › ")}`),
                   site?.frames.length > 0 && makerLine(site),
                   ...type.previews.map(text => element("div", element("q", text))));
}

function typeTable(types, sites, title = "Type")
{
    const name = nameColumn(title, type => type.name, (_, type) => typeCell(type, sites));
    return table([...amountColumns(types), name ], types, {step : 10});
}

// A click on the row shows the holder's types under it, and a second one hides them.
function offerTypes(row, holder, sites)
{
    let opened = null;
    row.ariaExpanded = "false";
    onActivate(row, () => {
        opened?.remove();
        opened = opened ? null
                        : element("tr.opened",
                                  Object.assign(element("td", typeTable(holder.types, sites)),
                                                {colSpan : row.cells.length}));
        row.ariaExpanded = String(opened !== null);
        if (opened)
            row.after(opened);
    });
}

function holderTable(holders, sites)
{
    const cell = (path, {module, types, is_rest : isRest}) =>
        element("span.code", element(isRest ? "span.faint" : "b", path),
                module && !path.startsWith(module) && element("span.faint", ` [${module}]`),
                types.length > 0 && element("span.faint", ` → ${types[0].name}`));
    const columns = [...amountColumns(holders), nameColumn("Holder", each => each.path, cell) ];
    const decorate = (row, holder) => holder.types.length && offerTypes(row, holder, sites);
    return table(columns, holders, {step : 10, decorate});
}

function objectFigures({objects, duration_ms : now})
{
    const {bytes, unreachable : lost, inspected_at_ms : then} = objects;
    const share = part => part === null ? "–" : shareText(part, bytes);
    return element("div.figures", tile("In use", bytesText(bytes), counted(objects.count, "block")),
                   tile("With a type", share(objects.typed_bytes)),
                   tile("With a holder", share(objects.held_bytes)),
                   tile("Lost", bytesText(lost.bytes),
                        lost.count === null ? "not looked for" : counted(lost.count, "block")),
                   lost.uncertain_count > 0 && tile("Perhaps lost", bytesText(lost.uncertain_bytes),
                                                    counted(lost.uncertain_count, "block")),
                   then !== null && now - then > 3000 &&
                       tile("Inspected", durationText(now - then), "earlier"));
}

function lostTables(lost, sites)
{
    const hasRoots = lost.roots.length > 0 && lost.root_count !== lost.count;
    return lost.count > 0
               ? [
                     element("h3", "Lost: no pointer leads there"),
                     hasRoots && typeTable(lost.roots, sites, "First blocks, with all that they hold"),
                     typeTable(lost.types, sites, "Every lost block"),
                 ]
               : [];
}

function showObjects({report, sites})
{
    if (!report.objects)
        return fillSection("objects");
    const {holders, types, unreachable : lost} = report.objects;
    fillSection("objects", objectFigures(report), lost.note && element("p.hint", lost.note),
                holders.length && element("h3", "Holders"),
                holders.length &&
                    element("p.hint", "What keeps blocks alive. Click one for its types."),
                holders.length && holderTable(holders, sites), element("h3", "Types"),
                typeTable(types, sites), ...lostTables(lost, sites));
}
