// What an inspection found: holders, types and lost blocks.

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

function makerLine(key, site)
{
    const words = [ "likely made by ", element("b", leadName(site)), " (inferred)" ];
    return disclosure(key, words, () => [stackList(site)]);
}

function typeCell(id, type, sites)
{
    const site = sites[type.maker];
    return element("div.code", element(type.is_rest ? "span.faint" : "b", type.name),
                   type.hint && element("span.faint", ` (${type.hint})`),
                   type.chain.length > 0 && element("div.faint", `via ${type.chain.join(" › ")}`),
                   site?.frames.length > 0 && makerLine(`${id} maker ${type.name}`, site),
                   ...type.previews.map(text => element("div", element("q", text))));
}

function typeTable(id, types, sites, title = "Type")
{
    const name = nameColumn(title, type => type.name, (_, type) => typeCell(id, type, sites));
    return table(id, [...amountColumns(types), name ], types, {step : 10});
}

function holderTable(holders, sites)
{
    const cell = (path, {module, types, is_rest : isRest}) =>
        element("span.code", element(isRest ? "span.faint" : "b", path),
                module && !path.startsWith(module) && element("span.faint", ` [${module}]`),
                types.length > 0 && element("span.faint", ` → ${types[0].name}`));
    const columns = [...amountColumns(holders), nameColumn("Holder", each => each.path, cell) ];
    const detail = ({path, types}) => types.length && (() => typeTable(`in-${path}`, types, sites));
    return table("holders", columns, holders, {step : 10, name : each => each.path, detail});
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
                     hasRoots && typeTable("roots", lost.roots, sites, "First blocks, with all that they hold"),
                     typeTable("lost", lost.types, sites, "Every lost block"),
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
                    element("p.hint", "What keeps blocks alive. Open one for its types."),
                holders.length && holderTable(holders, sites), element("h3", "Types"),
                typeTable("types", types, sites), ...lostTables(lost, sites));
}
