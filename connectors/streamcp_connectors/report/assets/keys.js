// Reading a chart's values without a mouse.

const KEY_STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

// Each point has its `lines` of text, and a `choose` if a click on it leads somewhere.
function makeReadable(chart, title, curveNumber, points, subplot = "xy") {
  if (!chart.readout) chart.after((chart.readout = element("p", { className: "readout" })));
  chart.readout.setAttribute("aria-live", "polite");
  chart.readout.textContent = "";
  chart.tabIndex = 0;
  chart.setAttribute("role", "application");
  chart.setAttribute("aria-label", `${title}. The arrow keys read its values.`);
  let place = -1;
  chart.onkeydown = (event) => {
    if (event.key === "Enter") return points[place]?.choose?.();
    if (!(event.key in KEY_STEPS) || !points.length || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    place = Math.min(Math.max(place + KEY_STEPS[event.key], 0), points.length - 1);
    chart.readout.textContent = points[place].lines.join("; ");
    Plotly.Fx.hover(chart, [{ curveNumber, pointNumber: points[place].index ?? place }], subplot);
  };
  chart.onblur = () => {
    chart.readout.textContent = "";
    Plotly.Fx.unhover(chart);
  };
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", ({ points: [{ pointIndex }] }) => {
    // A finger cannot hover, so its first tap only shows the values. One tap may click twice.
    const isRepeat = chart.tapped?.pointIndex === pointIndex && chart.tapped.press !== pointer.presses;
    if (!pointer.isTouch || isRepeat) points[pointIndex]?.choose?.();
    chart.tapped = { pointIndex, press: pointer.presses };
  });
}

const pointer = { isTouch: false, presses: 0 };
addEventListener("pointerdown", (event) => Object.assign(pointer, { isTouch: event.pointerType !== "mouse", presses: pointer.presses + 1 }), true);
