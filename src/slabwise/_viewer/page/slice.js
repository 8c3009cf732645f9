// What is shown of one array. It is kept in the address, so that the address restores the view.
import { MAPS } from "./colours.js";
import { clamp } from "./dom.js";

export const PROJECTIONS = ["max", "mean", "sum"], KEPT_LINES = 9;
/** @type {<T>(value: number, least: number, most: number, otherwise: T) => number | T} */
const within = (value, least, most, otherwise) => (Number.isFinite(value) ? clamp(value, least, most) : otherwise);
const isZoomed = (/** @type {Axis} */ { from, to, size }) => from !== 0 || to !== size;
const oneOf = (/** @type {string | null} */ value, /** @type {string[]} */ choices) => choices.find((each) => each === value) ?? choices[0];

export class Slice {
  /** The fixed axis that was touched last. @type {Axis | undefined} */
  active;

  /** @param {Details} details @param {URLSearchParams} saved */
  constructor(details, saved) {
    this.details = details;
    this.path = details.path;
    const numbers = (/** @type {string} */ name) => (saved.get(name) ?? "").split(",").map((part) => part.split(":").map(parseFloat));
    const [indices, slabs, zooms, picks] = ["index", "slab", "zoom", "pick"].map(numbers);
    /** @type {(pair: number[] | undefined, size: number) => Pair} */
    const range = (pair = [], size) => {
      const start = within(pair[0], 0, size - 1, 0);
      return [start, within(pair[1], start + 1, size, size)];
    };
    /** @type {Axis[]} */
    this.axes = details.axes.map((axis, n) => {
      const [start, stop] = range(slabs[n]?.map(Math.floor), axis.size), zoom = /** @type {Pair} */ (zooms[n] ?? []);
      const [from, to] = saved.has("keep") && Number.isFinite(zoom[1] - zoom[0]) && zoom[0] < zoom[1] ? zoom : range(zoom, axis.size); // kept lines may reach farther
      const index = Math.floor(within(indices[n]?.[0], 0, axis.size - 1, 0));
      return { ...axis, number: n, index, start, stop, from, to, projected: details.numeric && slabs[n]?.length === 2 };
    });
    /** @type {(name: string) => Axis | undefined} */
    const named = (name) => this.axes[parseInt(saved.get(name) ?? "")];
    const colours = saved.has("rgb") || saved.has("view") ? named("rgb") : this.axes[details.channels ?? -1];
    const long = this.axes.filter((axis) => axis.size > 1 && axis !== colours).reverse();
    const candidates = [...long, ...this.axes.toReversed()], [north, east] = ["north", "east"].map((side) => long.find((axis) => axis.compass === side));
    /** A scalar has none. */
    this.x = named("x") ?? (north && east) ?? candidates[0];
    this.y = [named("y"), east && north, ...candidates].find((axis) => axis && axis !== this.x);
    this.z = [named("z"), ...candidates].find((axis) => axis && axis !== this.x && axis !== this.y);
    this.colours = colours && this.canBeColours(colours) ? colours : undefined;
    const usual = this.views.find((view) => view !== "sections" && (view !== "image" || (long[1] && !details.spectrum)) && (view !== "line" || long[0]));
    this.view = this.views.find((view) => view === saved.get("view")) ?? usual ?? "table";
    this.projection = oneOf(saved.get("projection"), PROJECTIONS);
    this.map = oneOf(saved.get("map"), Object.keys(MAPS));
    this.scale = oneOf(saved.get("scale"), ["linear", "log"]);
    this.limits = [0, 1].map((end) => within(numbers("range")[0][end], -Infinity, Infinity, null));
    this.stored = saved.has("stored");
    this.flip = saved.has("flip");
    this.logX = saved.has("logx");
    this.follow = saved.has("follow");
    /** The table's first row and column. */
    this.corner = [0, 1].map((side) => Math.floor(within(numbers("corner")[side]?.[0], 0, Infinity, 0)));
    /** The pixel or rectangle whose profile is plotted. @type {Map<Axis, Pair>} */
    this.pick = new Map(this.axes.flatMap((axis, n) => (picks[n]?.length === 2 ? [[axis, range(picks[n].map(Math.floor), axis.size)]] : [])));
    this.along = named("along");
    this.reduction = oneOf(saved.get("reduce"), PROJECTIONS.toReversed());
    /** @type {KeptLine[]} */
    this.kept = saved.getAll("keep").slice(0, KEPT_LINES).map((text) => {
      const [projection, index = "", ...path] = text.split(";");
      return { projection, index, path: path.join(";") };
    });
  }

