// What every part of the page uses. Text from a report only ever becomes text nodes.

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
const PALETTE = [ "#56b4e9", "#e69f00", "#2bb58f", "#cc79a7", "#e8dc4a", "#3d8fd1", "#e3743a" ];
const OTHER_COLOUR = "#aab0bc";

// `what` is a tag with any classes: "td.text.wide". Children that are null or false are left out.
function element(what, ...children)
{
    const [tag, ...classes] = what.split(".");
    const made = document.createElement(tag);
    made.classList.add(...classes);
    made.append(...children.filter(child => child !== null && child !== false));
    return made;
}

function button(text, onclick)
{
    return Object.assign(element("button", text), {onclick});
}

function swatch(colour)
{
    const made = element("span.swatch");
    made.style.background = colour;
    return made;
}

function meter(share)
{
    const made = element("div.meter");
    made.style.width = `${100 * Math.min(share || 0, 1)}%`;
    return made;
}

function tile(name, value, detail = null)
{
    return element("div.tile", element("span", name), element("b", value),
                   detail && element("span", detail));
}

const sum = (items, figureOf) => items.reduce((total, item) => total + (figureOf(item) ?? 0), 0);
const largest = (items, figureOf) =>
    items.reduce((most, item) => Math.max(most, figureOf(item)), 0);

function bytesText(bytes)
{
    if (bytes === null)
        return "–";
    let unit = 0;
    for (; Math.abs(bytes) >= 1023.95; unit++)
        bytes /= 1024;
    return `${bytes.toFixed(unit ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB", "PB", "EB"][unit]}`;
}

const countText = count => count === null ? "–" : count.toLocaleString("en-US");
const marked = (text, figure, estimated) => (estimated && figure ? "~" : "") + text(figure);
const liveText = (bytes, margin, estimated) =>
    marked(bytesText, bytes, estimated) + (margin ? ` ± ${bytesText(margin)}` : "");
const counted = (count, noun, estimated) =>
    `${marked(countText, count, estimated)} ${noun}${count === 1 ? "" : "s"}`;
const shareText = (part, whole) => `${(whole ? 100 * part / whole : 0).toFixed(1)}%`;

function durationText(ms)
{
    if (ms === null)
        return "–";
    if (ms < 1000)
        return `${Math.round(ms)}ms`;
    if (ms < 60000)
        return `${+ (ms / 1000).toFixed(2)}s`;
    const units = [ [ "d", 86400000 ], [ "h", 3600000 ], [ "m", 60000 ], [ "s", 1000 ] ];
    const first = units.findIndex(([, size ]) => ms >= size);
    const [[ big, bigSize ], [ small, smallSize ]] = units.slice(first);
    const rest = Math.floor(ms % bigSize / smallSize);
    return `${Math.floor(ms / bigSize)}${big}${rest ? ` ${rest}${small}` : ""}`;
}

function showTip(event, ...rows)
{
    const tip = byId("tip");
    tip.replaceChildren(...rows.filter(Boolean).map(row => element("div", row)));
    tip.hidden = false;
    tip.style.left = tip.style.top = "0";
    const place = (at, size, room) =>
        `${at + 16 + size < room ? at + 16 : Math.max(at - 16 - size, 0)}px`;
    const [width, height] = [ tip.offsetWidth, tip.offsetHeight ];
    tip.style.left = place(event.clientX, width, document.documentElement.clientWidth);
    tip.style.top = place(event.clientY, height, innerHeight);
}

function hideTip()
{
    byId("tip").hidden = true;
}

function onActivate(target, action)
{
    target.tabIndex = 0;
    target.onclick = action;
    target.onkeydown = event => event.key === "Enter" && event.target === target && action();
}

// Up and Down move among the rows that can be opened.
function moveAmongRows(event)
{
    const way = new Map([
                    [ "ArrowUp", "previousSibling" ], [ "ArrowDown", "nextSibling" ]
                ]).get(event.key);
    let row = way && event.target.closest("tr")[way];
    while (row && row.tabIndex < 0)
        row = row[way];
    if (row) {
        event.preventDefault();
        row.focus();
    }
}

// Figures rank with the largest first and unknown ones last; text ranks from A.
function rank(items, value, reversed)
{
    const order = (a, b) => typeof a === "string" ? a.localeCompare(b) : b - a;
    return items.map(item => [value(item), item])
        .sort(([ a ], [ b ]) => (a === null) - (b === null) || (a === null ? 0
                                                                : reversed ? order(b, a)
                                                                           : order(a, b)))
        .map(([, item ]) => item);
}

// A table that sorts by a click on a title, and shows `step` more rows at a time.
// A column is {title, value(item), show(value, item), classes}; `decorate(row, item)` sees each
// row.
function table(columns, items, {sort = null, step = 25, decorate = () => {}} = {})
{
    const holder = element("div");
    let reversed = false, limit = step;
    const title = (column, index) => {
        const cell = element(`th${column.classes ?? ""}`, column.title);
        if (index === sort)
            cell.ariaSort =
                reversed === !column.classes?.includes(".text") ? "ascending" : "descending";
        onActivate(cell, () => {
            reversed = index === sort && !reversed;
            sort = index;
            draw();
            holder.querySelectorAll("th")[index].focus({preventScroll : true});
        });
        return cell;
    };
    const row = item => {
        const made = element("tr", ...columns.map(({value, show = String, classes = ""}) => element(
                                                      `td${classes}`, show(value(item), item))));
        decorate(made, item);
        return made;
    };
    const draw = () => {
        const ranked = sort === null ? items : rank(items, columns[sort].value, reversed);
        const more = () => {
            limit += 4 * step;
            draw();
            holder.querySelector("tbody").rows[limit - 4 * step].focus({preventScroll : true});
        };
        holder.replaceChildren(element("table",
                                       element("thead", element("tr", ...columns.map(title))),
                                       element("tbody", ...ranked.slice(0, limit).map(row))));
        holder.querySelector("tbody").onkeydown = moveAmongRows;
        if (items.length > limit)
            holder.append(button(`Show more (${countText(items.length - limit)} left)`, more));
    };
    draw();
    return holder;
}

// `estimated(item)` tells whether the item's figure comes from sampling.
const figureColumn = text => (title, value, estimated = () => false) =>
    ({title, value, show : (figure, item) => marked(text, figure, estimated(item))});
const bytesColumn = figureColumn(bytesText), countColumn = figureColumn(countText);
const meterColumn = share => ({title : "", value : share, show : meter, classes : ".wide"});

// Fills a section, or hides it if there is nothing to show.
function fillSection(id, ...content)
{
    const shown = content.filter(Boolean);
    byId(id).hidden = !shown.length;
    byId(id).querySelector(".body").replaceChildren(...shown);
}
// As print_resident has it.
const residentColumn = (value, margin, sampled) => ({
    title : "Resident",
    value,
    show : (bytes, item) => sampled(item) ? marked(bytesText, bytes, true)
                                          : liveText(bytes, margin(item), margin(item) > 0)
});
