// One way to read any picture: by mouse, by touch and by keyboard. A place is [column, row].

const tip = document.getElementById("tip");
let hideCursor = () => {};

function showTip([title, ...lines], { left, top, bottom }) {
  tip.replaceChildren(element("b", {}, title), ...lines.filter(Boolean).map((line) => element("p", {}, line)));
  Object.assign(tip.style, { left: 0, top: 0 });
  tip.hidden = false;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const below = bottom + tip.offsetHeight + 12 < innerHeight;
  tip.style.left = `${clamp(left - tip.offsetWidth / 2, 4, room)}px`;
  tip.style.top = `${Math.max(4, below ? bottom + 8 : top - tip.offsetHeight - 8)}px`;
}

// `bounds()` gives the first and the last place, and `box(place)` its rectangle within `surface`.
// A tap only reads a place whose `choose` leaves the page; a second tap goes there.
function addCursor(surface, { label, bounds, pick, box, describe, choose, start, leaves = false }) {
  const outline = element("div", { className: "cursor", hidden: true });
  Object.assign(surface, { tabIndex: 0, role: "application", ariaLabel: `${label}. The arrow keys read it${choose ? ", and Enter chooses" : ""}.` });
  surface.classList.add("readable");
  surface.append(outline);
  let place = null; // it counts only while the outline shows
  let pressed = null;

  function show(next, scroll = false) {
    hideCursor();
    const [first, last] = bounds();
    if (!next || last[1] < first[1]) return;
    place = next.map((value, axis) => clamp(value, first[axis], last[axis]));
    for (const [side, pixels] of Object.entries(box(place))) outline.style[side] = `${pixels}px`;
    outline.hidden = false;
    if (scroll) outline.scrollIntoView({ block: "nearest" });
    showTip(describe(place), outline.getBoundingClientRect());
    hideCursor = () => (outline.hidden = tip.hidden = true);
  }

  function pointed(event) {
    const { left, top } = surface.getBoundingClientRect();
    const onLink = event.pointerType !== "touch" && event.target.closest("a");
    return onLink ? null : pick(event.clientX - left, event.clientY - top);
  }

  surface.addEventListener("pointerdown", (event) => (pressed = event));
  surface.addEventListener("pointermove", (event) => event.pointerType !== "touch" && show(pointed(event)));
  surface.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && hideCursor());
  surface.addEventListener("blur", () => outline.hidden || hideCursor());
  surface.addEventListener("focus", () => surface.matches(":focus-visible") && show(start?.() ?? [bounds()[1][0], 0], true));
  surface.addEventListener("click", (event) => {
    // A browser moves a finger's click to the nearest link, which may be another row's.
    const touch = pressed?.pointerType === "touch";
    const [next, shown] = [pointed(touch ? pressed : event), !outline.hidden && String(place)];
    if (touch) event.preventDefault();
    show(next);
    if (outline.hidden) return;
    if (touch && leaves && String(place) !== shown) showTip([...describe(place), "Tap again to open it"], outline.getBoundingClientRect());
    else choose?.(place);
  });
  surface.addEventListener("keydown", (event) => {
    const steps = {
      ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1],
      Home: [-Infinity, 0], End: [Infinity, 0], PageUp: [0, -20], PageDown: [0, 20],
    };
    const step = steps[event.key];
    const flat = bounds()[0][1] === bounds()[1][1];
    if (event.key === "Escape") hideCursor();
    else if (event.key === "Enter" && !outline.hidden) choose?.(place);
    else if (step && !event.altKey && !(flat && step[1])) {
      event.preventDefault();
      show((place ?? bounds()[1]).map((value, axis) => value + step[axis]), true);
    }
  });
}

document.addEventListener("pointerdown", (event) => event.target.closest(".readable") || hideCursor());
for (const event of ["wheel", "touchmove"]) addEventListener(event, () => hideCursor(), { passive: true });