  get views() {
    const count = this.details.drawable ? this.axes.length : 0, isVolume = this.axes.filter((axis) => axis.size > 1).length > 2;
    return [count > 1 && "image", count > 0 && "line", count && isVolume && "sections", "table"].flatMap((view) => view || []);
  }

  get quantity() {
    const isNumber = this.projection !== "max" && this.others.some((axis) => axis.projected && axis.stop - axis.start > 1);
    const quantity = (this.stored && this.details.stored) || this.details.physical;
    return isNumber ? { units: quantity.units, names: [], unixMs: null } : quantity;
  }

  /** The axes that run down and across. A table of one axis runs down. @returns {(Axis | undefined)[]} */
  get shown() {
    return this.view === "line" ? [undefined, this.x] : this.y ? [this.y, this.x] : [this.x, undefined];
  }

  get channels() {
    return this.view === "image" ? this.colours : undefined;
  }

  /** The axes that cut the sections, if those are shown. */
  get volume() {
    return this.view === "sections" && this.y && this.z ? [this.y, this.x, this.z] : [];
  }

  /** The axes that are fixed or projected. */
  get others() {
    return this.axes.filter((axis) => ![...this.shown, this.channels, ...this.volume].includes(axis));
  }

  /** The axes that have a slider. */
  get fixed() {
    return [...this.others.filter((axis) => !axis.projected), ...this.volume.toReversed()].filter((axis) => axis.size > 1);
  }

  /** The axes along which a writer may add frames. */
  get scanned() {
    const axes = this.axes.filter((axis) => !axis.projected && axis !== this.channels && !this.shown.includes(axis));
    return axes.length ? axes : this.axes.slice(0, 1);
  }

  /** Only kept lines lie beyond the ends of an axis. */
  confine() {
    for (const axis of this.axes) {
      if (axis === this.x && this.view === "line" && this.kept.length) continue;
      const [from, to] = [Math.max(axis.from, 0), Math.min(axis.to, axis.size)];
      [axis.from, axis.to] = from < to ? [from, to] : [0, axis.size];
    }
  }

  /** The axis that the arrow keys move. @returns {Axis | undefined} */
  get stepped() {
    return this.fixed.find((axis) => axis === this.active) ?? this.fixed[0];
  }

  get isZoomed() {
    return this.view !== "table" && [...this.shown, ...this.volume].some((axis) => axis && isZoomed(axis));
  }

  /** @param {Axis} axis */
  canBeColours(axis) {
    return this.details.numeric && (axis.size === 3 || axis.size === 4) && axis !== this.x && axis !== this.y;
  }

  /** @param {Axis} axis */
  roleOf(axis) {
    if (axis === this.x || this.shown.includes(axis)) return axis === this.x ? "x" : "y";
    return axis === this.channels ? "rgb" : this.volume.includes(axis) ? "z" : axis.projected ? "project" : "fix";
  }

  /** @param {Axis} axis @param {string} role */
  assign(axis, role) {
    if (role === "rgb" || axis === this.colours) this.colours = role === "rgb" ? axis : undefined;
    if (role === "fix" || role === "project") axis.projected = role === "project";
    if (role !== "x" && role !== "y" && role !== "z") return;
    const before = /** @type {Axis} */ (this[role]);
    for (const other of /** @type {const} */ (["x", "y", "z"])) if (this[other] === axis) this[other] = before;
    this[role] = axis;
    if (role === "y" && this.view === "line") this.view = "image";
    if (role === "x" && axis !== before) this.kept = [];
    if (this.colours && !this.canBeColours(this.colours)) this.colours = undefined;
    [this.corner, this.pick] = [[0, 0], new Map()];
  }

