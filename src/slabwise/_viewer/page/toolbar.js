// The buttons above the plot, and the keys.
import { MAPS } from "./colours.js";
import { all, byId, clamp, inputById, make, notice } from "./dom.js";
import { currentLine, otherLines } from "./lines.js";
import { showPanel } from "./panels.js";
import { KEPT_LINES } from "./slice.js";

const SWITCHES = /** @type {const} */ ({ stored: "stored", flip: "flip", logx: "logX", follow: "follow" });

/** @param {Session} session @param {import("./range.js").Range} range @param {import("./player.js").Player} player */
export function connectToolbar(session, range, player) {
  const change = (/** @type {(slice: Slice) => unknown} */ apply) => () => session.slice && (apply(session.slice), session.changed());
  const toggle = (/** @type {string} */ id) => (byId(id).ariaPressed = String(byId(id).ariaPressed !== "true"));
  byId("map").append(...Object.keys(MAPS).map((name) => make("option", {}, name)));
  byId("map").onchange = change((slice) => (slice.map = inputById("map").value));
  byId("scale").onchange = change((slice) => ((slice.scale = inputById("scale").value), range.check()));
  for (const button of all("[data-view]")) button.onclick = change((slice) => (slice.view = button.dataset.view ?? ""));
  for (const [id, name] of Object.entries(SWITCHES)) byId(id).onclick = change((slice) => {
    slice[name] = !slice[name];
    if (name === "stored") (slice.limits = [null, null]), range.reset(); // they were in the other units
  });
  byId("reset").onclick = change((slice) => slice.axes.forEach((axis) => ([axis.from, axis.to] = [0, axis.size])));
  byId("region").onclick = () => toggle("region");
  byId("show-histogram").onclick = change(() => toggle("show-histogram"));
  byId("keep").onclick = change((slice) => {
    const others = otherLines(slice), isFull = others.length >= KEPT_LINES;
    if (!isFull) slice.kept = [...others, currentLine(slice)];
    notice("keep", isFull ? `At most ${KEPT_LINES} lines can be kept.` : "");
  });
  byId("clear").onclick = change((slice) => ((slice.kept = []), notice("keep")));

  // A focused menu takes the arrow keys, so it gives up the focus after a choice with the pointer.
  let isByPointer = false;
  addEventListener("pointerdown", () => (isByPointer = true), true);
  addEventListener("keydown", () => (isByPointer = false), true);
  addEventListener("change", ({ target }) => isByPointer && target instanceof HTMLSelectElement && target.blur());
  byId("to-info").onclick = () => (showPanel("info", true), byId("info").focus());
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target), axis = session.slice?.stepped;
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || target.closest("input:not(.slider), select, dialog")) return;
    const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (event.key === "/") showPanel("names", true), byId("search").focus(), inputById("search").select();
    else if (event.key === "i") byId("to-info").click();
    else if (event.key === " " && axis && !target.matches("button, summary")) player.toggle(axis);
    else if (direction && axis && !byId("export-menu").matches(":popover-open") && !(target.id === "info" && /Up|Down/.test(event.key))) {
      axis.index = clamp(axis.index + direction * (event.shiftKey ? 10 : 1), 0, axis.size - 1);
      session.changed("step");
    } else return;
    event.preventDefault();
  });
}

/** Shows the tools that apply to the slice, in its state. @param {Slice} slice */
export function updateToolbar(slice) {
  for (const button of all("[data-view]"))
    Object.assign(button, { ariaPressed: button.dataset.view === slice.view, hidden: !slice.views.includes(button.dataset.view ?? "") });
  for (const tool of all("[data-for]")) tool.hidden = !tool.dataset.for?.includes(slice.view);
  for (const [id, name] of Object.entries(SWITCHES)) byId(id).ariaPressed = String(slice[name]);
  [inputById("map").value, inputById("scale").value] = [slice.map, slice.scale];
  byId("map").hidden ||= Boolean(slice.channels);
  byId("stored").hidden = !slice.details.stored;
  byId("clear").hidden ||= !slice.kept.length;
  byId("rate").hidden = !slice.fixed.length;
  byId("histogram-panel").hidden ||= byId("show-histogram").ariaPressed !== "true";
  byId("reset").classList.toggle("idle", !slice.isZoomed);
}
