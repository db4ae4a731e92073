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
  return response.ok && !response.redirected ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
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

setTimeout(refresh, EVERY_MS);
