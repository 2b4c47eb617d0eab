// Choosing a run and a device, and the first drawing.
{
  const RUN_COLUMNS = {
    Batch: (profile) => number(profile.batch),
    Latency: (profile) => duration(profile.time_ms),
    Likely: (profile) => (profile.range_ms ? between(profile.range_ms) : "–"),
    "Items a second": (profile) => number(profile.throughput_per_s),
    "Cube utilisation": (profile) => percent(profile.utilization),
    "Energy an item": (profile) => energy(profile.energy_j / profile.batch),
    "Peak memory": (profile) => size(profile.peak_memory_bytes),
    Fits: (profile) => (profile.peak_memory_bytes <= profile.capacity_bytes ? "yes" : "no"),
  };

  function openRank(what, rank) {
    state.rank = rank;
    update(what, { selected: longest(rankOperators()), bound: null, type: null });
  }

  function openRun(run) {
    const { ranks, operators } = run.profile;
    for (const op of operators) op.words = [op.name, op.type, ...op.fused].join("\n").toLowerCase();
    state.run = run;
    // The device that the others wait for.
    openRank("run", ranks.indexOf(ranks.reduce((a, b) => (b.compute_ms > a.compute_ms ? b : a))));
    lines.forEach((line, index) => (line.ariaSelected = RUNS[index] === run));
  }

  const cells = (tag, first, rest) =>
    [element(tag, {}, first), ...rest.map((text) => element(tag, { className: "number" }, text))];
  const lines = RUNS.map((run) => {
    const onclick = () => openRun(run), onkeydown = (event) => event.key === "Enter" && onclick();
    const figures = Object.values(RUN_COLUMNS).map((show) => show(run.profile));
    return element("tr", { onclick, onkeydown, tabIndex: 0 }, ...cells("td", run.profile.chip, figures));
  });
  $("runs").hidden = RUNS.length < 2;
  $("runs").querySelector("table").append(
    element("thead", {}, element("tr", {}, ...cells("th", "Chip", Object.keys(RUN_COLUMNS)))),
    element("tbody", {}, ...lines));

  $("rank").onchange = () => openRank("rank", Number($("rank").value));
  $("search").oninput = () => update("filter", { search: $("search").value.trim().toLowerCase() });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== $("search")) {
      event.preventDefault();
      $("search").focus();
    } else if (event.key === "Escape") {
      $("search").value = "";
      update("filter", { search: "", bound: null, type: null });
    }
  });
  openRun(RUNS[0]);
}
