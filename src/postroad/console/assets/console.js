// Refreshes the elements marked data-live, and adds keyboard shortcuts. Pages and actions work without it.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const root = document.documentElement;
const liveToggle = document.getElementById("live");
const stale = document.getElementById("stale");
const FOCUSABLE = "a, button, summary, [tabindex]";
const isLive = () => liveToggle.getAttribute("aria-pressed") === "true";

if (localStorage.postroadTheme) root.dataset.theme = localStorage.postroadTheme;

let isPressing = false;
addEventListener("pointerdown", () => (isPressing = true));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isPressing = false));

// Nothing may move under an operator who is confirming, clicking, typing or selecting.
function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  const isTyping = part.contains(document.activeElement) && document.activeElement.matches("input, textarea, select");
  return isPressing || isSelected || isTyping || part.querySelector(".menu[open]");
}

// Replaces an element, and keeps its focus, open details and scroll positions.
function swap(part, fresh) {
  const nameOf = (element) => element.getAttribute("href") ?? element.textContent + element.closest("li")?.querySelector("a")?.href;
  const alike = (within, name) => all(FOCUSABLE, within).filter((each) => nameOf(each) === name);
  const focused = part.contains(document.activeElement) && nameOf(document.activeElement);
  const place = alike(part, focused).indexOf(document.activeElement);
  const kept = all("[id]", part).map((each) => [each.id, each.open, each.scrollLeft]);
  part.replaceWith(fresh);
  fresh.dispatchEvent(new Event("swapped", { bubbles: true }));
  for (const [id, open, scrollLeft] of kept) Object.assign(document.getElementById(id) ?? {}, { open, scrollLeft });
  alike(fresh, focused)[place]?.focus({ preventScroll: true });
}

// On a narrow screen a row is a card, and each cell shows its column's heading.
function labelCells(within) {
  for (const table of all("table", within)) {
    const headings = all("th", table).map((each) => each.textContent.trim());
    for (const cell of all("td", table)) cell.dataset.label = headings[cell.cellIndex] ?? "";
  }
}

// What was typed into a form is kept until the next page, in case that is the one for signing in again.
function keepDrafts() {
  const fields = (form) => all("textarea, select, input:not([type=hidden], [type=file], [type=password])", form);
  const draft = JSON.parse(sessionStorage.postroadDraft ?? "null");
  if (draft && document.querySelector("[data-restore-draft]")) {
    const form = all("form").find((each) => each.getAttribute("action") === draft.action) ?? document.getElementById(draft.id);
    if (form) fields(form).forEach((field) => (field.value = draft.values[field.name] ?? field.value));
  }
  if (!document.querySelector("[data-keeps-draft]")) delete sessionStorage.postroadDraft;
  addEventListener("submit", ({ target: form }) => {
    const values = Object.fromEntries(fields(form).map((field) => [field.name, field.value]));
    const names = { action: form.getAttribute("action"), id: form.getAttribute("id") };
    if (fields(form).length) sessionStorage.postroadDraft = JSON.stringify({ ...names, values });
  });
}

function showLiveState() {
  liveToggle.textContent = !isLive() ? "Frozen" : stale.hidden ? "Live" : "Reconnecting";
  liveToggle.classList.toggle("lost", !stale.hidden);
}

function warn(reason) {
  stale.hidden = !reason;
  stale.firstElementChild.textContent = reason;
  showLiveState();
}

// Returns the milliseconds that the server spent.
async function refresh() {
  const response = await fetch(location.href, { headers: { "x-refresh": document.body.dataset.pageId } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (document.querySelector("[data-retry]")) {
    if (response.ok) location.reload();
  } else if (response.ok) {
    warn("");
    for (const part of all("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh) labelCells(fresh);
      if (fresh && !isInUse(part) && !fresh.isEqualNode(part)) swap(part, fresh);
    }
  } else {
    warn(page.getElementById("problem")?.textContent ?? "reload it to sign in again.");
  }
  return Number(response.headers.get("server-timing")?.split("dur=")[1]) || 0;
}

async function poll(interval) {
  for (;;) {
    await new Promise((done) => setTimeout(done, interval));
    if (document.hidden || !isLive()) continue;
    const cost = await refresh().catch(() => warn("the console does not answer.") ?? 0);
    // A page that is expensive to render is polled less often, so that watching does not slow the workers.
    interval = Math.min(Math.max(2000, 50 * cost), 15000);
  }
}

function listen(list) {
  const events = new EventSource(list.dataset.stream);
  events.onopen = () => warn("");
  events.onerror = () => {
    warn("the tap has lost its connection, and misses what is sent until it is back.");
    // The browser itself would give up at the first error status.
    events.close();
    setTimeout(listen, 1000, list);
  };
  events.onmessage = ({ data }) => {
    if (!isLive()) return;
    list.insertAdjacentHTML("afterbegin", data);
    list.children[200]?.remove();
  };
}

labelCells(document);
keepDrafts();

if (liveToggle) {
  liveToggle.onclick = () => {
    liveToggle.setAttribute("aria-pressed", !isLive());
    showLiveState();
  };
  document.getElementById("theme").onclick = () => {
    const isDark = getComputedStyle(root).colorScheme === "dark";
    localStorage.postroadTheme = root.dataset.theme = isDark ? "light" : "dark";
  };
  all("[data-stream]").forEach(listen);
  liveToggle.hidden = !document.querySelector("main [data-live], [data-retry], [data-stream]");
  if (document.querySelector("main [data-live], [data-retry]")) poll(1000);
}

addEventListener("click", ({ target }) => {
  for (const menu of all(".menu[open]")) if (!menu.contains(target)) menu.open = false;
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    for (const menu of all(".menu[open]")) {
      menu.open = false;
      menu.firstElementChild.focus();
    }
  }
  const isTyping = event.target.matches("input, textarea, select");
  const target = all("[data-key]").find((each) => each.dataset.key === event.key);
  if (!target || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (target.select) target.select();
  else target.click();
});
