// Keeps a transcript up to date. All HTML comes from the server's templates, escaped there.
const chosen = new Map(); // whether the reader opened or closed a box, by its key
let source;

function change(apply) {
  const page = document.documentElement;
  const wasAtEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 80;
  apply();
  for (const box of document.querySelectorAll("[data-key]")) box.open = chosen.get(box.dataset.key) ?? box.open;
  if (wasAtEnd) page.scrollTop = page.scrollHeight;
}

function showEntries({ data }) {
  const entries = document.querySelector(".run:last-of-type .entries");
  change(() => {
    for (const [position, html] of JSON.parse(data)) {
      const old = entries.querySelector(`[data-position="${position}"]`);
      if (old) old.outerHTML = html;
      else entries.insertAdjacentHTML("beforeend", html);
    }
  });
}

function showOffline(isOffline) {
  document.querySelector(".offline").hidden = !isOffline;
}

async function refresh() {
  source.close();
  try {
    const response = await fetch(location.href);
    if (response.status >= 500) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    change(() => document.querySelector("main").replaceChildren(...fresh.children));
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
