// What every page needs. Text only ever enters the page as text nodes.

const INFINITE = 1e18; // as in chart_data.py
const ROOT = document.body.dataset.root;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const muted = (...children) => element("p", { className: "muted" }, ...children);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const range = (count) => [...Array(count).keys()];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const timeText = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

function searchBox(label, changed) {
  return element("input", { type: "search", placeholder: label, ariaLabel: label, oninput: changed });
}

// Pages write a case as "model / target", and commands as "model/target".
function matches(text, search) {
  const plain = (words) => words.toLowerCase().replace(/\s*\/\s*/g, "/");
  return plain(search.value).split(/\s+/).every((word) => plain(text).includes(word));
}

const drawings = new Set(); // the promises of what is being drawn
const pause = () => new Promise((resume) => setTimeout(resume));

function drawing(promise) {
  drawings.add(promise);
  return promise.finally(() => drawings.delete(promise));
}

async function allDrawn() {
  do await Promise.all(drawings).then(pause);
  while (drawings.size);
}

function valueText(value, unit = "dB") {
  if (value === null || value === undefined) return "";
  if (unit === "dB") return value >= INFINITE ? "exact" : value <= -INFINITE ? "-inf" : `${value.toFixed(1)} dB`;
  if (Math.abs(value) >= INFINITE) return value > 0 ? "inf" : "NaN";
  const digits = Number.isInteger(value) ? {} : { maximumSignificantDigits: 4 };
  return `${value.toLocaleString("en", digits)} ${unit === "steps" && value === 1 ? "step" : unit}`.trim();
}

// A report holds its records. A site has a script for each, which calls `receiveRecord`.
const records = new Map();
const awaited = new Map();
window.receiveRecord = (name, packed) => awaited.get(name)(packed);

function packedRecord(name) {
  const inline = document.getElementById(`record:${name}`);
  if (inline) return inline.textContent;
  return new Promise((resolve, reject) => {
    awaited.set(name, resolve);
    const onerror = () => reject(new Error(`${name}.js is missing. Reload the page: the site may have been built again.`));
    document.head.append(element("script", { src: `${ROOT}${name}.js`, onerror }));
  });
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(await packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function loadRecord(name) {
  if (!records.has(name)) records.set(name, unpack(packedRecord(name)));
  return records.get(name);
}

// The links of a table are one tab stop, and the arrow keys move between them.
function rove(table) {
  const enter = (link) => {
    table.querySelector("a[tabindex='0']")?.setAttribute("tabindex", "-1");
    if (link) link.tabIndex = 0;
  };
  table.addEventListener("focusin", (event) => event.target.matches("a") && enter(event.target));
  table.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    const cell = event.target.closest("td");
    if (!step || !cell || event.altKey) return;
    event.preventDefault();
    let [row, column] = [cell.parentElement.rowIndex, cell.cellIndex];
    while (table.rows[(row += step[0])]?.cells[(column += step[1])]) {
      const link = !table.rows[row].hidden && table.rows[row].cells[column].querySelector("a");
      if (link) return link.focus();
    }
  });
  return (link = table.querySelector("tr:not([hidden]) td a")) => enter(link);
}

// As the macro of this name in parts.jinja.
function commandLine(label, text) {
  const parts = [element("span", { className: "muted" }, label), element("code", {}, text), element("button", { type: "button" }, "Copy")];
  return element("p", { className: "command" }, ...parts);
}

async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected"; // plain http has no clipboard
  }
  setTimeout(() => (button.textContent = "Copy"), 3000);
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  try {
    localStorage.setItem("etdrift-theme", style.colorScheme);
  } catch {}
}
