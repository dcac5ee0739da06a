// Tables that sort and open. The titles are one stop for Tab and the rows another, however many
// there are; arrows move within them.

function onActivate(target, action)
{
    target.onclick = action;
    onKeys(target, {Enter : action, " " : action});
}

function shareTabStop(items, back, forth)
{
    const choose = chosen => items.forEach(item => {
        for (const each of [item, ...item.querySelectorAll("button")])
            each.tabIndex = item === chosen ? 0 : -1;
    });
    choose(items[0]);
    items.forEach((item, at) => {
        const go = to => items[clamp(to, 0, items.length - 1)].focus();
        item.addEventListener("focusin", () => choose(item));
        onKeys(item, {
            [back] : () => go(at - 1),
            [forth] : () => go(at + 1),
            PageUp : () => go(at - 10),
            PageDown : () => go(at + 10),
            Home : () => go(0),
            End : () => go(Infinity),
        });
    });
}

// Activating the row shows `content()` under it, and doing so again hides that.
function makeExpandable(row, content)
{
    const {key} = row.dataset;
    let under = null;
    const set = isOpen => {
        under?.remove();
        under = isOpen ? element("tr.opened", element("td", content())) : null;
        row.ariaExpanded = String(isOpen);
        opened[isOpen ? "add" : "delete"](key);
        if (under) {
            under.firstChild.colSpan = row.cells.length;
            row.after(under);
        }
    };
    set(opened.has(key));
    onActivate(row, () => set(!under));
}

function titleCell({title, classes = ""}, direction, sortBy)
{
    const cell = element(`th${classes}`, title);
    if (direction)
        cell.ariaSort = direction < 0 === classes.includes(".text") ? "descending" : "ascending";
    if (title)
        onActivate(cell, () => sortBy(direction > 0 ? `-${title}` : title));
    return cell;
}

// A column is {title, value(item), show(value, item), classes}. `step` more rows show at a time.
// `action(item)` gives what a click on its row does, and `detail(item)` what makes the content that
// it opens into; either may give nothing. `name(item)` knows the row again among fresh figures.
function table(id, columns, items, {sort = null, step = 25, name, action, detail} = {})
{
    const holder = element("div");
    const sortBy = choice => {
        setView({[`sort-${id}`] : choice});
        keepingFocus(draw);
    };
    const addRow = (body, item, index) => {
        const cells = columns.map(({value, show = String, classes = ""}) =>
                                      element(`td${classes}`, show(value(item), item)));
        const row = keyed(`${id} row ${name?.(item) ?? index}`, element("tr", ...cells));
        const act = action?.(item), content = detail?.(item);
        body.append(row);
        if (act)
            onActivate(row, act);
        else if (content)
            makeExpandable(row, content);
        return row;
    };
    const showMore = length => {
        tableLengths.set(id, length + 4 * step);
        const rows = draw(), next = rows.slice(length).find(row => row.onclick) ?? rows[length];
        next.tabIndex = next.onclick ? 0 : -1;
        next.focus();
    };
    const draw = () => {
        const choice = view.get(`sort-${id}`) ?? "", length = tableLengths.get(id) ?? step;
        const chosen = columns.find(({title}) => title && title === choice.replace(/^-/, ""));
        const by = chosen ?? columns[sort], direction = chosen && choice[0] === "-" ? -1 : 1;
        const titles =
            columns.map(each => keyed(`${id} title ${each.title}`,
                                      titleCell(each, each === by && direction, sortBy)));
        const body = element("tbody"), ranked = by ? rank(items, by.value, direction < 0) : items;
        const rows = ranked.slice(0, length).map((item, index) => addRow(body, item, index));
        shareTabStop(titles.filter(cell => cell.onclick), "ArrowLeft", "ArrowRight");
        shareTabStop(rows.filter(row => row.onclick), "ArrowUp", "ArrowDown");
        holder.replaceChildren(element("table", element("thead", element("tr", ...titles)), body));
        if (items.length > length) {
            const words = `Show more (${countText(items.length - length)} left)`;
            holder.append(keyed(`${id} more`, button(words, () => showMore(length))));
        }
        return rows;
    };
    draw();
    return holder;
}

// `doubt(item)` gives the marks of the item's figure.
const figureColumn = text => (title, value, doubt = () => 0) =>
    ({title, value, show : (figure, item) => marked(text, figure, doubt(item))});
const bytesColumn = figureColumn(bytesText), countColumn = figureColumn(countText);
const meterColumn = share => ({title : "", value : share, show : meter, classes : ".wide.extra"});
// One that a narrow window does without.
const extra = column => column && {...column, classes : `${column.classes ?? ""}.extra`};

// As print_resident has it.
const residentColumn = (value, margin, doubt) => ({
    title : "Resident",
    value,
    show : (bytes, item) => doubt(item) & ESTIMATED
                                ? marked(bytesText, bytes, doubt(item))
                                : liveText(bytes, margin(item), doubt(item) | margin(item) > 0)
});
