// Cases by nights. A row has one element for each stretch of like nights, so a year of 500 cases stays light.

const DATE_PIXELS = 90;
const RULED_PIXELS = 7;
const MORE_MOVERS = 15;
const HOUR_MS = 3600 * 1000;

function drawStrip(strip, marks) {
  const stretch = ([letters, mark]) => element("i", { className: `mark-${mark}`, style: `flex-grow: ${letters.length}` });
  strip.replaceChildren(...[...marks.matchAll(/(.)\1*/g)].map(stretch));
}

// Where a finger needs wider cells than fit, the grid scrolls sideways.
function drawDates(grid, times, first) {
  const [ticks, count] = [grid.querySelector(".ticks"), times.length - first];
  grid.style.setProperty("--nights", count);
  const [labels, width] = [dateLabels(times), ticks.clientWidth];
  grid.classList.toggle("ruled", width / count >= RULED_PIXELS);
  const stride = Math.ceil((count * DATE_PIXELS) / Math.max(width, DATE_PIXELS));
  // Each label ends at its night.
  const nights = range(count).filter((at) => (count - 1 - at) % stride === 0 && (at === count - 1 || ((at + 1) * width) / count > 70));
  ticks.replaceChildren(...nights.map((at) => element("span", { style: `right: ${(100 * (count - 1 - at)) / count}%` }, labels[first + at])));
}

function startMovers(holder, runs) {
  const more = holder.querySelector("button");
  const draw = () => {
    const items = [...holder.querySelectorAll("li")];
    const within = items.filter((item) => item.dataset.age < runs());
    const visible = new Set(within.slice(0, more.value));
    items.forEach((item) => (item.hidden = !visible.has(item)));
    more.hidden = within.length <= more.value;
    holder.querySelector(".none").hidden = within.length > 0;
  };
  more.addEventListener("click", () => draw((more.value = Number(more.value) + MORE_MOVERS)));
  more.addEventListener("change", draw); // as Back restores its value
  return draw;
}

function showAge(age) {
  const { started, overdue, subject } = age.dataset;
  setTimeout(showAge, HOUR_MS, age); // the page may be left open
  if (Date.now() < overdue * 1000) return;
  age.textContent = `; ${subject} last ran ${counted(Math.floor((Date.now() - started * 1000) / (24 * HOUR_MS)), "day")} ago`;
  age.closest("h2").classList.replace("good", "warn");
}

function startSuites() {
  document.querySelectorAll(".age").forEach(showAge);
  document.querySelectorAll(".suite").forEach(startSuite);
  return () => followId("suite");
}

function startSuite(suite) {
  const grid = suite.querySelector(".grid");
  const [meanings, runs] = [grid.dataset.meanings, grid.dataset.runs].map((text) => JSON.parse(text));
  const times = grid.dataset.times.trim().split(" ").map(Number);
  const [surface, windowChoice, search, onlyNotable] = [".rows", ".window", "[type=search]", "[type=checkbox]"].map((each) => suite.querySelector(each));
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
    suite.querySelector(".empty").hidden = rows.length > 0;
  }

  function draw() {
    for (const row of all) drawStrip(row.lastChild, row.dataset.marks.slice(first()));
    drawDates(grid, times, first());
    grid.scrollLeft = grid.scrollWidth;
    movers.forEach((each) => each());
    filter();
  }

  function box([night, row]) {
    const [strip, origin] = [rows[row].lastChild, surface].map((each) => each.getBoundingClientRect());
    const width = strip.width / (runs.length - first());
    return { left: strip.left - origin.left + (night - first()) * width, top: strip.top - origin.top, width, height: strip.height };
  }

  addCursor(surface, {
    label: "Cases by run",
    bounds: () => [[first(), 0], [runs.length - 1, rows.length - 1]],
    pick: (x, y) => {
      const row = rows.findLastIndex((each) => each.offsetTop <= y);
      if (row < 0) return null;
      const { left, width } = box([first(), row]);
      return [x < left ? Infinity : first() + Math.floor((x - left) / width), row]; // a name stands for the latest
    },
    box,
    describe: ([night, row]) => [
      rows[row].firstChild.textContent,
      `${timeText(times[night])}${night < grid.dataset.backfills ? ", a backfill" : ""}: ${meanings[rows[row].dataset.marks[night]] ?? "not in this run"}`,
      rows[row].matches(".departed") && "It is no longer in the suite.",
    ],
    choose: ([night, row]) => {
      const absent = rows[row].dataset.marks[night] === "-";
      remember();
      location.href = rows[row].firstChild.href + (absent ? "" : `#${new URLSearchParams({ run: runs[night] })}`);
    },
    leaves: true,
  });
  windowChoice.addEventListener("change", draw);
  addEventListener("resize", () => drawDates(grid, times, first()));
  for (const control of [search, onlyNotable]) control?.addEventListener("input", filter);
  draw();
}
