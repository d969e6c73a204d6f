// A case's charts are drawn when it is opened, so that the page is as quick with 500 cases as with 5.

const INFINITE = 1e9; // as in chart_data.py
const specifications = JSON.parse(document.getElementById("specifications").textContent);
const cases = [...document.querySelectorAll(".case")];
const filter = document.getElementById("filter");
const onlyNotable = document.getElementById("notable");

async function recordsOf(section) {
  const packed = Uint8Array.from(atob(section.dataset.records), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function draw(section) {
  if (!section.open || section.hidden || section.dataset.state) return;
  section.dataset.state = "drawing";
  const records = await recordsOf(section);
  for (const element of section.querySelectorAll(".chart")) {
    const name = element.dataset.chart;
    const specification = {
      ...specifications[name],
      datasets: { case: [name === "trend" ? records.trend : records.layers] },
      width: element.clientWidth,
      autosize: { type: "fit-x", contains: "padding" },
    };
    // With `ast` Vega interprets its expressions, and the page needs no eval.
    const options = { actions: false, renderer: "svg", ast: true, tooltip: { theme: "page" } };
    const { view } = await vegaEmbed(element, specification, options);
    new ResizeObserver(() => element.clientWidth && view.width(element.clientWidth).runAsync()).observe(element);
  }
  section.dataset.state = "drawn";
}

function decibels(value) {
  if (value === null) return "";
  return value >= INFINITE ? "exact" : value <= -INFINITE ? "-inf" : `${value.toFixed(1)} dB`;
}

function steps(value) {
  return value === 1 ? "1 step" : `${value >= INFINITE ? "inf" : value} steps`;
}

async function tabulateLayers(fold) {
  const { layers } = await recordsOf(fold.closest(".case"));
  const table = document.createElement("table");
  const addRow = (tag, cells) => {
    const row = table.insertRow();
    row.append(...cells.map((text) => Object.assign(document.createElement(tag), { textContent: text })));
    return row;
  };
  addRow("th", ["layer", "op", "dtype", "status", "local", "limit", "accumulated", "against eager", ""]);
  for (const at of layers.index) {
    const judged =
      layers.steps[at] === null
        ? [layers.local[at], layers.limit[at]].map(decibels)
        : [layers.steps[at], layers.stepLimit[at]].map(steps);
    const names = ["layer", "op", "dtype", "status"].map((column) => layers[column][at]);
    const errors = [layers.accumulated[at], layers.eager[at]].map(decibels);
    addRow("td", [...names, ...judged, ...errors, layers.reason[at]]).className = layers.status[at];
  }
  const frame = Object.assign(document.createElement("div"), { className: "scroll tall" });
  fold.appendChild(frame).append(table);
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const section of cases) {
    const name = section.querySelector(".name").textContent.toLowerCase();
    const plain = onlyNotable.checked && !("notable" in section.dataset);
    section.hidden = plain || !words.every((word) => name.includes(word));
    draw(section);
  }
  for (const row of document.querySelectorAll(".matrix tbody tr")) {
    row.hidden = [...row.querySelectorAll("a")].every((cell) => document.querySelector(cell.hash).hidden);
  }
  const shown = cases.filter((section) => !section.hidden).length;
  document.getElementById("shown").textContent = shown < cases.length ? `${shown} of ${cases.length}` : "";
}

function reveal(hash) {
  const section = document.getElementById(hash.slice(1));
  if (!section?.matches(".case")) return;
  Object.assign(section, { hidden: false, open: true });
  draw(section).then(() => section.scrollIntoView());
}

async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // a page from plain http has no clipboard
  }
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

for (const section of cases) {
  section.addEventListener("toggle", () => draw(section));
  section.querySelector(".layers")?.addEventListener("toggle", (event) => tabulateLayers(event.target), { once: true });
  section.querySelector(".command button").addEventListener("click", (event) => copyCommand(event.target));
}
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
filter.addEventListener("input", applyFilter);
onlyNotable.addEventListener("change", applyFilter);
document.getElementById("theme").addEventListener("click", switchTheme);
applyFilter();
reveal(location.hash);
