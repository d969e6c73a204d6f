// A case over its nights: a chart of one figure, and the table of its changes.

function dateLabels(times) {
  const oneWeek = Math.max(...times) - Math.min(...times) < 7 * 24 * 3600;
  return times.map((time) => (oneWeek ? timeText(time).slice(5) : timeText(time).slice(0, 10)));
}

function describeNight(nights, night, ...lines) {
  const change = nights.changes.find((each) => each.night === night);
  return [
    `${timeText(nights.time[night])}${night < nights.backfills ? ", a backfill" : ""}: ${MARKS[nights.marks[night]]}`,
    ...lines,
    ...(nights.failures[night] ?? []).map((failure) => failure.title),
    ...(change?.moves.map((move) => move.text) ?? []),
    change?.cause ? `cause: ${change.cause}` : nights.upgrades[night] && `new: ${nights.upgrades[night]}`,
  ];
}

function figureChart(nights, name, choose, start) {
  const figure = nights.figures[name];
  const chart = new Chart("figure", {
    label: `${figure.label}, run by run`,
    tickPixels: 95,
    describe: (night) => describeNight(nights, night, `${figure.label}: ${valueText(figure.value[night], figure.unit) || "not measured"}`),
    snaps: (night) => figure.moved[figure.notedAt.indexOf(night)],
    choose,
    start,
  });
  chart.frame.dataset.figure = name;
  const shared = { index: range(nights.run.length), failed: nights.failed, date: dateLabels(nights.time) };
  chart.drawNights = (first, last) => chart.draw({ ...figure, ...shared, first, last });
  return chart;
}

// `address(night)` is a night's link, where there is a page for it.
function changeTable(nights, last, address) {
  const changes = nights.changes.filter((change) => change.night <= last).reverse();
  if (!changes.length) return muted("Nothing has changed.");
  const rows = changes.map(({ night, moves, notes, cause }) => {
    const date = timeText(nights.time[night]);
    const what = moves.map((move) => element("p", { className: move.worse ? "worse" : move.better ? "better" : "" }, move.text));
    return element(
      "tr",
      {},
      element("td", { title: `run ${nights.run[night]}` }, address ? element("a", { href: address(night), tabIndex: -1 }, date) : date),
      element("td", { className: "prose" }, ...what, notes && muted(notes)),
      element("td", { className: "prose" }, cause),
    );
  });
  const head = element("tr", {}, ...["run", `what moved (${counted(changes.length, "change")})`, "cause"].map((text) => element("th", {}, text)));
  const table = element("table", { className: "stacked changes" }, head, ...rows);
  rove(table)();
  return element("div", { className: "scroll short" }, table);
}
