// @ts-check
// Keeps the part of a page with the ID `live` up to date. Every page works without it.

/** @param {HTMLElement} live @param {HTMLElement} fresh */
function update(live, fresh) {
  const focusable = () => [...live.querySelectorAll("a, button, summary")];
  const focused = focusable().findIndex((element) => element.matches(":focus"));
  const open = [...live.querySelectorAll("details")].map((details) => details.open);
  live.replaceChildren(...fresh.childNodes);
  for (const [index, details] of live.querySelectorAll("details").entries()) details.open = open[index];
  /** @type {HTMLElement | undefined} */ (focusable()[focused])?.focus({ preventScroll: true });
}

/** @param {HTMLElement} live */
async function follow(live) {
  let shown = live.innerHTML;
  for (let seconds = live.dataset.seconds; seconds; ) {
    await new Promise((resolve) => setTimeout(resolve, Number(seconds) * 1000));
    if (document.hidden) continue;
    const answer = await fetch(`${location.pathname}?live`).catch(() => null);
    live.classList.toggle("stale", !answer?.ok);
    if (!answer || answer.status === 429 || answer.status >= 500) continue;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!fresh || fresh.dataset.stage !== live.dataset.stage) return location.reload();
    seconds = fresh.dataset.seconds;
    if (fresh.innerHTML !== shown) {
      shown = fresh.innerHTML;
      update(live, fresh);
    }
  }
}

const part = document.getElementById("live");
if (part) follow(part);
