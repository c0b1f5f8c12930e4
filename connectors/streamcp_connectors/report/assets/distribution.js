// The calibration plot of the quantiles, and one path with its band and scenarios.

async function drawQuantiles() {
  if (!byId("quantile-charts")) return;
  byId("quantile-charts").hidden = !state.view.quantiles;
  if (!state.view.quantiles) return;
  const { nominal, observed, low, high, off } = state.view.quantiles;
  const points = nominal.map((share, index) => ({
    lines: [`${amount(100 * share, 6)}% quantile`, `${percent(observed[index])} stayed below (${percent(low[index])} to ${percent(high[index])})`],
  }));
  const dots = {
    x: nominal,
    mode: "markers",
    cliponaxis: false,
    ...hoverText(points),
    marker: { color: off.map((is) => (is ? COLOURS.red : COLOURS.blue)), size: nominal.length > 30 ? 5 : 8, opacity: 1, line: { width: 0 } },
  };
  const guide = (y0, y1) => [{ type: "line", x0: 0, x1: 1, y0, y1, line: { color: COLOURS.ink, width: 1, dash: "dot" } }];
  const share = (text, more) => axis({ tickformat: ".2~%", title: { text, font: { size: 12 }, standoff: 6 }, ...more });
  const xaxis = () => share("quantile", { range: [0, 1] });
  const less = (values) => values.map((value, index) => value - nominal[index]);
  const gaps = [{ ...dots, y: less(observed) }, ...band(nominal, less(low), less(high), COLOURS.faintBand)];
  await Promise.all([
    draw(byId("quantiles"), [{ ...dots, y: observed }], { xaxis: xaxis(), yaxis: share("actuals below it", { range: [0, 1] }), shapes: guide(0, 1), hovermode: "x" }),
    draw(byId("quantile-gaps"), gaps, { xaxis: xaxis(), yaxis: share("gap", { autorangeoptions: { include: [-0.02, 0.02] } }), shapes: guide(0, 0), hovermode: "x" }),
  ]);
  makeReadable(byId("quantiles"), "Calibration of the quantiles", 0, points);
  makeReadable(byId("quantile-gaps"), "Each quantile's gap", 0, points);
}

async function drawDay() {
  const { paths } = state.view;
  if (!byId("day-card")) return;
  byId("day-card").hidden = !paths;
  if (!paths) return;
  const days = paths.levels[state.level];
  const label = ({ title, missed }, place) => `${place ? `Missed ${missed.join(", ")}` : "Latest"}: ${title}`;
  byId("day-choice").replaceChildren(...days.map((day, place) => new Option(label(day, place))));
  byId("day-choice").selectedIndex = state.day;

  const { at, values: own, sentence } = days[state.day];
  const scenarios = state.day ? [] : paths.scenarios;
  const level = state.data.levels[state.level];
  const x = at.map(toAxis);
  const between = (kind, row) => bounds(own[`${kind}lower`][row], own[`${kind}upper`][row]);
  const points = at.map((time, row) => ({
    lines: [when(time), `actual ${amount(own.actual[row])}`, `forecast ${amount(own.forecast[row])}`, `${level}%: ${between("", row)}`, `band: ${between("band_", row)}`],
  }));
  const line = (y, color, width) => ({ x, y, mode: "lines", line: { color, width }, hoverinfo: "skip" });
  const outside = own.actual.map((value, row) => (value < (own.band_lower[row] ?? -Infinity) || value > (own.band_upper[row] ?? Infinity) ? value : null));
  const traces = [
    ...band(x, own.band_lower, own.band_upper, COLOURS.faintBand),
    ...band(x, own.lower, own.upper, COLOURS.band),
    ...scenarios.map((y) => ({ ...line(y, COLOURS.scenario, 0.8), name: "scenario" })),
    line(own.actual, COLOURS.ink, 2),
    { x, y: outside, mode: "markers", marker: { color: COLOURS.red, size: 7 }, hoverinfo: "skip" },
    { ...line(own.forecast, COLOURS.blue, 1.5), ...hoverText(points) },
  ];
  byId("day-note").textContent = sentence + (scenarios.length ? " The scenarios come from the engine as it stood at the end of the backtest." : "");
  showLegend("day-legend", [
    ["line", COLOURS.ink, "actual"],
    ["line", COLOURS.blue, "forecast"],
    ["", COLOURS.band, `${level}% interval`],
    ["", COLOURS.faintBand, `${level}% band`],
    scenarios.length ? ["line", COLOURS.scenario, `${scenarios.length} scenarios`] : ["dot", COLOURS.red, "outside the band"],
  ]);
  await draw(byId("day"), traces, { xaxis: timeAxis({}), yaxis: axis({ exponentformat: "SI" }), hovermode: "x" });
  makeReadable(byId("day"), "One path", traces.length - 1, points);
}

function chooseDay(place) {
  state.day = place;
  return drawDay();
}
