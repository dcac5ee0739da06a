// The flame graph. A node holds its sites, and is split into children only once it is wide enough
// to be drawn, so the work follows the size of the screen more than that of the report.

const FLAME_ROW = 20, NARROWEST_FRAME = 2.5, NARROWEST_LABEL = 24;
const CUT_STACK = "(outer frames missing)", NO_STACK = "(no stack)";

function frameColour(module)
{
    let hash = 0;
    for (const letter of module ?? "")
        hash = (hash * 31 + letter.codePointAt(0)) % 9973;
    return `hsl(${14 + hash % 40} 88% ${70 + hash % 3 * 4}%)`;
}

class Flame
{
    constructor(process)
    {
        this.process = process;
        this.rebuild();
    }

    // Reads the controls. The zoom stays where it was, as far as that still exists.
    rebuild()
    {
        const path = this.focus ? this.lineage().slice(1).map(node => node.name) : [];
        const choice = byId("flame-measure"), ended = choice.querySelector("[value=ended]");
        choice.querySelector("[value=peak]").disabled = !hasPeak(this.process.report);
        ended.hidden = ended.disabled = !this.process.members;
        if (choice.selectedOptions[0].disabled)
            choice.selectedIndex = 0;
        this.measure = choice.value;
        this.inverted = byId("flame-inverted").checked;
        this.unfolded = byId("flame-unfolded").checked;
        this.figureText = [ "count", "calls" ].includes(this.measure) ? countText : bytesText;
        this.root = this.plant();
        this.search();
        this.zoomAlong(path);
    }

    amountText(amount, sites)
    {
        const estimated = site => site.estimated || (this.measure === "resident" && site.doubt > 0);
        return marked(this.figureText, amount, sites.some(estimated));
    }

    // A node that stands for a whole category or process says itself whether it is an estimate.
    nodeText({value, sites, estimated})
    {
        return estimated === undefined ? this.amountText(value, sites)
                                       : marked(this.figureText, value, estimated);
    }

    plant()
    {
        const sites = this.process.sites.filter(site => site[this.measure] > 0);
        const root = {name : "All", depth : 0, sites, colour : "#cfd4de"};
        const groups = this.group(root, site => site.category);
        const {report} = this.process;
        // Resident memory that no site made is still part of its category. A family's categories
        // are in Pss, which its sites are not.
        const whole = this.measure === "resident" && !this.process.members;
        for (const category of whole ? report.categories : []) {
            const {name, resident_bytes} = category;
            const node =
                groups.get(name) ?? {name, parent : root, depth : 1, sites : [], value : 0};
            node.value = Math.max(node.value, resident_bytes);
            node.estimated =
                categoryIsEstimated(report, category) || category.resident_margin_bytes > 0;
            groups.set(name, node);
        }
        root.children = rank([...groups.values() ], node => node.value);
        root.children.forEach(node => node.colour = this.process.colourOf(node.name));
        root.value = sum(root.children, node => node.value);
        if (whole && root.value === report.total.resident_bytes)
            root.estimated = false;
        return root;
    }

    group(parent, nameOf)
    {
        const groups = new Map();
        for (const site of parent.sites) {
            const name = nameOf(site);
            if (name === undefined)
                continue;
            let node = groups.get(name);
            if (!node)
                groups.set(name,
                           node = {name, parent, depth : parent.depth + 1, sites : [], value : 0});
            node.sites.push(site);
            node.value += site[this.measure];
        }
        return groups;
    }

    // The frame `level` steps below the site's category, or undefined past the end.
    frameAt(site, level)
    {
        const {frames} = site, innermost = this.unfolded ? 0 : site.lead;
        if (!frames.length)
            return level ? undefined : {name : NO_STACK};
        if (this.inverted)
            return data.frames[frames[innermost + level]];
        if (site.cut && !level)
            return {name : CUT_STACK};
        const index = frames.length - 1 - level + site.cut;
        return index >= innermost ? data.frames[frames[index]] : undefined;
    }

    childrenOf(node)
    {
        if (!node.children) {
            const groups = this.group(node, site => this.frameAt(site, node.depth - 1)?.name);
            node.children = rank([...groups.values() ], child => child.value);
            for (const child of node.children) {
                child.module = this.frameAt(child.sites[0], node.depth - 1).module;
                child.colour = child.module === undefined ? "#cfd4de" : frameColour(child.module);
            }
        }
        return node.children;
    }

    lineage()
    {
        const nodes = [];
        for (let node = this.focus; node; node = node.parent)
            nodes.unshift(node);
        return nodes;
    }

    zoomAlong(names)
    {
        let node = this.root;
        for (const name of names) {
            const next = this.childrenOf(node).find(child => child.name === name);
            if (!next)
                break;
            node = next;
        }
        this.zoom(node);
    }

    zoom(node)
    {
        this.focus = node;
        this.draw();
        const sites = this.wanted ? node.sites.filter(site => site.matched) : node.sites;
        const found = sum(sites, site => site[this.measure]);
        byId("flame-reset").disabled = node === this.root;
        byId("flame-status").textContent =
            this.wanted ? `Matched: ${this.amountText(found, sites)} (${
                              shareText(found, node.value)}) in ${counted(sites.length, "site")}.`
            : node.value
                ? `${this.nodeText(node)} in view. Click a frame to zoom in; Esc zooms out.`
                : "Nothing to show for this measure.";
        showSites(this.process, sites, this.measure, node !== this.root || Boolean(this.wanted));
    }

    matches(text)
    {
        return Boolean(text?.toLowerCase().includes(this.wanted));
    }

    search()
    {
        this.wanted = byId("flame-search").value.toLowerCase();
        if (!this.wanted)
            return;
        const hits =
            data.frames.map(frame => this.matches(frame.name) || this.matches(frame.module));
        for (const site of this.root.sites)
            site.matched = this.matches(site.category) || site.frames.some(index => hits[index]);
    }

    box(node, left, width, pixels)
    {
        const made = element("div.frame", pixels >= NARROWEST_LABEL && node.name);
        made.style.cssText = `left:${100 * left}%;width:${100 * width}%;` +
                             `top:${node.depth * FLAME_ROW}px;background:${node.colour}`;
        made.node = node;
        if (node.depth < this.focus.depth)
            made.classList.add("above");
        if (this.wanted && node.depth) {
            made.classList.add(this.matches(node.name) || this.matches(node.module) ? "matched"
                               : node.sites.some(site => site.matched)              ? "leads"
                                                                                    : "unmatched");
        }
        return made;
    }

    draw()
    {
        const holder = byId("flame"), pixels = holder.clientWidth;
        const boxes = document.createDocumentFragment();
        const waiting = this.focus.value ? [ [ this.focus, 0 ] ] : [];
        let deepest = this.focus.depth;
        boxes.append(...this.lineage().slice(0, -1).map(node => this.box(node, 0, 1, pixels)));
        while (waiting.length) {
            let [node, left] = waiting.pop();
            const width = node.value / this.focus.value;
            boxes.append(this.box(node, left, width, width * pixels));
            deepest = Math.max(deepest, node.depth);
            for (const child of this.childrenOf(node)) {
                if (child.value / this.focus.value * pixels < NARROWEST_FRAME)
                    break;
                waiting.push([ child, left ]);
                left += child.value / this.focus.value;
            }
        }
        holder.replaceChildren(boxes);
        holder.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    }

    describe(event, node)
    {
        const share = shareText(node.value, this.root.value);
        showTip(
            event, element("b.code", node.name), node.module,
            `${this.nodeText(node)} (${share} of all) in ${counted(node.sites.length, "site")}`);
    }
}
