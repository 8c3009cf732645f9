// The axes: in the side panel their roles, and below the plot a slider for each fixed one and a range for each projected one.
import { coordinateAt } from "./coordinates.js";
import { byId, checked, field, make, parseIndex } from "./dom.js";
import { PROJECTIONS } from "./slice.js";

const ROLES = { x: "X", y: "Y", z: "Z", rgb: "RGB", fix: "Fix", project: "Project" };
/** @typedef {import("./player.js").Player} Player */

/** @param {Session} session @param {Slice} slice @param {Axis} axis */
function roleCard(session, slice, axis) {
  const buttons = Object.entries(ROLES).map(([value, text]) => make("button", { value, onclick: () => (slice.assign(axis, value), session.changed()) }, text));
  const size = make("small"), heading = make("div", {}, make("b", {}, axis.label), size);
  const update = () => {
    const role = slice.roleOf(axis), isFree = !"xyz".includes(role);
    /** @type {Record<string, boolean>} */
    const offered = { z: slice.view === "sections", rgb: slice.view === "image" && slice.canBeColours(axis) };
    /** @type {Record<string, boolean>} */
    const allowed = { y: Boolean(slice.y), fix: isFree, project: isFree && slice.details.numeric };
    for (const button of buttons)
      Object.assign(button, { ariaPressed: button.value === role, hidden: offered[button.value] === false, disabled: allowed[button.value] === false });
    size.textContent = axis.size.toLocaleString("en");
  };
  return { update, element: make("div", { className: "axis", id: `axis-${axis.number}` }, heading, make("div", { role: "group" }, ...buttons)) };
}

/** @param {Session} session @param {Slice} slice @param {Axis} axis @param {Player} player */
function sliderRow(session, slice, axis, player) {
  const cause = `axis-${axis.number}`;
  const numberField = (/** @type {string} */ name, /** @type {() => void} */ apply) =>
    field(make("input", { className: name, inputMode: "numeric", title: name, ariaLabel: `${name} of ${axis.label}` }), apply);
  const step = (/** @type {number} */ to, /** @type {string | undefined} */ kind) => {
    [axis.index, slice.active] = [to, axis];
    session.changed(kind);
  };
  const index = numberField("index", () => checked(cause, [index.input], () => step(parseIndex(index.input.value, axis.size), undefined)));
  const project = () => checked(cause, [start.input, stop.input], () => {
    const from = parseIndex(start.input.value.trim() || "0", axis.size), to = parseIndex(stop.input.value.trim() || `${axis.size}`, axis.size, axis.size);
    if (from >= to) throw new Error(`The range ${from}:${to} of ${axis.label} is empty. Its stop must be above its start.`);
    [axis.start, axis.stop] = [from, to];
    session.changed();
  });
  const start = numberField("start", project), stop = numberField("stop", project), place = make("output");
  const slider = make("input", { type: "range", className: "slider", ariaLabel: axis.label });
  slider.onfocus = () => slice.stepped !== axis && step(axis.index, "step"); // the keys move the slider that has the focus
  slider.oninput = () => checked(cause, [index.input], () => step(Number(slider.value), "step"));
  const play = make("button", { className: "play", onclick: () => player.toggle(axis) });
  const projection = make("select", { ariaLabel: "Projection" }, ...PROJECTIONS.map((name) => make("option", {}, name)));
  projection.onchange = () => ((slice.projection = projection.value), session.changed());
  const fixed = make("div", {}, play, slider, index.input, place), projected = make("div", {}, projection, "over", start.input, ":", stop.input);
  const element = make("div", { className: "step", id: `step-${axis.number}` }, make("b", { title: axis.label }, axis.label), fixed, projected);

  const update = async () => {
    const at = axis.index, isPlaying = player.axis === axis;
    [fixed.hidden, projected.hidden] = [!slice.fixed.includes(axis), slice.roleOf(axis) !== "project"];
    element.hidden = fixed.hidden && projected.hidden;
    if ((fixed.hidden && index.input.ariaInvalid) || (projected.hidden && start.input.ariaInvalid)) checked(cause, [index.input, start.input, stop.input], () => {});
    element.classList.toggle("active", axis === slice.stepped);
    Object.assign(slider, { max: axis.size - 1, value: at });
    Object.assign(play, { ariaPressed: isPlaying, ariaLabel: `${isPlaying ? "Pause" : "Play"} ${axis.label}`, title: "Play or pause (Space)" });
    index.show(at), start.show(axis.start), stop.show(axis.stop);
    projection.value = slice.projection;
    const text = fixed.hidden ? "" : await coordinateAt(slice, axis, at);
    if (at === axis.index) place.textContent = place.title = text ? `${text} ${axis.units}`.trim() : `of ${axis.size.toLocaleString("en")}`;
  };
  return { update, element };
}

/** Returns a function that brings the controls up to date without rebuilding them, which would end a drag.
 * @param {Session} session @param {Slice} slice @param {Player} player */
export function buildControls(session, slice, player) {
  const cards = slice.axes.map((axis) => roleCard(session, slice, axis)), rows = slice.axes.map((axis) => sliderRow(session, slice, axis, player));
  byId("axes").replaceChildren(...cards.map(({ element }) => element));
  byId("steps").replaceChildren(...rows.map(({ element }) => element));
  return () => [...cards, ...rows].forEach(({ update }) => update());
}
