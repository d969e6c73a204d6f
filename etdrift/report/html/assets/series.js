// A series' page. The address holds the chosen night and layer: `#run=ID&layer=NAME`.

function nightFacts(nights, night, caseAnchor) {
  const toolchain = nights.toolchain[night];
  const anchor = toolchain === "current" ? caseAnchor : `${caseAnchor}/${encodeURIComponent(toolchain)}`;
  const page = nights.page[night] && nights.marks[night] !== "x" && element("a", { href: `${ROOT}${nights.page[night]}#${anchor}` }, "Its report");
  const finding = (failure) =>
    element(
      "div",
      { className: "finding failure" },
      element("b", {}, failure.title),
      element("p", { className: "message" }, failure.message),
      failure.cause && muted(`changed when it began: ${failure.cause}`),
    );
  return [
    element("h3", {}, describeNight(nights, night)[0]),
    muted(`Run ${nights.run[night]} `, nights.version[night] && `· ExecuTorch ${nights.version[night]} `, page && "· ", page),
    ...(nights.failures[night] ?? []).map(finding),
    nights.skipped[night] && !nights.failures[night]?.some(({ message }) => message.includes(nights.skipped[night]))
      ? element("p", { className: "message" }, nights.skipped[night])
      : "",
    nights.reproduce[night] ? commandLine("Reproduce", nights.reproduce[night]) : "",
  ];
}

async function startSeries() {
  const main = document.querySelector("main");
  const nights = await loadRecord(`nights/${main.dataset.nights}`);
  const last = nights.run.length - 1;
  const windowChoice = document.querySelector(".window");
  const first = () => Math.max(0, last + 1 - windowChoice.value);
  const address = (night, layer) => `#${new URLSearchParams({ run: nights.run[night], ...(layer && { layer }) })}`;
  const choose = (night) => go(address(night), false);
  let chosen = last;
  let shown = null; // the night whose layers are drawn, and their panel

  const hasMoved = ([, figure]) => figure.moved.includes(true);
  const movedFirst = Object.entries(nights.figures).sort((one, other) => hasMoved(other) - hasMoved(one));
  const charts = movedFirst.map(([name, figure]) => {
    const chart = figureChart(nights, name, choose, () => chosen);
    const value = element("b");
    const heading = element("div", { className: "bar" }, element("h3", { title: name }, figure.label), value);
    document.getElementById("figures").append(element("div", {}, heading, chart.frame));
    return { chart, figure, value };
  });
  document.getElementById("changes").append(changeTable(nights, last, address));

  const [strip, ticks, pointer] = ["strip", "ticks", "chosen"].map((className) => element("span", { className }));
  const outcomes = element("div", {}, strip, pointer);
  const grid = document.getElementById("outcomes");
  grid.append(ticks, outcomes);
  const nightWidth = () => strip.clientWidth / (last + 1 - first());
  addCursor(outcomes, {
    label: "The outcome of each run",
    bounds: () => [[first(), 0], [last, 0]],
    pick: (x) => [first() + Math.floor(x / nightWidth()), 0],
    box: ([night]) => ({ left: (night - first()) * nightWidth(), top: 0, width: nightWidth(), height: strip.clientHeight }),
    describe: ([night]) => describeNight(nights, night),
    choose: ([night]) => choose(night),
    start: () => [chosen, 0],
  });

  const heat = document.getElementById("heat");
  const heatMap = nights.layers.some(Boolean) && new HeatMap(heat, nights, (night, layer) => go(address(night, layer)));
  if (!heatMap) heat.append(muted("No run matched its layers."));

  function markNight() {
    Object.assign(pointer, { hidden: chosen < first() }).style.left = `${(100 * (chosen - first() + 0.5)) / (last + 1 - first())}%`;
    const more = element("a", { href: address(chosen) }, "Its findings and layers");
    document.getElementById("choice").replaceChildren(element("b", {}, describeNight(nights, chosen)[0]), " · ", more);
    for (const { chart, figure, value } of charts) {
      chart.mark(chosen);
      value.textContent = valueText(figure.value[chosen], figure.unit) || "not measured";
    }
  }

  async function drawWindow() {
    drawStrip(strip, nights.marks.slice(first()));
    drawDates(grid, nights.time, first());
    grid.scrollLeft = grid.scrollWidth;
    markNight();
    for (const { chart } of charts) {
      await chart.drawNights(first(), last);
      await pause(); // so that each shows as it is done
    }
    if (heatMap) await heatMap.draw(first(), last);
  }

  async function follow() {
    const place = new URLSearchParams(location.hash.slice(1));
    const found = nights.run.indexOf(place.get("run"));
    const night = (chosen = found < 0 ? last : found);
    markNight();
    document.querySelector("#night .facts").replaceChildren(...nightFacts(nights, night, main.dataset.case));
    if (shown?.night !== night) {
      const holder = document.querySelector("#night .layers");
      const layers = nights.layers[night] && (await loadRecord(`layers/${nights.layers[night]}`));
      if (night !== chosen) return;
      if (!layers) holder.replaceChildren(muted("No layer was matched in this run."));
      shown = { night, panel: layers && new LayerPanel(holder, layers, (key) => address(night, key), nights.firstChanged[night]) };
    }
    const reveal = await followLayer(document.getElementById("night"), shown.panel, place.get("layer"));
    if (found < 0 && place.has("run")) sayMissing(`This series has no run "${place.get("run")}". The latest is shown.`);
    if (found >= 0 || place.has("layer")) return reveal;
    return place.has("run") ? null : followId("part");
  }

  addEventListener("resize", () => drawDates(grid, nights.time, first()));
  windowChoice.addEventListener("change", () => drawing(drawWindow()));
  drawing(drawWindow());
  return follow;
}
