// Keeps the parts of a page that are marked data-live up to date. Every page works without this.

const EVERY_MS = 1500;
const PATIENCE_MS = 10000;

async function refresh() {
  const parts = [...document.querySelectorAll("[data-live]")];
  if (parts.length === 0) return;
  if (!document.hidden) {
    const fresh = await load().catch(() => null);
    document.getElementById("stale").hidden = Boolean(fresh);
    for (const part of parts) {
      const next = fresh?.getElementById(part.id);
      const selecting = !getSelection().isCollapsed && getSelection().containsNode(part, true);
      if (next && !selecting && !part.querySelector(":active") && next.innerHTML !== part.innerHTML) replace(part, next);
    }
  }
  setTimeout(refresh, EVERY_MS);
}

async function load() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok || response.redirected) return null;
  return labelCells(new DOMParser().parseFromString(await response.text(), "text/html"));
}

// A narrow window has no room for a table's heading, so each cell carries its own.
function labelCells(page) {
  for (const cell of page.querySelectorAll("td")) {
    cell.dataset.label = cell.closest("table").querySelectorAll("th")[cell.cellIndex]?.textContent ?? "";
  }
  return page;
}

// Rows come and go, so the focus returns to the same link or action, not to the same position.
function replace(part, next) {
  const purpose = (control) => control.href ?? control.value;
  const focused = part.contains(document.activeElement) ? purpose(document.activeElement) : undefined;
  const offsets = [...part.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  part.replaceChildren(...next.childNodes);
  part.querySelectorAll(".scroll").forEach((table, index) => (table.scrollLeft = offsets[index] ?? 0));
  [...part.querySelectorAll("a, button")].find((control) => purpose(control) === focused)?.focus({ preventScroll: true });
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

labelCells(document);
setTimeout(refresh, EVERY_MS);
