// Connects the tree, the controls and the plot.
import { MAPS } from "./colours.js";
import { buildControls } from "./controls.js";
import { byId, download, fillList, make } from "./dom.js";
import { Plot } from "./plot.js";
import { Pointer } from "./pointer.js";
import { ask, askJson, keepOnly, latestOnly, pixels } from "./server.js";
import { Slice } from "./slice.js";
import { showTable } from "./table.js";
import { Tree } from "./tree.js";

const SETTLE_MS = 90, PROGRESS_MS = 250;
const all = (selector) => [...document.querySelectorAll(selector)];
const nextWork = latestOnly(), plot = new Plot(byId("plot")), tree = new Tree((path) => open(new URLSearchParams({ path })));
const pointer = new Pointer(plot, { current: () => slice, moved });
const starting = askJson("start");
let slice, updateControls, settling, addressing, lastStep = {};

function show(part, message = "", isError = false) {
  for (const id of ["plot", "table", "message"]) byId(id).hidden = id !== part;
  Object.assign(byId("message"), { textContent: message, className: isError ? "bad" : "" });
  document.body.ariaBusy = false;
}

function remember(address) {
  clearTimeout(addressing); // browsers limit how often the address may change
  addressing = setTimeout(() => history.replaceState(null, "", `#${address}`), 60);
}

async function open(saved) {
  const signal = nextWork(), path = saved.get("path");
  slice = undefined;
  document.body.ariaBusy = true;
  keepOnly();
  pointer.closeProfile();
  tree.reveal(path);
  remember(new URLSearchParams({ path }));
  byId("path").textContent = path;
  for (const id of ["tools", "actions", "axes-panel"]) byId(id).hidden = true;
  for (const id of ["storage", "attributes", "note"]) byId(id).replaceChildren();
  try {
    const details = await askJson("details", { path }, signal);
    fillList(byId("attributes"), details.attributes);
    if (details.kind !== "dataset") return show("message", "Pick a dataset in the tree.");
    const { shape, dtype, chunks, filters } = details;
    fillList(byId("storage"), [["Shape", shape.join(" × ") || "scalar"], ["Type", dtype],
      ["Chunks", chunks?.join(" × ") ?? "none"], ["Filters", filters.join(", ") || "none"]]);
    if (details.empty) return show("message", "This dataset has no elements.");
    slice = new Slice(details, saved);
    updateControls = buildControls(slice, refresh);
    byId("tools").hidden = byId("actions").hidden = false;
    byId("axes-panel").hidden = !shape.length;
    [byId("map").value, byId("scale").value, byId("low").value, byId("high").value] = [slice.map, slice.scale, ...slice.limits];
    await refresh();
  } catch (error) {
    if (!signal.aborted) show("message", error.message, true);
  }
}

function scene(data, origin) {
  const [y, x] = slice.shown;
  return { x, y, data, origin, map: slice.map, log: slice.scale === "log", limits: y && slice.limits };
}

// Zooming redraws what is at hand at once, and fetches the detail when the hand rests.
function moved() {
  if (!slice || byId("plot").hidden || plot.scene?.x !== slice.x) return;
  document.body.ariaBusy = true;
  plot.draw(plot.scene);
  clearTimeout(settling);
  settling = setTimeout(refresh, SETTLE_MS);
}

async function withProgress(job, promise, signal) {
  const bar = byId("progress");
  let isOver = false;
  const timer = setInterval(async () => {
    const { done } = await askJson("progress", { job }).catch(() => ({}));
    if (isOver || signal?.aborted) return;
    bar.hidden = false;
    if (done) bar.value = done;
    else bar.removeAttribute("value");
  }, PROGRESS_MS);
  try {
    return await promise;
  } finally {
    isOver = bar.hidden = true;
    clearInterval(timer);
  }
}

