// One card for each axis: shown as X or Y, fixed at an index, or projected over a range.
import { byId, make } from "./dom.js";
import { short } from "./plot.js";
import { PROJECTIONS } from "./slice.js";

const ROLES = { x: "X", y: "Y", fix: "Fix", project: "Project" };

function numberInput(type, label, least, most, onValue) {
  const input = make("input", { type, min: least, max: most, ariaLabel: label, title: label, className: label });
  input.oninput = () => input.value !== "" && onValue(Math.max(least, Math.min(most, Math.round(input.value))));
  return input;
}

// Returns a function that brings the cards up to date without rebuilding them, which would end a drag.
export function buildControls(slice, changed) {
  const cards = slice.axes.map((axis) => {
    const set = (name) => (value) => {
      axis[name] = value;
      if (axis.start >= axis.stop) Object.assign(axis, name === "start" ? { stop: value + 1 } : { start: value - 1 });
      slice.active = axis;
      changed();
    };
    const roles = Object.entries(ROLES).map(([role, text]) =>
      make("button", { value: role, onclick: () => (slice.assign(axis, role), changed()) }, text));
    const inputs = [
      ["index", numberInput("range", "slider", 0, axis.size - 1, set("index"))],
      ["index", numberInput("number", "index", 0, axis.size - 1, set("index"))],
      ["start", numberInput("number", "start", 0, axis.size - 1, set("start"))],
      ["stop", numberInput("number", "stop", 1, axis.size, set("stop"))],
    ];
    const projection = make("select", { ariaLabel: "Projection" }, ...PROJECTIONS.map((name) => make("option", {}, name)));
    projection.onchange = () => ((slice.projection = projection.value), changed());
    const [slider, index, start, stop] = inputs.map(([, input]) => input), note = make("small");
    const fixed = make("div", {}, slider, index), projected = make("div", {}, start, stop, projection);
    const card = make("div", { className: "axis", id: `axis-${axis.number}` },
      make("div", {}, make("b", {}, axis.label), note), make("div", { role: "group" }, ...roles), fixed, projected);

    const update = () => {
      const role = slice.roleOf(axis), isShown = role === "x" || role === "y";
      const allowed = { x: true, y: Boolean(slice.y), fix: !isShown, project: !isShown && slice.details.numeric };
      for (const button of roles) Object.assign(button, { ariaPressed: button.value === role, disabled: !allowed[button.value] });
      for (const [name, input] of inputs) if (Number(input.value || NaN) !== axis[name]) input.value = axis[name];
      projection.value = slice.projection;
      fixed.hidden = role !== "fix" || axis.size === 1;
      projected.hidden = role !== "project";
      const place = role === "fix" && axis.values ? `${short(axis.values[axis.index])} ${axis.units} · ` : "";
      note.textContent = `${place}size ${axis.size.toLocaleString()}`;
      card.classList.toggle("active", axis === slice.stepped);
    };
    return { card, update };
  });
  byId("axes").replaceChildren(...cards.map(({ card }) => card));
  return () => cards.forEach(({ update }) => update());
}
