// The view: all that the reader has chosen. It stands in the URL's fragment, and the page is drawn
// from it alone, so that a link, a reload and Back give the same picture.

let view = new URLSearchParams();

function readAddress()
{
    view = new URLSearchParams(location.hash.slice(1));
    // The form that earlier releases gave their links.
    const [, index, peak] = /^#process-(\d+)(-peak)?$/.exec(location.hash) ?? [];
    if (data.processes[index])
        view = new URLSearchParams({pid : data.processes[index].name, flame : peak ? "peak" : ""});
}

// A value may be a list, and an empty one takes its key away. Back undoes a step.
function setView(changes, isStep = false)
{
    for (const [key, value] of Object.entries(changes)) {
        view.delete(key);
        for (const each of value ? [ value ].flat() : [])
            view.append(key, each);
    }
    const hash = `#${view}`.replaceAll("%3A", ":");
    if (hash !== (location.hash || "#"))
        history[isStep ? "pushState" : "replaceState"](null, "", hash);
}

// Gives a menu the view's choice, or its first if that is not on offer. Returns the choice.
function followMenu(menu, wanted)
{
    const offered = [...menu.options ].filter(option => !option.disabled);
    return menu.value = (offered.find(option => option.value === wanted) ?? offered[0]).value;
}

// What is open, and how long each table is: too slight for a link, but it outlasts a redraw.
const opened = new Set(), tableLengths = new Map();

// Names a control, so that its successor can be given the focus.
function keyed(key, control)
{
    control.dataset.key = key;
    return control;
}

function focusOn(key, options)
{
    [...document.querySelectorAll("[data-key]")]
        .find(each => each.dataset.key === key)
        ?.focus(options);
}

function keepingFocus(redraw)
{
    const {key} = document.activeElement?.dataset ?? {};
    redraw();
    if (key && document.activeElement === document.body)
        focusOn(key, {preventScroll : true});
}

// A <details>, whose `content()` is made when it is first opened.
function disclosure(key, title, content)
{
    const summary = keyed(key, element("summary", ...[title].flat()));
    const made = element("details", summary);
    const fill = () => made.children.length === 1 && made.append(element("div", ...content()));
    summary.onclick = () => {
        fill();
        opened[made.open ? "delete" : "add"](key);
    };
    made.open = opened.has(key);
    if (made.open)
        fill();
    return made;
}
