// Keeps the parts of a page that are marked data-live up to date. Every page works without this.

const EVERY_MS = 1500;

async function refresh() {
  const parts = [...document.querySelectorAll("[data-live]")];
  if (parts.length === 0) return;
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    document.getElementById("stale").hidden = Boolean(response?.ok && !response.redirected);
    const fresh = new DOMParser().parseFromString(response?.ok ? await response.text() : "", "text/html");
    for (const part of parts) {
      const next = fresh.getElementById(part.id);
      const selecting = !getSelection().isCollapsed && getSelection().containsNode(part, true);
      if (next && !selecting && !part.querySelector(":active") && next.innerHTML !== part.innerHTML) replace(part, next);
    }
  }
  setTimeout(refresh, EVERY_MS);
}

// The keyboard's place is kept.
function replace(part, next) {
  const focused = [...part.querySelectorAll("a, button")].indexOf(document.activeElement);
  part.replaceChildren(...next.childNodes);
  part.querySelectorAll("a, button")[focused]?.focus({ preventScroll: true });
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

setTimeout(refresh, EVERY_MS);
