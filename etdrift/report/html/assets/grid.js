// Cases by nights. A row has one element for each stretch of like nights, so a year of 500 cases stays light.

const DATE_PIXELS = 90;
const MOVERS_AT_FIRST = 5;

function drawStrip(strip, marks) {
  const stretch = ([letters, mark]) => element("i", { className: `mark-${mark}`, style: `flex-grow: ${letters.length}` });
  strip.replaceChildren(...[...marks.matchAll(/(.)\1*/g)].map(stretch));
  strip.style.setProperty("--nights", marks.length);
  strip.classList.toggle("ruled", marks.length <= innerWidth / 10);
}

function drawDates(ticks, times, first) {
  const [labels, count, width] = [dateLabels(times), times.length - first, ticks.clientWidth];
  const stride = Math.ceil((count * DATE_PIXELS) / Math.max(width, DATE_PIXELS));
  // Each label ends at its night.
  const nights = range(count).filter((at) => (count - 1 - at) % stride === 0 && (at === count - 1 || ((at + 1) * width) / count > 70));
  ticks.replaceChildren(...nights.map((at) => element("span", { style: `right: ${(100 * (count - 1 - at)) / count}%` }, labels[first + at])));
}

function startMovers(holder, runs) {
  const more = holder.querySelector("button");
  let shown = MOVERS_AT_FIRST;
  const draw = () => {
    const items = [...holder.querySelectorAll("li")];
    const within = items.filter((item) => item.dataset.age < runs());
    const visible = new Set(within.slice(0, shown));
    items.forEach((item) => (item.hidden = !visible.has(item)));
    more.hidden = within.length <= shown;
    holder.querySelector(".none").hidden = within.length > 0;
  };
  more.onclick = () => draw((shown += 15));
  return draw;
}

function startSuite(suite) {
  const grid = suite.querySelector(".grid");
  const [meanings, runs] = [grid.dataset.meanings, grid.dataset.runs].map((text) => JSON.parse(text));
  const times = grid.dataset.times.trim().split(" ").map(Number);
  const [surface, ticks, windowChoice, search, onlyNotable] = [".rows", ".ticks", ".window", "[type=search]", "[type=checkbox]"].map((each) => suite.querySelector(each));
  const all = [...surface.children];
  const first = () => runs.length - windowChoice.value;
  const movers = [...suite.querySelectorAll(".movers")].map((holder) => startMovers(holder, () => Number(windowChoice.value)));
  let rows = all;

  function filter() {
    for (const row of all) {
      const plain = onlyNotable?.checked && /^[pe-]*$/.test(row.dataset.marks.slice(first()));
      row.hidden = plain || !matches(row.firstChild.textContent, search);
    }
    rows = all.filter((row) => !row.hidden);
  }

  function draw() {
    for (const row of all) drawStrip(row.lastChild, row.dataset.marks.slice(first()));
    drawDates(ticks, times, first());
    movers.forEach((each) => each());
    filter();
  }

  function box([night, row]) {
    const [strip, origin] = [rows[row].lastChild, surface].map((each) => each.getBoundingClientRect());
    const width = strip.width / (runs.length - first());
    return { left: strip.left - origin.left + (night - first()) * width, top: strip.top - origin.top, width, height: strip.height };
  }

  addCursor(surface, {
    label: "Cases by nights",
    bounds: () => [[first(), 0], [runs.length - 1, rows.length - 1]],
    pick: (x, y) => {
      const row = rows.findLastIndex((each) => each.offsetTop <= y);
      const { left, width } = row < 0 ? {} : box([first(), row]);
      return x >= left ? [first() + Math.floor((x - left) / width), row] : null;
    },
    box,
    describe: ([night, row]) => [rows[row].firstChild.textContent, `${timeText(times[night])}: ${meanings[rows[row].dataset.marks[night]] ?? "not in this run"}`],
    choose: ([night, row]) => {
      const absent = rows[row].dataset.marks[night] === "-";
      location.href = rows[row].firstChild.href + (absent ? "" : `#${new URLSearchParams({ run: runs[night] })}`);
    },
    leaves: true,
  });
  windowChoice.addEventListener("change", draw);
  addEventListener("resize", () => drawDates(ticks, times, first()));
  addEventListener("pageshow", draw); // Back restores the controls
  for (const control of [search, onlyNotable]) control?.addEventListener("input", filter);
  draw();
}
