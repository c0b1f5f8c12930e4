// Rolling coverage and the breakdowns.

const MOST_COLUMNS_NAMED = 30;
const MOST_ROWS = 100;
const ROW_HEIGHT = 18;

function targetLine(along = "x", across = "y") {
  const target = state.data.levels[state.level] / 100;
  const ends = { [`${along}ref`]: "paper", [`${along}0`]: 0, [`${along}1`]: 1, [`${across}0`]: target, [`${across}1`]: target };
  return { type: "line", ...ends, line: { color: COLOURS.ink, width: 1, dash: "dot" } };
}

// Wide enough that a gap of a tenth of a point does not look like a cliff.
function coverageAxis(more, clipmin) {
  const target = state.data.levels[state.level] / 100;
  const include = [-1, 1].map((side) => target + 0.3 * side * Math.min(target, 1 - target));
  return axis({ tickformat: ".2~%", autorangeoptions: { include, clipmin }, ...more });
}

async function drawRolling() {
  const { data, view, level } = state;
  byId("rolling-section").hidden = !view.rolling;
  if (!view.rolling) return null;
  const { at, window, levels } = view.rolling;
  const { coverage, independent, clustered } = levels[level];
  const x = at.map(toAxis);
  const below = coverage.map((share, index) => (share < clustered[0][index] ? share : null));
  const share = below.filter((value) => value !== null).length / below.length;
  byId("rolling-note").textContent =
    `Each point covers the ${whole(window)} or so forecasts before it${view.laneCount > 1 ? ", in all series" : ""}. ` +
    `A calibrated method seldom leaves the wider band; this one lay below it ${percent(share)} of the time. ` +
    (isPrinting() ? "" : `${TOUCH ? "Tap twice" : "Click"} to see that time above.`);
  showLegend("rolling-legend", [
    ["line", COLOURS.blue, "coverage"],
    ["line", COLOURS.ink, `${data.levels[level]}% target`],
    ["", `linear-gradient(${COLOURS.chance}, ${COLOURS.chance}), ${COLOURS.chance}`, "expected if misses were independent"],
    ["", COLOURS.chance, "expected as they cluster"],
  ]);
  const points = at.map((end, index) => ({
    lines: [when(end), `${percent(coverage[index])} covered`],
    choose: () => state.range && reveal([end - (state.range[1] - state.range[0]), end]),
  }));
  const traces = [
    ...band(x, ...clustered, COLOURS.chance),
    ...band(x, ...independent, COLOURS.chance),
    { x, y: coverage, name: "coverage", mode: "lines", line: { color: COLOURS.blue, width: 2 }, ...hoverText(points) },
    { x, y: below, mode: "lines", line: { color: COLOURS.red, width: 2.5 }, hoverinfo: "skip" },
  ];
  const axes = { xaxis: timeAxis({}), yaxis: coverageAxis({}) };
  await draw(byId("rolling"), traces, { ...axes, shapes: [targetLine()], hovermode: "x" });
  makeReadable(byId("rolling"), "Coverage over time", traces.length - 2, points);
}

function drawBreakdowns() {
  for (const chart of byId("breakdowns").querySelectorAll(".chart")) Plotly.purge(chart);
  const breakdowns = state.view.breakdowns;
  const cards = breakdowns.map((breakdown) => {
    const { by, labels, groups } = breakdown;
    const shown = Math.min(labels.length, MOST_ROWS);
    const part = shown < groups ? `the least covered ${whole(shown)} of ${whole(groups)}` : "least covered first";
    const title = element("h3", {}, `By ${by} `, element("span", { className: "quiet" }, breakdown.ordered ? "" : part));
    const chart = element("div", { className: "chart" });
    chart.dataset.by = by;
    return element("div", { className: `card${!breakdown.ordered && labels.length > 12 ? " wide" : ""}` }, title, chart);
  });
  byId("breakdown-section").hidden = !cards.length;
  byId("breakdowns").replaceChildren(...cards);
  return Promise.all(breakdowns.map((breakdown, index) => drawBreakdown(cards[index].querySelector(".chart"), breakdown)));
}

