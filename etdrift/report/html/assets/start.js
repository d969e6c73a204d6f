document.getElementById("theme").addEventListener("click", switchTheme);
document.addEventListener("click", (event) => event.target.matches(".command button") && copyCommand(event.target));

const startGrids = () => document.querySelectorAll(".suite").forEach(startSuite);
const start = { report: startReport, series: startSeries, index: startGrids, determinism: startGrids }[document.body.dataset.page];
Promise.resolve(start?.()).then(
  () => (document.body.dataset.state = "drawn"),
  (error) => document.querySelector("header").append(element("p", { className: "worse" }, error.message)),
);
