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
  const skipped = nights.marks.slice(0, last + 1).split("s").length - 1;
  holder.append(
    element("div", { className: "bar" }, element("h3", {}, "Trend"), figure),
    own < 0 ? muted("This run is no part of the series below, which has the suite's own runs.") : "",
    muted(`It failed in ${failed || "none"} of ${counted(last + 1, "run")}${failed ? ", which are red" : ""}${skipped ? `, and was skipped in ${skipped}` : ""}. A dotted line marks a change or an upgrade.`),
    place,
    changeTable(nights, last, address),
  );
  if (options.length) await draw();
}

async function drawCase(section) {
  const holder = section.querySelector(".layers");
  const { layers, changed } = section.dataset;
  const address = (key) => `#${section.id}?layer=${encodeURIComponent(key)}`;
  section.querySelectorAll(".arena").forEach(readArena);
  const panel = layers && new LayerPanel(holder, await loadRecord(`layers/${layers}`), address, changed);
  if (panel) await panel.show(null);
  else holder.append(element("h3", {}, "Error by layer"), muted("No layer was matched in this run."));
  await drawTrend(section);
  section.dataset.state = "drawn";
  return panel;
}

function drawn(section) {
  if (!panels.has(section)) panels.set(section, drawing(drawCase(section).catch((error) => section.append(muted(error.message)))));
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

  async function follow() {
    const [id, query] = location.hash.slice(1).split("?");
    const section = cases.find((each) => decoded(each.id) === decoded(id)) ?? null;
    point(section);
    if (!section) return followId("case");
    Object.assign(section, { hidden: false, open: true });
    return followLayer(section, await drawn(section), new URLSearchParams(query).get("layer"));
  }

  function point(section) {
    current?.classList.remove("current");
    (current = section)?.classList.add("current");
  }

  document.addEventListener("click", (event) => {
    const section = event.target.closest(".case > summary")?.parentElement;
    if (section && (!section.open || section === current)) {
      remember();
      point(section.open ? null : section);
      history.pushState(null, "", current ? `#${section.id}` : location.pathname + location.search);
    }
  });
  for (const section of cases) section.addEventListener("toggle", () => section.open && !section.hidden && drawn(section));
  filter.addEventListener("input", applyFilter);
  onlyNotable.addEventListener("change", applyFilter);
  applyFilter();
  return follow;
}
