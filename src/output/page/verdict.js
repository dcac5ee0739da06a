// What the terminal concludes: losses, the verdict, limits and findings. Their words come from the
// code that prints them there (words.c); here they are only laid out.

// "Label: text" at the margin, with deeper lines that carry it on.
function labelledLines(printed = "")
{
    const rows = [];
    for (const line of printed.split("\n").filter(Boolean)) {
        const [, label = "", text = line] = /^ {0,2}(\w[\w ]*): +(.*)/s.exec(line) ?? [];
        if (line.startsWith("   ") && rows.length)
            rows.at(-1).text += ` ${line.trim()}`;
        else
            rows.push({label, text});
    }
    return rows;
}

// Lines as the terminal has them, less their `margin`. One that wraps hangs below its own start.
function printedLines(lines, margin)
{
    return element("div.code.printed", ...lines.map(line => {
        const made = element("div", line.trimStart());
        made.style.marginLeft = `${Math.max(line.search(/\S/) - margin, 0)}ch`;
        return made;
    }));
}

function findingRow(tone, badge, ...content)
{
    return element("div.finding", element(`span.badge.${tone}`, badge), element("div", ...content));
}

const LOSS_LABEL = "Incomplete";
const lossText = ({words}) => labelledLines(words.caveats).find(row => row.label === LOSS_LABEL);

// A row for each of the first few, and the rest behind one more.
function fewRows(key, rows, noun)
{
    const FIRST_SHOWN = 5, rest = rows.slice(FIRST_SHOWN);
    return [
        ...rows.slice(0, FIRST_SHOWN).map(make => make()),
        rest.length > 0 && disclosure(key, counted(rest.length, noun),
                                      () => rest.slice(0, 200).map(make => make())),
    ];
}

function processLink(process, place)
{
    const {target} = process.report;
    return link(`${place} ${process.name}`, `${programText(target)}, pid ${target.pid}`,
                () => stepDown(process));
}

function killRow(process, isShown)
{
    const {report, words} = process, at = clockAt(report, report.duration_ms);
    return findingRow("alert", "Ended", !isShown && processLink(process, "kill"), !isShown && ": ",
                      words.ending, at !== null && ` at ${clockText(at)}`);
}

// `others` are the processes that the view stands for, beside its own.
function showAlarms(process, others)
{
    const loss = lossText(process);
    const legend = `. Those that rest on them are marked ${SPOILED_MARK}`;
    const lossRow = each => () =>
        findingRow("warning", LOSS_LABEL, processLink(each, "loss"), ": ", lossText(each).text);
    const killed =
        [ process, ...others ].filter(each => each.report.target.oom_killed && !each.members);
    fillSection("alarms", loss && findingRow("warning", LOSS_LABEL, loss.text, legend),
                ...fewRows("losses", others.filter(lossText).map(lossRow), "more loss report"),
                ...fewRows("kills", killed.map(each => () => killRow(each, each === process)),
                           "more kill"));
}

function showVerdict(process, others)
{
    const [title, ...rows] = labelledLines(process.words.verdict);
    const all = [ process, ...others ].map(each => each.report);
    const isClean = all.every(report => report.complete && !report.warnings.length &&
                                        !report.past_findings?.length);
    const tone = all.some(report => report.findings.length) ? ".alert"
                 : isClean && !process.report.objects       ? ".good"
                                                            : "";
    const row = ({label, text}) =>
        findingRow("faint", label, label === "Line" ? element("span.code", text) : text);
    fillSection("verdict", title && element(`h2${tone}`, `${title.label}: ${title.text}`),
                ...rows.map(row));
}

