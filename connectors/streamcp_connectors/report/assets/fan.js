// The fan chart. Only the rows in view go to Plotly, so zooming stays quick on a long history.

const MOST_COLUMNS = 500;
const SHADES = {
  stale: "Shaded forecasts were stale: no actual had come for unusually long.",
  fallback: "In a fallback the plain interval was sent, since the method was losing to it.",
};

function running(gaps) {
  let total = 0;
  return gaps.map((gap) => (total += gap));
}

function chooseLane(id) {
  const lanes = state.view.lanes;
  const lane = lanes.find((one) => one.id === id) ?? lanes[0];
  lane.at ??= running(lane.gaps);
  lane.place ??= running(lane.skips);
  if (lane.every && !lane.every.at) {
    lane.every.at = running(lane.every.gaps.flatMap((gap, run) => Array(lane.every.repeats[run]).fill(gap)));
    lane.every.missed = lane.every.missed.map(running);
  }
  state.lane = lane;
}

function listLanes() {
  const missed = (lane) => lane.misses[state.level] / (lane.scored || 1);
  const label = (lane) => (lane.scored ? `${lane.name} (${percent(1 - missed(lane))})` : lane.name);
  state.view.lanes.sort((a, b) => missed(b) - missed(a));
  byId("lane").replaceChildren(...state.view.lanes.map((lane) => new Option(label(lane), lane.id)));
  byId("lane").hidden = state.view.lanes.length < 2;
}

function usualGap() {
  const { at, skips } = state.lane;
  const gaps = at
    .slice(-200)
    .map((time, index, last) => (time - last[index - 1]) / skips.at(index - last.length))
    .filter((gap) => gap > 0)
    .sort((a, b) => a - b);
  return gaps[gaps.length >> 1] ?? (state.data.dated ? 3_600_000 : 1);
}

const wholeRange = () => [state.lane.at[0] - usualGap(), state.lane.at.at(-1) + usualGap()];

function latestRange() {
  const { at, skips } = state.lane;
  const unthinned = at.length - Math.max(0, skips.findLastIndex((skip) => skip > 1));
  const gap = usualGap();
  const span = gap * Math.min(Math.max(unthinned, 20), Math.round(byId("fan").clientWidth / 3.2));
  // A stray time far in the future would open the chart on one point.
  const end = at.findLast((time, index) => time - at[index - 3] < span) ?? at.at(-1);
  return [Math.max(end - span, at[0]) - gap, end + gap];
}

function moveFan(range) {
  const [first, last] = wholeRange();
  const span = Math.min(Math.max(range[1] - range[0], 4 * usualGap()), last - first);
  const start = Math.min(Math.max((range[0] + range[1] - span) / 2, first), last - span);
  state.range = [start, start + span];
  return drawFan();
}

// Of the rows that share a cell of the screen, the one with the largest value.
function largestByCell(rows, cellOf, valueOf) {
  const best = new Map();
  for (const row of rows) {
    const cell = cellOf(row);
    if (!best.has(cell) || valueOf(row) > valueOf(best.get(cell))) best.set(cell, row);
  }
  return best;
}

