// What every part of the page uses. Text from a report only ever becomes text nodes.

const byId = id => document.getElementById(id);
let data;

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

function link(key, text, action)
{
    const made = keyed(key, element("button.link", text));
    made.onclick = event => {
        event.stopPropagation();
        action();
    };
    return made;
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
    return element("div.tile", element("span", name),
                   element(value.includes(SPOILED_MARK) ? "b.warning" : "b", value),
                   detail && element("span", detail));
}

const sum = (items, figureOf) => items.reduce((total, item) => total + (figureOf(item) ?? 0), 0);
const largest = (items, figureOf) =>
    items.reduce((most, item) => Math.max(most, figureOf(item)), 0);

const clamp = (value, least, most) => Math.max(Math.min(value, most), least);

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

// Gives each item a `name` of its own: that of `nameOf`, with a number from the second on.
function nameApart(items, nameOf, joint)
{
    const seen = new Map();
    for (const item of items) {
        const name = String(nameOf(item)), count = (seen.get(name) ?? 0) + 1;
        seen.set(name, count);
        item.name = count > 1 ? name + joint + count : name;
    }
}

async function inflate(base64)
{
    const text = atob(base64), packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++)
        packed[i] = text.charCodeAt(i);
    const stream = new Blob([ packed ]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
}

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

// A figure's marks are a set of these: it comes from sampling, and it rests on lost events.
const ESTIMATED = 1, SPOILED = 2, SPOILED_MARK = "?";
const marked = (text, figure, marks) => (marks & ESTIMATED && figure ? "~" : "") + text(figure) +
                                        (marks & SPOILED && figure !== null ? SPOILED_MARK : "");
const liveText = (bytes, margin, marks) =>
    marked(bytesText, bytes, marks) + (margin ? ` ± ${bytesText(margin)}` : "");
const counted = (count, noun, marks) =>
    `${marked(countText, count, marks)} ${noun}${count === 1 ? "" : "s"}`;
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

// "2027-01-05 15:05:30 CET", in the zone where the page was made. It takes what Date does.
function clockText(time)
{
    const local = new Date(new Date(time ?? NaN).getTime() + data.zoneMs).toJSON();
    return local ? `${local.slice(0, -5).replace("T", " ")} ${data.zone}` : "an unknown time";
}

// When a run was so old; or null.
const clockAt = ({started_at}, ms) => ms !== null && Date.parse(started_at) + ms || null;

// `place` is a mouse event, or has a clientX and a clientY like one.
function showTip(place, ...rows)
{
    const tip = byId("tip");
    tip.replaceChildren(...rows.filter(Boolean).map(row => element("div", row)));
    tip.hidden = false;
    tip.style.left = tip.style.top = "0";
    const fit = (at, size, room) => at + 16 + size < room ? at + 16 : Math.max(at - 16 - size, 0);
    const [width, height] = [ tip.offsetWidth, tip.offsetHeight ];
    tip.style.left =
        `${scrollX + fit(place.clientX, width, document.documentElement.clientWidth)}px`;
    tip.style.top = `${scrollY + fit(place.clientY, height, innerHeight)}px`;
}

function hideTip()
{
    byId("tip").hidden = true;
}

// For a tip at a point within an element.
function placeIn(within, x, y)
{
    const {left, top} = within.getBoundingClientRect();
    return {clientX : left + x, clientY : top + y};
}

// `actions` has a function for each key. With Ctrl or Alt a key stays the browser's.
function onKeys(target, actions)
{
    target.addEventListener("keydown", event => {
        if (event.target !== target || event.ctrlKey || event.altKey || event.metaKey ||
            !Object.hasOwn(actions, event.key))
            return;
        event.preventDefault();
        actions[event.key](event);
    });
}

// Fills a section, or hides it if there is nothing to show.
function fillSection(id, ...content)
{
    const shown = content.filter(Boolean);
    byId(id).hidden = !shown.length;
    byId(id).querySelector(".body").replaceChildren(...shown);
}
