// Where the reader is. A link brings what it names to the screen, and Back brings back the page as it was left.
// The browser would restore that before the charts are drawn, when the page has another height.

// In the order in which they are restored, since each may draw more of those that follow.
const REMEMBERED = [
  ["details", "open"],
  ["[type=checkbox]", "checked"],
  ["select, [type=search], button[value]", "value"],
  [".scroll, .grid", "scrollTop"],
  [".scroll, .grid", "scrollLeft"],
];
const missing = document.getElementById("missing");
let followAddress; // the page's own: it draws what the address names, and may give a function that scrolls there
let arriving = 0;

function sayMissing(text) {
  missing.firstChild.textContent = text;
  missing.hidden = !text;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// The keyboard goes on from there.
function jumpTo(target) {
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.scrollIntoView();
  target.focus({ preventScroll: true });
}

// For an address that is an element's id. `noun` is what such an element is on this page.
function followId(noun) {
  const id = decoded(location.hash.slice(1).split("?")[0]);
  const target = id && document.getElementById(id);
  if (target) return () => jumpTo(target);
  if (id) sayMissing(`This page has no ${noun} "${id}".`);
}

// Each is named by the nearest id, and its number there.
function named(selector) {
  const counts = new Map();
  const shown = [...document.querySelectorAll(selector)].filter((each) => !each.parentElement.closest("details:not([open])"));
  return shown.map((each) => {
    const { id } = each.closest("[id]") ?? {};
    return [`${id} ${counts.set(id, (counts.get(id) ?? 0) + 1).get(id)}`, each];
  });
}

function remember() {
  if (arriving) return;
  const values = REMEMBERED.map(([selector, property]) => new Map(named(selector).map(([name, each]) => [name, each[property]])));
  history.replaceState({ values, top: scrollY }, "");
}

async function restore({ values, top }) {
  for (const [at, [selector, property]] of REMEMBERED.entries()) {
    for (const [name, each] of named(selector)) {
      if (!values[at].has(name) || each[property] === values[at].get(name)) continue;
      each[property] = values[at].get(name);
      for (const type of ["input", "change"]) each.dispatchEvent(new Event(type));
    }
    await allDrawn();
  }
  scrollTo(0, top);
}

async function arrive(state, scroll = true) {
  arriving++;
  try {
    sayMissing("");
    const reveal = await followAddress();
    if (state || reveal) await allDrawn();
    if (state) await restore(state);
    else if (scroll) reveal?.();
  } finally {
    arriving--;
  }
  remember();
}

// Without `scroll` the page stays where it is, as for a choice in a chart.
function go(hash, scroll = true) {
  remember();
  if (hash !== location.hash) history.pushState(null, "", hash);
  return arrive(null, scroll);
}

function startPlaces(follow) {
  followAddress = follow;
  history.scrollRestoration = "manual";
  let timer;
  const rememberSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(remember, 200); // browsers limit how often a page may
  };
  for (const type of ["scroll", "input", "toggle", "click"]) addEventListener(type, rememberSoon, true);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (!link.getAttribute("href").startsWith("#")) return remember();
    event.preventDefault();
    go(link.hash);
  });
  missing.lastChild.addEventListener("click", () => sayMissing(""));
  addEventListener("popstate", (event) => arrive(event.state));
  addEventListener("pageshow", (event) => event.persisted && scrollTo(0, history.state?.top ?? scrollY));
  return arrive(history.state);
}
