// Unpacks the data and connects the controls.

async function unpack() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

async function drawAll() {
  document.body.dataset.drawn = "no";
  const view = byId("view").selectedIndex;
  state.view = state.data.views[view];
  state.level = byId("level").selectedIndex;
  for (const table of byId("stretches").querySelectorAll("[data-view]")) {
    table.hidden = Number(table.dataset.view) !== view || Number(table.dataset.level) !== state.level;
  }
  byId("fan-section").hidden = !state.view.lanes.length;
  if (state.view.lanes.length) {
    listLanes();
    chooseLane(state.view.lanes.find((lane) => lane.name === state.lane?.name)?.id);
    await moveFan(state.range ?? latestRange());
  }
  await new Promise((resolve) => setTimeout(resolve)); // Show the fan before drawing the rest.
  await Promise.all([drawRolling(), drawBreakdowns(), drawQuantiles(), drawDay()]);
  markScrollers();
  document.body.dataset.drawn = "yes";
}

function markScrollers() {
  for (const box of document.querySelectorAll(".scroll")) {
    const overflows = box.scrollWidth > box.clientWidth + 1;
    if (!box.cue) box.after((box.cue = element("p", { className: "quiet cue" }, "Scroll the table sideways for more columns.")));
    box.cue.hidden = !overflows;
    box.tabIndex = overflows ? 0 : -1;
  }
}

async function reveal(range) {
  byId("fan-section").scrollIntoView();
  byId("fan").focus({ preventScroll: true });
  await moveFan(range);
}

function showSeries(name) {
  const lane = state.view.lanes.find((one) => one.name === name || one.name.startsWith(`${name} · `));
  if (!lane) return;
  chooseLane(lane.id);
  reveal(state.range);
}

function connectControls() {
  const span = () => state.range[1] - state.range[0];
  const shifted = (start, end) => [state.range[0] + start * span(), state.range[1] + end * span()];
  const ranges = {
    earlier: () => shifted(-0.8, -0.8),
    later: () => shifted(0.8, 0.8),
    "zoom-in": () => shifted(0.25, -0.25),
    "zoom-out": () => shifted(-0.5, 0.5),
    latest: latestRange,
    all: wholeRange,
  };
  for (const [id, range] of Object.entries(ranges)) byId(id).onclick = () => moveFan(range());
  byId("view").onchange = byId("level").onchange = drawAll;
  byId("relative").onchange = drawFan;
  byId("lane").onchange = () => {
    chooseLane(Number(byId("lane").value));
    moveFan(state.range);
  };
  for (const button of document.querySelectorAll("[data-lane]")) {
    button.onclick = () => {
      const [lane, start, end] = ["lane", "start", "end"].map((name) => Number(button.dataset[name]));
      chooseLane(lane);
      reveal([start - 36 * usualGap(), end + 36 * usualGap()]);
    };
  }
  byId("fan").on?.("plotly_relayout", (change) => {
    if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) moveFan(byId("fan").layout.xaxis.range.map(fromAxis));
  });
  byId("fan").on?.("plotly_doubleclick", () => pointer.isTouch || moveFan(wholeRange())); // One tap also sets it off.
  addEventListener("resize", markScrollers);
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = async () => {
    const source = byId(button.dataset.copy);
    getSelection().selectAllChildren(source);
    const copied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

unpack().then(async (data) => {
  state.data = data;
  byId("status").hidden = true;
  byId("charts").hidden = false;
  await drawAll();
  connectControls();
});