async function showPlot(signal) {
  const [y, x] = slice.shown, origin = [y, x].map((axis) => Math.floor(axis?.from ?? 0));
  byId("plot").hidden = false;
  // No more pixels than the frame has, or drawing would drop some.
  const frame = plot.frame({ x, y }), fit = (length) => Math.min(Math.floor(length * devicePixelRatio), 2800);
  const size = { width: fit(frame.width), height: y ? fit(frame.height) : 1 }, query = { ...slice.query(), ...size };
  keepOnly(query);
  const request = pixels(query), data = await withProgress(request.job, request.result, signal);
  if (signal.aborted) return;
  show("plot");
  plot.draw(scene(data, origin));
  const binned = data.bins.some((count) => count > 1) && `Each pixel shows the ${y ? "greatest" : "range"} of ${data.bins.join(" × ")}`;
  byId("note").textContent = [slice.details.complex && "Magnitude", binned].filter(Boolean).join(" · ");
  pointer.showValue();
  pointer.showProfile();

  const axis = slice.stepped, ahead = axis && axis.index + (lastStep.axis === axis && lastStep.index > axis.index ? -1 : 1);
  if (ahead >= 0 && ahead < axis.size) pixels({ ...slice.query(new Map([[axis, ahead]])), ...size });
  lastStep = { axis, index: axis?.index };
}

async function refresh() {
  if (!slice) return;
  const signal = nextWork();
  document.body.ariaBusy = true;
  updateControls();
  remember(slice.address());
  for (const button of all("[data-view]"))
    Object.assign(button, { ariaPressed: button.dataset.view === slice.view, disabled: !slice.views.includes(button.dataset.view) });
  for (const tool of all(".for-image")) tool.hidden = slice.view !== "image";
  for (const tool of all(".for-plot, [data-export='.png']")) tool.hidden = slice.view === "table";
  try {
    if (slice.view !== "table") return await showPlot(signal);
    keepOnly();
    pointer.closeProfile();
    byId("note").textContent = "";
    await withProgress(undefined, showTable(slice, signal, refresh), signal);
    show("table");
  } catch (error) {
    if (!signal.aborted) show("message", error.message, true);
  }
}

async function save(suffix) {
  const name = (slice.details.path.split("/").at(-1) || "slice") + suffix, job = crypto.randomUUID();
  if (suffix === ".png") return plot.canvas.toBlob((blob) => download(blob, name));
  try {
    download(await (await withProgress(job, ask("export", { ...slice.query(), suffix, job }))).blob(), name);
  } catch (error) {
    byId("note").textContent = error.message;
  }
}

function resetZoom() {
  for (const axis of slice.axes) Object.assign(axis, { from: 0, to: axis.size });
  refresh();
}

byId("map").append(...Object.keys(MAPS).map((name) => make("option", {}, name)));
for (const id of ["map", "scale"]) byId(id).onchange = () => ((slice[id] = byId(id).value), refresh());
["low", "high"].forEach((id, end) => (byId(id).onchange = ({ target }) => {
  slice.limits[end] = target.value.trim() && Number.isFinite(Number(target.value)) ? Number(target.value) : null;
  target.value = slice.limits[end];
  refresh();
}));
for (const button of all("[data-view]")) button.onclick = () => ((slice.view = button.dataset.view), refresh());
for (const button of all("[data-export]")) button.onclick = () => save(button.dataset.export);
byId("reset").onclick = byId("plot").ondblclick = resetZoom;
byId("python").onclick = async () => {
  const line = (byId("note").textContent = slice.python((await starting).source));
  navigator.clipboard.writeText(line).catch(() => {}); // where that is refused, the line can be copied from the page
};
addEventListener("keydown", (event) => {
  const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key], axis = slice?.stepped;
  if (!direction || !axis || event.altKey || event.target.matches("input, select")) return;
  event.preventDefault();
  axis.index = Math.max(0, Math.min(axis.size - 1, axis.index + direction * (event.shiftKey ? 10 : 1)));
  refresh();
});
new ResizeObserver(moved).observe(byId("stage"));

async function openAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  if (!saved.has("path")) saved.set("path", (await starting).path);
  await open(saved);
}
addEventListener("hashchange", openAddress);
starting.then(({ source }) => (document.title = byId("file").textContent = source.split("/").at(-1)));
openAddress().catch((error) => show("message", error.message, true));
