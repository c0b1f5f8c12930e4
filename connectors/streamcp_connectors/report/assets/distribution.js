// The calibration plot of the quantiles, and one path with its band and scenarios.

async function drawQuantiles() {
  if (!state.data.quantiles) return;
  const { nominal, observed, low, high } = state.data.quantiles;
  const points = nominal.map((share, index) => ({
    lines: [`${amount(100 * share, 6)}% quantile`, `${percent(observed[index])} stayed below (${percent(low[index])} to ${percent(high[index])})`],
  }));
  const off = nominal.map((share, index) => share < low[index] || share > high[index]);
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
  await Plotly.react("quantiles", [{ ...dots, y: observed }], layout({ xaxis: xaxis(), yaxis: share("actuals below it", { range: [0, 1] }), shapes: guide(0, 1), hovermode: "x" }), CONFIG);
  await Plotly.react(
    "quantile-gaps",
    [{ ...dots, y: less(observed) }, ...band(nominal, less(low), less(high), COLOURS.faintBand)],
    layout({ xaxis: xaxis(), yaxis: share("gap", { autorangeoptions: { include: [-0.02, 0.02] } }), shapes: guide(0, 0), hovermode: "x" }),
    CONFIG,
  );
  makeReadable(byId("quantiles"), "Calibration of the quantiles", 0, points);
  makeReadable(byId("quantile-gaps"), "Each quantile's gap", 0, points);
}

async function drawDay() {
  const { day, levels } = state.data;
  if (!day) return;
  const own = day.levels[state.level];
  const level = levels[state.level];
  const x = day.at.map(toAxis);
  const between = (kind, row) => bounds(own[`${kind}lower`][row], own[`${kind}upper`][row]);
  const points = day.at.map((at, row) => ({
    lines: [when(at), `actual ${amount(day.actual[row])}`, `forecast ${amount(day.forecast[row])}`, `${level}%: ${between("", row)}`, `band: ${between("band_", row)}`],
  }));
  const line = (y, color, width) => ({ x, y, mode: "lines", line: { color, width }, hoverinfo: "skip" });
  const traces = [
    ...band(x, own.band_lower, own.band_upper, COLOURS.faintBand),
    ...band(x, own.lower, own.upper, COLOURS.band),
    ...day.scenarios.map((y) => ({ ...line(y, COLOURS.scenario, 0.8), name: "scenario" })),
    line(day.actual, COLOURS.ink, 2),
    { ...line(day.forecast, COLOURS.blue, 1.5), ...hoverText(points) },
  ];
  const came = (value) => (day.actual.includes(null) ? "" : `, and came to ${amount(value, 6)}`);
  byId("day-note").textContent =
    `Its total was put at ${between("total_", 0)}${came(day.actual.reduce((sum, value) => sum + value))}. ` +
    `Its peak was put at ${between("peak_", 0)}${came(Math.max(...day.actual))}.` +
    (day.scenarios.length ? " The scenarios come from the engine as it stood at the end of the backtest." : "");
  showLegend("day-legend", [
    ["line", COLOURS.ink, "actual"],
    ["line", COLOURS.blue, "forecast"],
    ["", COLOURS.band, `${level}% interval`],
    ["", COLOURS.faintBand, `${level}% band`],
    ...(day.scenarios.length ? [["line", COLOURS.scenario, `${day.scenarios.length} scenarios`]] : []),
  ]);
  await Plotly.react("day", traces, layout({ xaxis: timeAxis({}), yaxis: axis({ exponentformat: "SI" }), hovermode: "x" }), CONFIG);
  makeReadable(byId("day"), "The latest path", traces.length - 1, points);
}
