// What is shown of one dataset. It is kept in the address, so that the address restores the view.
import { MAPS } from "./colours.js";

export const PROJECTIONS = ["max", "mean", "sum"];
const clamp = (value, least, most, otherwise) => (Number.isFinite(value) ? Math.max(least, Math.min(most, value)) : otherwise);
const oneOf = (value, choices) => (choices.includes(value) ? value : choices[0]);

export class Slice {
  constructor(details, saved = new URLSearchParams()) {
    this.details = details;
    const numbers = (name) => (saved.get(name) ?? "").split(",").map((part) => part.split(":").map(parseFloat));
    const [indices, slabs, zooms] = ["index", "slab", "zoom"].map(numbers);
    this.axes = details.axes.map((axis, n) => {
      const start = Math.floor(clamp(slabs[n]?.[0], 0, axis.size - 1, 0)), from = clamp(zooms[n]?.[0], 0, axis.size - 1, 0);
      return {
        ...axis, start, from, number: n,
        index: Math.floor(clamp(indices[n]?.[0], 0, axis.size - 1, 0)),
        stop: Math.floor(clamp(slabs[n]?.[1], start + 1, axis.size, axis.size)),
        to: clamp(zooms[n]?.[1], from + 1, axis.size, axis.size),
        projected: details.numeric && slabs[n]?.length === 2,
      };
    });
    const long = this.axes.filter((axis) => axis.size > 1);
    this.x = this.axes[saved.get("x") ?? -1] ?? long.at(-1) ?? this.axes.at(-1);
    this.y = [this.axes[saved.get("y") ?? -1], long.at(-2), ...this.axes].find((axis) => axis && axis !== this.x);
    this.view = this.views.includes(saved.get("view")) ? saved.get("view") : this.views.find((view) => view !== "image" || long[1]);
    this.projection = oneOf(saved.get("projection"), PROJECTIONS);
    this.map = oneOf(saved.get("map"), Object.keys(MAPS));
    this.scale = oneOf(saved.get("scale"), ["linear", "log"]);
    this.limits = [0, 1].map((end) => clamp(numbers("range")[0][end], -Infinity, Infinity, null));
    this.corner = [0, 0]; // of the table's page
  }

  get views() {
    const drawable = this.details.numeric ? this.axes.length : 0;
    return ["image", "line", "table"].slice(Math.max(0, 2 - drawable));
  }

  // The axes that run down and across. A table of one axis runs down.
  get shown() {
    return this.view === "line" ? [undefined, this.x] : this.y ? [this.y, this.x] : [this.x, undefined];
  }

  get others() {
    return this.axes.filter((axis) => !this.shown.includes(axis));
  }

  // The fixed axis that the arrow keys move.
  get stepped() {
    const fixed = this.others.filter((axis) => !axis.projected && axis.size > 1);
    return fixed.includes(this.active) ? this.active : fixed[0];
  }

  roleOf(axis) {
    if (axis === this.x) return "x";
    return this.shown.includes(axis) ? "y" : axis.projected ? "project" : "fix";
  }

  assign(axis, role) {
    if (role === "fix" || role === "project") return void (axis.projected = role === "project");
    const other = role === "x" ? "y" : "x";
    if (this[other] === axis) this[other] = this[role];
    this[role] = axis;
    if (role === "y" && this.view === "line") this.view = "image";
    this.corner = [0, 0];
  }

  // For the server. `parts` overrides the index of some axes; a shown axis is otherwise what the zoom covers.
  query(parts = new Map(), [y, x] = this.shown) {
    const part = (axis) => {
      if (parts.has(axis)) return parts.get(axis);
      if (axis === x || axis === y) return `${Math.floor(axis.from)}:${Math.ceil(axis.to)}`;
      return axis.projected ? `${axis.start}:${axis.stop}` : String(axis.index);
    };
    return { path: this.details.path, index: this.axes.map(part).join(","), y: y?.number, x: x?.number, projection: this.projection };
  }

  python(source) {
    const parts = this.query().index.split(",").map((part, n) => (part === `0:${this.axes[n]?.size}` ? ":" : part));
    const key = `[${parts.join(", ") || "()"}]`, [y, x] = this.shown;
    const kept = this.axes.filter((axis) => axis.projected || this.shown.includes(axis));
    const reduced = kept.flatMap((axis, n) => (this.shown.includes(axis) ? [] : [n]));
    const read = reduced.length ? `.lazy${key}.${this.projection}(axis=(${reduced.join(", ")},), skipna=True)` : key;
    return `sw.dataset(${JSON.stringify(source)}, ${JSON.stringify(this.details.path)})${read}${x?.number < y?.number ? ".T" : ""}`;
  }

  address() {
    const each = (text) => this.axes.map(text).join(",");
    const { view, projection, map, scale } = this, round = (value) => Number(value.toFixed(2));
    const fields = {
      path: this.details.path, view, x: this.x?.number, y: this.y?.number, index: each((axis) => axis.index),
      slab: each((axis) => (axis.projected ? `${axis.start}:${axis.stop}` : "")),
      zoom: each((axis) => (axis.to - axis.from < axis.size ? `${round(axis.from)}:${round(axis.to)}` : "")),
      projection, map, scale, range: this.limits.join(":"),
    };
    const given = Object.entries(fields).filter(([, value]) => /[^,:]/.test(value ?? ""));
    return String(new URLSearchParams(given)).replace(/%2C|%3A|%2F/g, decodeURIComponent);
  }
}
