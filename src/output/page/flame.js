// The flame graph. A node holds its sites, and is split into children only once it is wide enough
// to be drawn, so the work follows the size of the screen more than that of the report.

const FLAME_ROW = 20, NARROWEST_FRAME = 2.5, NARROWEST_LABEL = 24;
const CUT_STACK = "(outer frames missing)";

function frameColour(module)
{
    let hash = 0;
    for (const letter of module ?? "")
        hash = (hash * 31 + letter.codePointAt(0)) % 9973;
    return `hsl(${14 + hash % 40} 88% ${70 + hash % 3 * 4}%)`;
}

class Flame
{
    // As the view has it. Its zoom is followed as far as that exists.
    constructor(process)
    {
        const choice = byId("flame-measure"), ended = choice.querySelector("[value=ended]");
        const usual = process.members?.running === 0 ? "allocated" : "resident";
        choice.querySelector("[value=peak]").disabled = !hasPeak(process.report);
        ended.hidden = ended.disabled = !process.members;
        this.process = process;
        this.measure = followMenu(choice, view.get("flame") || usual);
        this.inverted = byId("flame-inverted").checked = view.has("inverted");
        this.unfolded = byId("flame-unfolded").checked = view.has("wrappers");
        this.wanted = (byId("flame-search").value = view.get("search") ?? "").toLowerCase();
        this.figureText = [ "count", "calls" ].includes(this.measure) ? countText : bytesText;
        this.root = this.plant();
        this.search();
        this.zoomAlong(view.getAll("zoom"));
    }

    amountText(amount, sites)
    {
        const marks = site => site.marks | (this.measure === "resident" && site.doubt > 0);
        return marked(this.figureText, amount, sites.reduce((all, site) => all | marks(site), 0));
    }

    // A node that stands for a whole category or process has marks of its own.
    nodeText({value, sites, marks})
    {
        return marks === undefined ? this.amountText(value, sites)
                                   : marked(this.figureText, value, marks);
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
            node.marks = categoryMarks(report, category) | category.resident_margin_bytes > 0;
            groups.set(name, node);
        }
        root.children = rank([...groups.values() ], node => node.value);
        root.children.forEach(node => node.colour = this.process.colourOf(node.name));
        root.value = sum(root.children, node => node.value);
        if (whole && root.value === report.total.resident_bytes)
            root.marks = 0;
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
            return level ? undefined : {name : stacklessName(site)};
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
                child.frame = this.frameAt(child.sites[0], node.depth - 1);
                child.module = child.frame.module;
                child.colour = child.module === undefined ? "#cfd4de" : frameColour(child.module);
            }
        }
        return node.children;
    }

    lineage(last = this.focus)
    {
        const nodes = [];
        for (let node = last; node; node = node.parent)
            nodes.unshift(node);
        return nodes;
    }

    pathOf(node)
    {
        return this.lineage(node).slice(1).map(each => each.name);
    }

    // The reader's own zoom. If the frame that had the keys is gone, the new widest one gets them.
    zoomTo(names)
    {
        const hadKeys = byId("flame").contains(document.activeElement);
        setView({zoom : names}, true);
        keepingFocus(() => this.zoomAlong(names));
        if (hadKeys && document.activeElement === document.body)
            this.focus.box?.focus({preventScroll : true});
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
        const folded =
            node.sites.filter(site => site.folded && !site.frames.length && !site.matched);
        const unsearched =
            folded.length ? ` Not searched: ${siteCount(folded)} folded, with ${
                                this.amountText(sum(folded, site => site[this.measure]), folded)}.`
                          : "";
        byId("flame-reset").disabled = node === this.root;
        byId("flame-status").textContent =
            this.wanted ? `Matched: ${this.amountText(found, sites)} (${
                              shareText(found, node.value)}) in ${siteCount(sites)}.${unsearched}`
            : node.value
                ? `${this.nodeText(node)} in view. A click or Enter zooms to a frame, and Esc out.`
                : "Nothing to show for this measure.";
        showSites(this.process, sites, this.measure, node !== this.root || Boolean(this.wanted));
    }

    matches(text)
    {
        return Boolean(text?.toLowerCase().includes(this.wanted));
    }

    matchesFrame({name, module, file, line})
    {
        return [ name, module, file && `${file}:${line}` ].some(text => this.matches(text));
    }

    search()
    {
        if (!this.wanted)
            return;
        const hits = data.frames.map(frame => this.matchesFrame(frame));
        for (const site of this.root.sites)
            site.matched = this.matches(site.category) || site.frames.some(index => hits[index]);
    }

    box(node, left, width, pixels)
    {
        const made = element("div.frame", pixels >= NARROWEST_LABEL && node.name);
        made.style.cssText = `left:${100 * left}%;width:${100 * width}%;` +
                             `top:${node.depth * FLAME_ROW}px;background:${node.colour}`;
        node.box = keyed(`frame ${this.pathOf(node)}`, Object.assign(made, {node, left}));
        Object.assign(
            made,
            {tabIndex : node === this.focus ? 0 : -1, role : "button", ariaLabel : node.name});
        if (node.depth < this.focus.depth)
            made.classList.add("above");
        if (this.wanted && node.depth) {
            made.classList.add(this.matchesFrame(node.frame ?? node)   ? "matched"
                               : node.sites.some(site => site.matched) ? "leads"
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
        this.connect(holder);
        holder.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    }

    // Up goes to the caller, Down to the largest callee, and Left and Right along the row.
    neighbour({node}, key)
    {
        const row = rank([...byId("flame").children ].filter(box => box.node.depth === node.depth),
                         box => -box.left);
        const at = row.indexOf(node.box);
        return new Map([
                   [ "ArrowUp", node.parent?.box ?? node.box ],
                   [
                       "ArrowDown",
                       node.children?.find(child => child.box?.isConnected)?.box ?? node.box
                   ],
                   [ "ArrowLeft", row[at - 1] ?? node.box ],
                   [ "ArrowRight", row[at + 1] ?? node.box ]
               ])
            .get(key);
    }

    connect(holder)
    {
        holder.onclick = ({target}) => target.node && this.zoomTo(this.pathOf(target.node));
        holder.onmousemove = event =>
            event.target.node ? this.describe(event, event.target.node) : hideTip();
        holder.onmouseleave = hideTip;
        holder.onkeydown = event => {
            const next = this.neighbour(event.target, event.key);
            if (event.altKey || !(next || event.key === "Enter" || event.key === " "))
                return;
            event.preventDefault();
            if (next)
                next.focus();
            else
                event.target.click();
        };
        for (const box of holder.children) {
            box.onblur = hideTip;
            box.onfocus = () => {
                holder.querySelector("[tabindex='0']").tabIndex = -1;
                box.tabIndex = 0;
                this.describe(placeIn(box, 0, FLAME_ROW / 2), box.node);
            };
        }
    }

    describe(place, node)
    {
        const share = shareText(node.value, this.root.value);
        showTip(place, element("b.code", node.name), node.module, node.frame?.file,
                `${this.nodeText(node)} (${share} of all) in ${siteCount(node.sites)}`);
    }
}