// The terminal tells a suite by cause, and leaves each process's own figures to the JSON.
function limitTable({limits})
{
    const amount = (title, value, marks = () => 0) => ({
        title,
        value,
        show : (figure, limit) =>
            marked(limit.unit === "count" ? countText : bytesText, figure, marks(limit))
    });
    const excess = ({status, actual, allowed}) => status === "fail" ? actual - allowed : null;
    const text = (title, value) => ({title, value, classes : ".text"});
    const columns = [
        text("Status", limit => limit.status),
        {title : "Pid", value : limit => limit.pid},
        text("Program", limit => limit.program),
        text("Limit", limit => `[${limit.category ?? "total"}] ${limit.key} = ${limit.limit}`),
        amount("Actual", limit => limit.actual, limit => limit.estimated),
        amount("Allowed", limit => limit.allowed),
        amount("Over by", excess, limit => limit.estimated),
        amount("Baseline", limit => limit.baseline, limit => limit.baseline_estimated),
    ];
    const action = ({pid, command}) => {
        const process = data.processes.find(({report : {target}}) =>
                                                target.pid === pid && target.command === command);
        return process && (() => stepDown(process));
    };
    return element("div.scroll", table("limits", columns, limits, {sort : 0, step : 10, action}));
}

// The terminal puts the worst last, where it stays on the screen, and a page puts it first.
function showLimits({report : {check}})
{
    const TONES = new Map([
        [ "FAIL", "alert" ], [ "cause", "alert" ], [ "UNSURE", "warning" ], [ "", "faint" ],
        [ "ok", "good" ]
    ]);
    if (!check)
        return fillSection("limits");
    const blocks = data.limits.trimEnd().split(/\n(?! )/), title = blocks.pop();
    const rows = blocks.map(block => {
        const [first, ...more] = block.split("\n"), word = first.split(" ")[0];
        const badge = TONES.has(word) ? word : "";
        const detail = more.length > 0 && printedLines(more, 8);
        return [
            badge, findingRow(TONES.get(badge), badge, first.slice(badge.length).trim(), detail)
        ];
    });
    const tone = {pass : "good", fail : "alert"}[check.status] ?? "warning";
    const ordered = rank(rows, ([ badge ]) => -[...TONES.keys()].indexOf(badge));
    fillSection("limits", element(`h2.${tone}`, title), ...ordered.map(([, row ]) => row),
                hasSeveral() && disclosure("every limit", "Every limit of each process",
                                           () => [limitTable(check)]));
    byId("verdict")[check.status === "pass" ? "after" : "before"](byId("limits"));
}

const sitesOf = (finding, sites) =>
    (finding.sites?.length ? finding.sites : [ finding.site ]).map(i => sites[i]).filter(Boolean);

function currentFinding(finding, since, sites)
{
    const {kind, text, advice} = finding, own = sitesOf(finding, sites);
    const key = `finding ${kind} ${finding.owner?.function ?? finding.category ?? text}`;
    const title = [ text, element("span.faint", since) ];
    const held = site => site.live + (site.ended ?? 0);
    const columns = [ bytesColumn("Holds", held, site => site.marks), siteColumn(site => site) ];
    const content = () => [Boolean(advice) && element("p", advice),
                           own.length === 1 ? stackList(own[0])
                                            : own.length > 1 && siteTable(key, columns, own,
                                                                          {sort : 0, step : 10}),
    ];
    return findingRow("alert", kind,
                      ...own.length || advice ? [ disclosure(key, title, content) ] : title);
}

const pastFinding = ({kind, text}, when) =>
    findingRow("faint", `Past ${kind}`, element("div", element("b", when)), text);

function showFindings({report, sites, words})
{
    const notes = [...labelledLines(words.caveats), ...labelledLines(words.notes) ];
    fillSection("findings",
                ...fewRows("findings",
                           report.findings.map((each, i) => () =>
                                                   currentFinding(each, words.since[i], sites)),
                           "smaller finding"),
                ...fewRows("past",
                           (report.past_findings ??
                            []).map((each, i) => () => pastFinding(each, words.past[i])),
                           "earlier finding"),
                ...notes.filter(({label}) => label !== LOSS_LABEL)
                    .map(({label, text}) => findingRow("warning", label, text)));
}
