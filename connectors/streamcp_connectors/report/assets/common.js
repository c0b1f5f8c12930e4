"use strict";

// The style sheet's, as they are now: the reader's theme may change, and paper is always light.
const COLOURS = {};
function readColours() {
  const style = getComputedStyle(document.documentElement);
  for (const name of "ink quiet edge grid card blue red bar band faint-band chance scenario stale fallback".split(" ")) {
    COLOURS[name.replace("-b", "B")] = style.getPropertyValue(`--${name}`).trim();
  }
}

// Plotly's toolbar stays off: one of its buttons uploads the chart.
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: false };
// Dragging a chart on a touch screen should scroll the page.
const TOUCH = matchMedia("(pointer: coarse)").matches;

const state = { data: null, view: null, level: 0, lane: null, day: 0, range: null, width: 0 };

const byId = (id) => document.getElementById(id);
const isPrinting = () => document.documentElement.classList.contains("printing");
const whole = (value) => value.toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (count, one, many) => `${whole(count)} ${count === 1 ? one : many}`;

function amount(value, digits = 12) {
  if (value === null) return "none";
  if (value && !(Math.abs(value) > 1e-6 && Math.abs(value) < 1e15)) return value.toExponential(4);
  return value.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

// Plotly reads tags and entities in labels, and %{…} in templates.
const plain = (text) => text.replace(/[&<>%]/g, (letter) => `&#${letter.charCodeAt(0)};`);

const hoverText = (points) => ({
  text: points.map(({ lines: [title, ...rest] }) => [`<b>${plain(title)}</b>`, ...rest.map(plain)].join("<br>")),
  hoverinfo: "all",
  hovertemplate: "%{text}<extra></extra>",
});

const bounds = (lower, upper, digits = 6) => `${lower === null ? "−∞" : amount(lower, digits)} to ${upper === null ? "∞" : amount(upper, digits)}`;

// Times are on the data's own clock. As text, Plotly does not move them to the reader's zone.
function toAxis(at) {
  if (!state.data.dated) return at;
  const drawable = Math.min(Math.max(at, Date.parse("0001-01-01")), Date.parse("9999-12-31"));
  return new Date(drawable).toISOString().slice(0, -1).replace("T", " ");
}

function when(at) {
  if (!state.data.dated) return amount(at, 16);
  const text = new Date(fromAxis(toAxis(at))).toUTCString().replace(/, 0?/, " ");
  return text.replace(/(:00)? GMT$/, "");
}

function fromAxis(value) {
  if (!state.data.dated) return value;
  const [day, hour = "00", minute = "00", second = "0"] = value.split(/[ :]/);
  return Date.parse(`${day}T${hour}:${minute}Z`) + 1000 * Number(second);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function showLegend(id, entries) {
  byId(id).replaceChildren(
    ...entries.map(([shape, colour, text]) => {
      const swatch = element("i", { className: shape });
      swatch.style.background = colour;
      return element("span", {}, swatch, text);
    }),
  );
}

function axis(more) {
  return { gridcolor: COLOURS.grid, zeroline: false, automargin: true, ticklabelstandoff: 4, fixedrange: true, ...more };
}

function timeAxis(more) {
  const kind = state.data.dated ? { type: "date", hoverformat: "%a %-d %b %Y %H:%M" } : { type: "linear", hoverformat: ",", exponentformat: "none" };
  return axis({ ...kind, title: { text: state.data.timed ? "" : "forecast number" }, ...more });
}

function draw(chart, traces, more) {
  const layout = {
    width: chart.clientWidth,
    height: chart.clientHeight,
    margin: { l: 44, r: 8, t: 12, b: 28 },
    paper_bgcolor: COLOURS.card,
    plot_bgcolor: COLOURS.card,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: COLOURS.quiet },
    hoverlabel: { bgcolor: COLOURS.card, bordercolor: COLOURS.edge, font: { color: COLOURS.ink }, align: "left" },
    showlegend: false,
    dragmode: false,
    ...more,
  };
  return Plotly.react(chart, traces, layout, CONFIG);
}

function band(x, lower, upper, fillcolor, shape = "linear") {
  const edge = { x, mode: "lines", line: { width: 0, shape }, hoverinfo: "skip" };
  return [{ ...edge, y: lower }, { ...edge, y: upper, fill: "tonexty", fillcolor }];
}
