document.getElementById("theme").addEventListener("click", switchTheme);
document.addEventListener("click", (event) => event.target.matches(".command button") && copyCommand(event.target));

// Each gives the function that follows its page's address.
const starts = { report: startReport, series: startSeries, index: startSuites, determinism: startSuites, faults: () => () => followId("fault") };
Promise.resolve(starts[document.body.dataset.page]())
  .then(startPlaces)
  .then(allDrawn)
  .then(
    () => (document.body.dataset.state = "drawn"),
    (error) => document.querySelector("header").append(element("p", { className: "worse" }, error.message)),
  );
