// The page that --listen serves fetches itself again. If that fails, the last figures stay.

// The pause is `share` times as long as the answer took, so that a large page costs nmtbpf little.
const REFRESH = {
    leastMs : 2000,
    mostMs : 30000,
    share : 20
};

function showLiveState(failure)
{
    byId("stale").hidden = !failure;
    byId("stale").textContent = `These figures are no longer renewed: ${failure}.`;
}

async function fetchData()
{
    const answer = await fetch(location.pathname).catch(() => null);
    if (!answer?.ok)
        throw new Error(answer ? `the server answers ${answer.status}` : "nmtbpf does not answer");
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    return page.getElementById("data").textContent;
}

// A redraw would take away the text that the reader is selecting.
const wantsFreshData = () => !document.hidden && byId("live").checked && getSelection().isCollapsed;

async function refresh()
{
    const start = performance.now();
    let pause = 0;
    try {
        const text = wantsFreshData() && await fetchData();
        pause = REFRESH.share * (performance.now() - start);
        if (text && wantsFreshData()) {
            await load(text);
            showLiveState(null);
        }
    } catch (error) {
        showLiveState(error.message);
    }
    setTimeout(refresh, clamp(pause, REFRESH.leastMs, REFRESH.mostMs));
}

function stayFresh()
{
    // A copy that was saved from the browser has no server.
    if (!data.live || location.protocol === "file:")
        return;
    byId("live").parentNode.hidden = false;
    setTimeout(refresh, REFRESH.leastMs);
}
