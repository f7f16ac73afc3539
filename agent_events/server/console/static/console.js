// Keeps a transcript up to date. All HTML comes from the server's templates, escaped there.
const chosen = new Map(); // whether the reader opened or closed a box, by its key
let source;

const runs = (page = document) => [...page.querySelectorAll(".run")];

function parse(html) {
  const { body } = new DOMParser().parseFromString(html, "text/html");
  for (const box of body.querySelectorAll("[data-key]")) box.open = chosen.get(box.dataset.key) ?? box.open;
  return body;
}

// Makes `old` equal to `fresh`. What has not changed stays in place, so that a selection or a scroll survives.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text && fresh.data?.startsWith(old.data)) return old.appendData(fresh.data.slice(old.length));
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const unmatched = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    if (unmatched.length) patch(unmatched.shift(), child);
    else old.append(child);
  }
  for (const child of unmatched) child.remove();
}

function stayingAtEnd(change) {
  const page = document.documentElement;
  const wasAtEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 80;
  change();
  if (wasAtEnd) page.scrollTop = page.scrollHeight;
}

function putEntry(run, fresh) {
  const old = run.querySelector(`[data-position="${fresh.dataset.position}"]`);
  if (!old) return run.querySelector(".entries").append(fresh);
  if (old.id) fresh.id = old.id;
  patch(old, fresh);
}

function showEntries({ data }) {
  stayingAtEnd(() => {
    for (const html of JSON.parse(data)) putEntry(runs().at(-1), parse(html).firstElementChild);
  });
}

// Adds a fetched page to this one, and removes nothing, so that the text does not move under the reader.
// Returns whether a new run left the branch, which changes the marks on earlier messages.
function merge(page) {
  let hasBranched = false;
  patch(document.querySelector(".heading"), page.querySelector(".heading"));
  for (const fresh of runs(page)) {
    const old = runs().find((run) => run.dataset.run === fresh.dataset.run);
    if (old) {
      for (const entry of fresh.querySelectorAll(".entry")) putEntry(old, entry);
      patch(old.lastElementChild, fresh.lastElementChild);
    } else {
      hasBranched ||= "branches" in fresh.dataset;
      runs().at(-1).after(fresh);
    }
  }
  const { live } = page.querySelector(".transcript").dataset;
  if (live) document.querySelector(".transcript").dataset.live = live;
  return hasBranched;
}

// Reads the session again, from the first entry that this page has of a run to the session's end.
async function readFrom(run) {
  let hasBranched = false;
  for (let url = run.dataset.url; url; ) {
    const response = await fetch(url);
    if (!response.ok && response.status !== 404) throw new Error(response.statusText);
    const page = parse(await response.text()).querySelector("main");
    if (!response.ok) return document.querySelector("main").replaceWith(page);
    url = page.querySelector("[data-later]")?.getAttribute("href");
    stayingAtEnd(() => (hasBranched = merge(page) || hasBranched));
  }
  if (hasBranched) await readFrom(runs()[0]);
}

function showOffline(isOffline) {
  document.querySelector(".offline")?.toggleAttribute("hidden", !isOffline);
}

async function refresh() {
  source.close();
  try {
    await readFrom(runs().at(-1));
    follow();
  } catch {
    showOffline(true);
    setTimeout(refresh, 5000);
  }
}

function follow() {
  source?.close();
  // A browser has few connections to a server, so a hidden tab closes its own.
  const url = !document.hidden && document.querySelector("[data-live]")?.dataset.live;
  if (!url) return;
  let wasAnswered = false;
  source = new EventSource(url);
  source.addEventListener("entries", showEntries);
  source.addEventListener("refresh", refresh);
  source.onopen = () => {
    wasAnswered = true;
    showOffline(false);
  };
  source.onerror = () => {
    showOffline(!wasAnswered);
    wasAnswered = false;
    if (source.readyState === EventSource.CLOSED) setTimeout(refresh, 2000);
  };
}

document.addEventListener("click", ({ target }) => {
  const box = target.closest("[data-key] > summary")?.parentElement;
  if (box) chosen.set(box.dataset.key, !box.open);
});
document.addEventListener("visibilitychange", follow);
const isRunning = document.querySelector("[data-live] .run [data-status=running]");
if (isRunning && !location.hash && !new URLSearchParams(location.search).has("entry")) scrollTo(0, document.body.scrollHeight);
follow();
