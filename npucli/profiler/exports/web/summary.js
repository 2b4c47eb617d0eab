// The figures of the whole run, the filters, and the panel of the chosen kernel.
{
  const MOST_TYPES = 9;
  const MOST_TENSORS = 8;

  const heading = (text) => element("h3", {}, text);
  const terms = (pairs) =>
    element("dl", {}, ...pairs.filter(([, value]) => value !== null).flatMap(([name, value]) =>
      [element("dt", {}, name), element("dd", {}, value)]));

  function drawFigures(profile) {
    const { ranks, operators } = profile;
    const where = ranks.length > 1
      ? `${ranks.length} × ${profile.chip}, sharing out the ${profile.parallel}`
      : `${profile.chip} at ${ranks[0].clock_mhz} MHz`;
    $("setting").textContent = `${where} · ${profile.precision} · -O ${profile.level} · batch ${profile.batch}`;
    const figures = [
      ["Latency", duration(profile.time_ms),
        [profile.range_ms && `likely ${between(profile.range_ms)}`, counted(operators.length, "kernel")].filter(Boolean).join("; ")],
      ["Throughput", `${number(profile.throughput_per_s)} /s`, `at batch ${profile.batch}`],
      ["Cube utilisation", percent(profile.utilization), `${number(teraflops(profile) || 0)} TFLOPS`],
      ["Peak memory", size(profile.peak_memory_bytes), `of ${size(profile.capacity_bytes)}; weights ${size(profile.weight_bytes)}`],
      ["Energy", energy(profile.energy_j), `at ${number(profile.power_w)} W`],
    ];
    $("figures").replaceChildren(...figures.map(([name, value, note]) =>
      element("div", { className: "figure" }, dim(name), element("b", {}, value), dim(note))));
    $("notes").replaceChildren(...profile.notes.map((note) => element("li", {}, note)));
    $("rank").hidden = ranks.length < 2;
    $("rank").replaceChildren(...ranks.map((rank, index) =>
      new Option(`Rank ${index}: ${rank.clock_mhz} MHz, computes ${duration(rank.compute_ms)}`, index)));
  }

  function drawAdvice({ advice, iterations }) {
    $("advice").hidden = !advice.length;
    $("advice").replaceChildren(element("h2", {}, "What to change"), ...advice.map((each) =>
      element("p", {}, element("b", {}, `${each.speedup.toFixed(2)}×`), each.change, element("br"), dim(`${each.how}: ${duration(each.time_ms)}`))));
    $("iterations").hidden = !iterations;
    if (!iterations) return;
    const phases = iterations.phases.map((phase) =>
      [`${number(phase.iterations)} ${phase.name}`, `${duration(phase.time_ms)} at ${phase.clock_mhz} MHz`]);
    $("iterations").replaceChildren(
      element("h2", {}, counted(iterations.count, "iteration")),
      terms([...phases, ["Mean", duration(iterations.mean_ms)]]));
  }

  // A button that narrows every view to one bound or type, and widens them again.
  function toggle(field, key, ...children) {
    const onclick = () => update("filter", { [field]: state[field] === key ? null : key });
    return element("button", { onclick, value: key, ariaPressed: state[field] === key }, ...children);
  }

  function drawShares() {
    const ops = rankOperators(), total = totalTime(ops);
    $("bounds").replaceChildren(dim("Bound by"), ...groups(ops, (op) => op.bound).map(({ key, time_ms }) =>
      Object.assign(toggle("bound", key, dot(key), `${key} `, dim(percent(time_ms / total))), { title: BOUNDS[key] })));
    const types = groups(ops, (op) => op.type), rest = types.slice(MOST_TYPES);
    $("types").replaceChildren(...types.slice(0, MOST_TYPES).map((type) =>
      toggle("type", type.key,
        element("span", { className: "clip" }, `${type.key} `, dim(`×${type.ops.length}`)),
        element("span", {}, `${duration(type.time_ms)} `, dim(percent(type.time_ms / total))),
        meter(groups(type.ops, (op) => op.bound).map((part) => [part.time_ms / types[0].time_ms, part.key])))));
    if (rest.length) {
      const text = `${counted(rest.length, "other type")}: ${percent(totalTime(rest) / total)}`;
      $("types").append(element("p", { className: "hint" }, text));
    }
  }

  function tensors(title, all) {
    const lines = all.slice(0, MOST_TENSORS).map((tensor) =>
      element("div", { title: tensor.name }, `${shape(tensor)} `, dim(`${tensor.dtype} ${tensor.layout}`)));
    const more = all.length > MOST_TENSORS ? [dim(`and ${all.length - MOST_TENSORS} more`)] : [];
    return all.length ? [heading(title), ...lines, ...more] : [];
  }

  function drawDetail(op) {
    $("detail").hidden = !op;
    if (!op) return;
    const busy = [["launch", op.launch_ms], ...Object.entries(op.pipes_ms)].filter(([, ms]) => ms);
    const bars = busy.flatMap(([pipe, ms]) =>
      [dim(pipe), meter([[ms / op.time_ms, op.bound]]), element("span", {}, duration(ms))]);
    $("detail").replaceChildren(
      element("h2", {}, op.name),
      element("div", { className: "dim" }, `${op.type} · ${op.unit}${op.cores ? ` · ${counted(op.cores, "core")}` : ""}`),
      element("p", {}, dot(op.bound), BOUNDS[op.bound]),
      terms([
        ["Time", duration(op.time_ms)],
        ["Likely", op.range_ms ? between(op.range_ms) : null],
        ["Starts at", duration(op.start_ms)],
        ["Utilisation", `${percent(op.utilization)}, ${number(teraflops(op))} TFLOPS`],
        ["Compute, move, wait", [op.compute_share, op.movement_share, op.wait_share].map(percent).join(" / ")],
        ["Moved", size(op.moved_bytes)],
        ["Bandwidth", `${number(op.bandwidth_gb_s)} GB/s`],
        ["Reached memory", size(op.memory_bytes)],
        ["L2 hit rate", op.l2_hit_rate === null ? null : percent(op.l2_hit_rate)],
        [op.unit === "link" ? "Algorithm" : "Tiling", op.tiling],
        ["Energy", energy(op.energy_j)],
        ["Such kernels measured", op.measured ? "yes" : "no"],
      ]),
      ...(bars.length ? [heading("Busy, on the mean core"), element("div", { className: "bars" }, ...bars)] : []),
      ...tensors("Inputs", op.inputs),
      ...tensors("Outputs", op.outputs),
      ...(op.fused.length > 1 ? [heading("Fused from"), element("div", {}, op.fused.join(", "))] : []));
  }

  views.push((what) => {
    if (what === "run") {
      drawFigures(state.run.profile);
      drawAdvice(state.run.profile);
    }
    if (what === "run" || what === "rank") {
      $("rank").value = state.rank;
      drawShares();
    }
    for (const [field, id] of [["bound", "bounds"], ["type", "types"]]) {
      for (const button of $(id).querySelectorAll("button")) button.ariaPressed = button.value === state[field];
    }
    drawDetail(state.selected);
  });
}
