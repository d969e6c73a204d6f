// A run's page. A case is drawn when it is opened, so that the page is as quick with 500 cases as with 5.

const panels = new Map(); // for each case that has been opened, the promise of its layers' panel

async function drawTrend(section) {
  const holder = section.querySelector(".trend");
  const name = section.dataset.nights;
  const nights = name && (await loadRecord(`nights/${name}`));
  const own = nights ? nights.run.indexOf(section.parentElement.dataset.run) : -1;
  const last = own >= 0 ? own : (nights?.run?.length ?? 0) - 1;
  if (last < (own >= 0 ? 1 : 0)) return holder.append(element("h3", {}, "Trend"), muted("History has no earlier run of this case."));
  const address = ROOT && ((night) => `${ROOT}series/${name}.html#${new URLSearchParams({ run: nights.run[night] })}`);
  const options = Object.entries(nights.figures).map(([value, { label }]) => element("option", { value }, label));
  const place = element("div");
  const figure = element("select", { ariaLabel: "The figure to draw", hidden: !options.length, onchange: () => draw() }, ...options);
  const moved = nights.changes.findLast((change) => change.night <= last && change.moves.length);
  if (moved) figure.value = moved.moves[0].figure;
  const draw = () => {
    const chart = figureChart(nights, figure.value, () => {}, () => last);
    place.replaceChildren(chart.frame);
    return chart.drawNights(0, last);
  };
  const failed = nights.failed.slice(0, last + 1).filter(Boolean).length;
  holder.append(
    element("div", { className: "bar" }, element("h3", {}, "Trend"), figure),
    muted(`It failed in ${failed || "none"} of ${counted(last + 1, "run")}${failed ? ", which are red" : ""}. A dotted line marks a change or an upgrade.`),
    place,
    changeTable(nights, last, address),
  );
  if (options.length) await draw();
}

async function drawCase(section) {
  const holder = section.querySelector(".layers");
  const { layers, changed } = section.dataset;
  const address = (key) => `#${section.id}?layer=${encodeURIComponent(key)}`;
  const panel = layers && new LayerPanel(holder, await loadRecord(`layers/${layers}`), address, changed);
  if (panel) await panel.show(null);
  else holder.append(element("h3", {}, "Error by layer"), muted("No layer was matched in this run."));
  await drawTrend(section);
  section.dataset.state = "drawn";
  return panel;
}

function drawn(section) {
  if (!panels.has(section)) panels.set(section, drawCase(section).catch((error) => section.append(muted(error.message))));
  return panels.get(section);
}

function startReport() {
  const cases = [...document.querySelectorAll(".case")];
  const filter = document.getElementById("filter");
  const onlyNotable = document.getElementById("notable");
  const entries = [...document.querySelectorAll(".matrix")].map(rove);
  let current = null;

  function applyFilter() {
    for (const section of cases) {
      const plain = onlyNotable.checked && !("notable" in section.dataset);
      section.hidden = plain || !matches(section.querySelector(".name").textContent, filter);
      if (section.open && !section.hidden) drawn(section);
    }
    for (const row of document.querySelectorAll(".matrix tbody tr")) {
      row.hidden = [...row.querySelectorAll("a")].every((cell) => document.getElementById(cell.hash.slice(1)).hidden);
    }
    entries.forEach((enter) => enter());
    const shown = cases.filter((section) => !section.hidden).length;
    document.getElementById("shown").textContent = shown < cases.length ? `${shown} of ${cases.length}` : "";
  }

  // Back closes what the address had opened.
  async function follow(back) {
    const [id, query] = location.hash.slice(1).split("?");
    const section = cases.find((each) => each.id === id) ?? null;
    const arrived = section !== current || !section?.open;
    if (back && current && arrived) current.open = false;
    point(section);
    if (!section) return;
    Object.assign(section, { hidden: false, open: true });
    const layer = new URLSearchParams(query).get("layer");
    await (await drawn(section))?.show?.(layer);
    if (arrived && section === current) section.scrollIntoView();
    if (arrived && layer) section.querySelector(".layers [aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  function point(section) {
    current?.classList.remove("current");
    (current = section)?.classList.add("current");
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    const section = event.target.closest(".case > summary")?.parentElement;
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      if (link.hash !== location.hash) history.pushState(null, "", link.hash);
      if (!link.closest(".case")) point(null);
      follow(false).then(() => link.closest(".case") || current?.querySelector("summary").focus({ preventScroll: true }));
    } else if (section && (!section.open || section === current)) {
      point(section.open ? null : section);
      history.pushState(null, "", current ? `#${section.id}` : location.pathname + location.search);
    }
  });
  for (const section of cases) section.addEventListener("toggle", () => section.open && !section.hidden && drawn(section));
  addEventListener("popstate", () => follow(true));
  filter.addEventListener("input", applyFilter);
  onlyNotable.addEventListener("change", applyFilter);
  applyFilter();
  // The cases above it that start open must have their height first.
  Promise.all(panels.values()).then(() => follow(false));
}
