// Keeps a transcript up to date. All HTML comes from the server's templates, escaped there.
const chosen = new Map(); // whether the reader opened or closed a box, by its key
let source;

function parse(html) {
  const { body } = new DOMParser().parseFromString(html, "text/html");
  for (const box of body.querySelectorAll("[data-key]")) box.open = chosen.get(box.dataset.key) ?? box.open;
  return body;
}

// What has not changed stays in place, so that a selection, a click or a scroll outlives an update.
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

function showEntries({ data }) {
  const entries = document.querySelector(".run:last-of-type .entries");
  stayingAtEnd(() => {
    for (const html of JSON.parse(data)) {
      const fresh = parse(html).firstElementChild;
      const old = entries.querySelector(`[data-position="${fresh.dataset.position}"]`);
      if (old) patch(old, fresh);
      else entries.append(fresh);
    }
  });
}

function showOffline(isOffline) {
  document.querySelector(".offline")?.toggleAttribute("hidden", !isOffline);
}

async function refresh() {
  source.close();
  try {
    const response = await fetch(location.href);
    if (!response.ok && response.status !== 404) throw new Error(response.statusText);
    const fresh = parse(await response.text()).querySelector("main");
    stayingAtEnd(() => patch(document.querySelector("main"), fresh));
    follow();
  } catch {
    showOffline(true);
    setTimeout(refresh, 5000);
  }
}

function follow() {
  source?.close();
  // A browser has few connections to a server, so a tab that nobody sees gives its own back.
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
if (document.querySelector("[data-live] .run [data-status=running]")) scrollTo(0, document.body.scrollHeight);
follow();