  /** Adopts a new shape. A range that reached the end of an axis is extended to the new end. @param {Details} details */
  resize(details) {
    const { axes } = (this.details = details);
    for (const axis of this.axes) {
      const { size } = axes[axis.number], growth = size - axis.size, isAtEnd = axis.to === axis.size || growth < 0;
      if (isAtEnd) [axis.from, axis.to] = [axis.from && clamp(axis.from + growth, 0, size - 1), size];
      if (axis.stop === axis.size || growth < 0) [axis.start, axis.stop] = [Math.min(axis.start, size - 1), size];
      Object.assign(axis, axes[axis.number], { index: Math.min(axis.index, size - 1) });
      if ((this.pick.get(axis)?.[1] ?? 0) > size) this.pick = new Map();
    }
  }

  /** What is taken of each axis. Of a shown one, that is what the zoom covers. @param {Parts} parts @param {(Axis | undefined)[]} shown */
  key(parts = new Map(), shown = this.shown) {
    return this.axes.map((axis) => {
      /** @type {Pair} */
      const visible = this.view === "table" ? [0, axis.size] : [clamp(Math.floor(axis.from), 0, axis.size - 1), clamp(Math.ceil(axis.to), 1, axis.size)];
      const isProjected = axis.projected && this.others.includes(axis);
      return parts.get(axis) ?? (shown.includes(axis) ? visible : isProjected ? /** @type {Pair} */ ([axis.start, axis.stop]) : axis.index);
    });
  }

  /** The query that describes this slice to the server. @param {Parts} [parts] @param {(Axis | undefined)[]} shown @returns {Query} */
  query(parts, shown = this.shown) {
    const { path, projection, stored } = this;
    return { path, projection, stored, index: indexText(this.key(parts, shown)), y: shown[0]?.number, x: shown[1]?.number };
  }

  /** As in Python: "[2, :, 10:20]". @param {(number | Pair)[]} key */
  brackets(key = this.key(new Map(), [...this.shown, this.channels])) {
    const parts = key.map((part, n) => (Array.isArray(part) && part[1] - part[0] === this.axes[n].size ? ":" : indexText([part])));
    return parts.length ? `[${parts.join(", ")}]` : "";
  }

  address() {
    const each = (/** @type {(axis: Axis) => unknown} */ text) => this.axes.map(text).join(",");
    const { path, view, projection, map, scale, pick } = this, round = (/** @type {number} */ value) => Number(value.toFixed(2));
    const fields = {
      path, view, x: this.x?.number, y: this.y?.number, z: this.volume[2]?.number, rgb: this.colours?.number,
      index: each((axis) => axis.index), slab: each((axis) => (axis.projected ? `${axis.start}:${axis.stop}` : "")),
      zoom: each((axis) => (isZoomed(axis) ? `${round(axis.from)}:${round(axis.to)}` : "")),
      projection, map, scale, range: this.limits.join(":"), corner: this.corner.some(Boolean) ? this.corner.join(",") : "",
      pick: each((axis) => pick.get(axis)?.join(":")), along: pick.size ? this.along?.number : "", reduce: pick.size ? this.reduction : "",
      stored: this.stored || "", flip: this.flip || "", logx: this.logX || "", follow: this.follow || "",
    };
    const given = Object.entries(fields).map(([name, value]) => [name, String(value ?? "")]).filter(([, value]) => /[^,:]/.test(value));
    return new URLSearchParams([...given, ...this.kept.map((line) => ["keep", `${line.projection};${line.index};${line.path}`])]);
  }
}

export const indexText = (/** @type {(number | string | Pair)[]} */ key) => key.map((part) => [part].flat().join(":")).join(",");