// Groups run along one axis: across the page while their names fit, else down it.
async function drawBreakdown(chart, { by, labels, count, levels, ordered }) {
  const { coverage, low, high, width, short } = levels[state.level];
  const order = ordered ? [...labels.keys()] : [...labels.keys()].sort((a, b) => coverage[a] - coverage[b]).slice(0, MOST_ROWS);
  const each = (value) => order.map(value);
  const places = each((_, place) => place + 1);
  const upright = ordered || order.length <= Math.min(MOST_COLUMNS_NAMED, (chart.clientWidth - 60) / 30);
  const [along, across] = upright ? "xy" : "yx";
  if (!upright) chart.style.height = `${ROW_HEIGHT * order.length + 60}px`;
  const measure = state.data.sets ? "size" : "width";
  const points = each((group) => ({
    lines: [
      labels[group],
      `${percent(coverage[group])} covered (${percent(low[group])} to ${percent(high[group])})`,
      `${measure} ${amount(width[group], 4)}`,
      counted(count[group], "forecast", "forecasts"),
    ],
    choose: () => by === "series" && showSeries(labels[group]),
  }));
  const dots = {
    [along]: places,
    [across]: each((group) => coverage[group]),
    ...hoverText(points),
    name: "coverage",
    mode: "markers",
    cliponaxis: false,
    [`error_${across}`]: {
      array: each((group) => high[group] - coverage[group]),
      arrayminus: each((group) => coverage[group] - low[group]),
      color: COLOURS.bar,
      thickness: 1.5,
      width: 0,
    },
    marker: {
      color: each((group) => (short[group] ? COLOURS.red : COLOURS.blue)),
      symbol: each((group) => (short[group] ? "diamond" : "circle")),
      size: each((group) => (short[group] ? 9 : 7)),
      opacity: 1,
      line: { width: 0 },
    },
  };
  const bars = {
    type: "bar",
    orientation: upright ? "v" : "h",
    [along]: places,
    [across]: each((group) => width[group]),
    [`${across}axis`]: `${across}2`,
    ...hoverText(points),
    textposition: "none",
    marker: { color: COLOURS.bar },
  };

  const brief = (label) => ([...label].length > 16 ? `${[...label].slice(0, 9).join("")}…${[...label].slice(-6).join("")}` : label);
  const longest = Math.max(...labels.map((label) => Math.min(label.length, 16)));
  const stride = ordered ? Math.ceil((order.length * (6.5 * longest + 8)) / (chart.clientWidth - 60)) : 1;
  const named = places.filter((_, place) => place % stride === 0);
  const ticks = { tickvals: named, ticktext: named.map((place) => plain(brief(labels[order[place - 1]]))) };
  const title = (words) => ({ text: words, font: { size: 12 }, standoff: 6 });
  // The wide range of a group of a few forecasts would flatten all the others.
  const few = Math.max(...count) / 20;
  const lowest = Math.min(...each((group) => (count[group] < few ? coverage[group] : low[group])), state.data.levels[state.level] / 100) - 0.03;
  const ends = [0.4, places.length + 0.6];
  const side = upright ? "left" : "top";
  await draw(chart, [dots, bars], {
    [`${along}axis`]: axis({ ...ticks, anchor: upright ? "y2" : "x", showgrid: !upright, range: upright ? ends : ends.reverse() }),
    [`${across}axis`]: coverageAxis({ side, domain: upright ? [0.42, 1] : [0, 0.62], nticks: upright ? 5 : 4, title: title("coverage") }, lowest),
    [`${across}axis2`]: axis({ side, domain: upright ? [0, 0.32] : [0.72, 1], rangemode: "tozero", nticks: 3, exponentformat: "SI", title: title(measure) }),
    shapes: [targetLine(along, across)],
    // Hovering along an axis would also tag it with the group's place, which is not its name.
    hovermode: "closest",
    hoverdistance: -1,
  });
  makeReadable(chart, `Coverage by ${by}`, 0, points);
}