async function drawFan() {
  const { data, lane, level, range } = state;
  const own = lane.levels[level];
  const relative = byId("relative").checked;
  const reader = (values) => (row) => (values[row] === null ? null : values[row] - (relative ? lane.forecast[row] : 0));
  const height = reader(data.sets ? own.upper : lane.actual);
  const column = (row) => Math.floor((MOST_COLUMNS * (lane.at[row] - range[0])) / (range[1] - range[0]));
  const inView = (row) => lane.at[row] >= range[0] && lane.at[row] <= range[1];
  const near = [...lane.at.keys()].filter((row) => inView(row) || inView(row - 1) || inView(row + 1));
  const visible = near.filter(inView);

  let rows = near;
  if (rows.length > 4 * MOST_COLUMNS) {
    const extremes = [height, (row) => -height(row), reader(own.upper), (row) => -reader(own.lower)(row)];
    const kept = new Set(extremes.flatMap((value) => [...largestByCell(near, column, value).values()]));
    rows = near.filter((row) => kept.has(row));
  }

  const readers = [height, ...lane.levels.flatMap((one) => [reader(one.lower), reader(one.upper)])];
  if (!data.sets) readers.push(reader(lane.forecast));
  let [low, high] = [Infinity, -Infinity];
  for (const read of readers) {
    for (const row of visible.length ? visible : rows) {
      const value = read(row);
      if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (low > high) [low, high] = [0, 1];
  const pad = 0.05 * (high - low || Math.abs(high) || 1);

  const x = rows.map((row) => toAxis(lane.at[row]));
  const traces = lane.levels.flatMap((one, index) =>
    band(
      x,
      rows.map((row) => reader(one.lower)(row) ?? low - 2 * pad),
      rows.map((row) => reader(one.upper)(row) ?? high + 2 * pad),
      index === level ? COLOURS.band : COLOURS.faintBand,
      data.sets ? "hvh" : "linear",
    ),
  );
  const line = (read, color, width) => ({ x, y: rows.map(read), mode: "lines", line: { color, width }, hoverinfo: "skip" });
  const points = rows.map((row, index) => ({ index, lines: describeRow(row, own.misses[row]) }));
  const dense = rows.length > 2 * MOST_COLUMNS;
  const stroke = rows !== near ? 0.25 : dense ? 0.7 : 1;
  const middle = data.sets ? line(height, COLOURS.blue, 0) : line(reader(lane.forecast), COLOURS.blue, stroke);
  const described = traces.push({ ...middle, ...hoverText(points) }) - 1;
  if (!data.sets) traces.push({ ...line(height, COLOURS.ink, 1.3 * stroke), name: "actual" });

  // Misses that would cover each other share a marker, which counts them all.
  const missed = visible.filter((row) => own.misses[row]);
  const coarse = missed.length > 3 * MOST_COLUMNS;
  const cell = (row) => (coarse ? `${column(row) >> 2} ${Math.round((2 * (height(row) - low)) / pad)}` : row);
  const counts = new Map();
  for (const row of missed) counts.set(cell(row), (counts.get(cell(row)) ?? 0) + own.misses[row]);
  const distance = (row) => (data.sets ? 0 : Math.abs(lane.actual[row] - lane.forecast[row]));
  const marked = [...largestByCell(missed, cell, distance).values()];
  const weights = marked.map((row) => counts.get(cell(row)));
  traces.push({
    name: "misses",
    x: marked.map((row) => toAxis(lane.at[row])),
    y: marked.map(height),
    customdata: weights,
    ...(dense ? hoverText(marked.map((row, index) => ({ lines: describeRow(row, weights[index]) }))) : { hoverinfo: "skip" }),
    mode: "markers",
    marker: { color: COLOURS.red, size: marked.length > 300 ? 4 : 7, line: { color: COLOURS.card, width: marked.length > 300 ? 0 : 1 } },
  });

  describeFan(visible, weights);
  await draw(byId("fan"), traces, {
    xaxis: timeAxis({ range: range.map(toAxis), fixedrange: TOUCH }),
    yaxis: axis({ range: [low - pad, high + pad], exponentformat: "SI" }),
    shapes: flagShapes(rows),
    hovermode: dense ? "closest" : "x",
    dragmode: TOUCH ? false : "zoom",
  });
  makeReadable(byId("fan"), "Intervals and misses", described, points.filter(({ index }) => inView(rows[index])));
}

function flagShapes(rows) {
  const { at, flags } = state.lane;
  return Object.entries(flags).flatMap(([status, flagged]) => {
    const edges = (step) => rows.filter((row, index) => flagged[row] && !flagged[rows[index + step]]);
    const [starts, ends, half] = [edges(-1), edges(1), usualGap() / 2];
    const shade = { type: "rect", yref: "paper", y0: 0, y1: 1, fillcolor: COLOURS[status], line: { width: 0 }, layer: "below" };
    return starts.map((row, run) => ({ ...shade, x0: toAxis(at[row] - half), x1: toAxis(at[ends[run]] + half) }));
  });
}

const flagsOf = (rows) => Object.keys(state.lane.flags).filter((status) => rows.some((row) => state.lane.flags[status][row]));

function describeRow(row, misses) {
  const { data, lane, level } = state;
  const { lower, upper } = lane.levels[level];
  const outcome = misses > 1 ? ` (one of ${whole(misses)} misses here)` : misses ? " (miss)" : "";
  const title = `${when(lane.at[row])}${flagsOf([row]).map((status) => ` (${status})`)}`;
  if (data.sets) return [title, `${counted(upper[row], "label", "labels")} at ${data.levels[level]}%${outcome}`];
  return [title, `actual ${amount(lane.actual[row])}${outcome}`, `forecast ${amount(lane.forecast[row])}`, `${data.levels[level]}%: ${bounds(lower[row], upper[row], 12)}`];
}

// The forecasts and misses in view, those that thinning dropped included.
function countInView(visible, weights) {
  const { lane, level, range } = state;
  if (lane.every) {
    const inView = (at) => at >= range[0] && at <= range[1];
    return [lane.every.at.filter(inView).length, lane.every.missed[level].filter((row) => inView(lane.every.at[row])).length, ""];
  }
  const count = visible.length ? lane.place[visible.at(-1)] - lane.place[visible[0]] + 1 : 0;
  const isExact = lane.place.at(-1) === lane.at.length || visible.length === lane.at.length;
  return [count, weights.reduce((total, weight) => total + weight, 0), isExact ? "" : "about "];
}

function describeFan(visible, weights) {
  const { data, view, lane, level } = state;
  const [count, misses, about] = countInView(visible, weights);
  const notes = [`In view: ${about}${whole(count)} of ${counted(lane.place.at(-1), "forecast", "forecasts")}, with ${about}${counted(misses, "miss", "misses")}.`];
  if (count > visible.length) notes.push(`Thinned to ${whole(visible.length)} that keep the extremes and the furthest misses.`);
  if (misses > weights.length) notes.push("A marker may stand for several misses.");
  notes.push(...flagsOf(visible).map((status) => SHADES[status]));
  if (visible.some((row) => lane.levels.some((one) => one.upper[row] === null || one.lower[row] === null))) {
    notes.push("A band that reaches the edge is unbounded.");
  }
  if (view.laneCount > view.lanes.length) notes.push(`The list has the least covered ${whole(view.lanes.length)} of ${whole(view.laneCount)}.`);
  if (!TOUCH && !isPrinting()) notes.push("Drag to zoom; double-click for all.");
  byId("fan-note").textContent = notes.join(" ");
  byId("lane").value = lane.id;
  const lines = data.sets ? [] : [["line", COLOURS.ink, "actual"], ["line", COLOURS.blue, "forecast"]];
  const others = data.levels.filter((_, index) => index !== level).map((other) => `${other}%`);
  showLegend("fan-legend", [
    ...lines,
    ["", COLOURS.band, `${data.levels[level]}% ${data.sets ? "set size" : "interval"}`],
    ...(others.length ? [["", COLOURS.faintBand, others.join(", ")]] : []),
    ["dot", COLOURS.red, "miss"],
    ...flagsOf(visible).map((status) => ["", COLOURS[status], status]),
  ]);
}
