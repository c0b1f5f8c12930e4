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
  state.day = 0;
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = Number(part.dataset.view) !== view || Number(part.dataset.level ?? state.level) !== state.level;
  }
  readColours();
  byId("fan-section").hidden = !state.view.lanes.length;
  if (state.view.lanes.length) {
    listLanes();
    chooseLane(state.view.lanes.find((lane) => lane.name === state.lane?.name)?.id);
    await moveFan(state.range ?? latestRange());
  }
  await new Promise((resolve) => setTimeout(resolve)); // Show the fan before drawing the rest.
  await drawRest();
  document.body.dataset.drawn = "yes";
}

const drawRest = () => Promise.all([drawRolling(), drawBreakdowns(), drawQuantiles(), drawDay()]).then(markScrollers);

// Nothing is awaited before the last chart is begun, since printing waits for no promise.
function redraw() {
  state.width = document.querySelector("main").clientWidth;
  readColours();
  if (state.view.lanes.length) drawFan();
  drawRest();
}

function setPrinting(isOn) {
  if (isOn === isPrinting()) return;
  document.documentElement.classList.toggle("printing", isOn);
  redraw();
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
  byId("day-choice")?.addEventListener("change", ({ target }) => chooseDay(target.selectedIndex));
  for (const button of document.querySelectorAll("[data-day]")) {
    button.onclick = async () => {
      await chooseDay(Number(button.dataset.day));
      byId("paths").scrollIntoView();
      byId("day").focus({ preventScroll: true });
    };
  }
}

function followSurroundings() {
  let timer;
  addEventListener("resize", () => {
    clearTimeout(timer);
    timer = setTimeout(() => state.width === document.querySelector("main").clientWidth || redraw(), 150);
  });
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
  matchMedia("print").onchange = ({ matches }) => setPrinting(matches);
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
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
  state.width = document.querySelector("main").clientWidth;
  await drawAll();
  connectControls();
  followSurroundings();
});
