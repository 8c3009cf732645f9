// The picked pixel, or the sum, mean or max of the picked rectangle, plotted along another axis.
import { describeIndex } from "./coordinates.js";
import { baseName, busy, byId, inputById, make } from "./dom.js";
import { saveData } from "./exports.js";
import { parseFrames } from "./frames.js";
import { tickSamples } from "./lines.js";
import { Plot } from "./plot.js";
import { elementAt } from "./pointer.js";
import { wholeRange } from "./ranges.js";
import { ask, isSuperseded, latestOnly } from "./server.js";

const POINTS = 2 ** 15;

/** A fetched profile. After the file has changed, only its first `valid` points are up to date.
 * @typedef {{key: string, x: Axis, frame: Promise<Frame>, done?: Frame, isPending: boolean, valid?: number}} Fetched */

/** Completes a line whose first points were not read again with those of `head`. @param {Frame} head @param {number} start @param {Frame} line @returns {Frame} */
function completed(head, start, line) {
  const count = line.shape[1], values = new Float64Array(4 * count), flags = new Uint8Array(count);
  for (let i = 0; i < count; i++) {
    const from = i < start ? head : line;
    for (let row = 0; row < 4; row++) values[row * count + i] = from.values[i];
    flags[i] = from.flags?.[i] ?? 0;
  }
  const finite = values.subarray(0, count).filter(Number.isFinite).sort();
  return { ...line, values, flags, least: finite[0] ?? null, greatest: finite.at(-1) ?? null };
}

export class Profile {
  plot = new Plot(byId("profile-plot"));
  #nextSignal = latestOnly();
  #nextValue = latestOnly();
  /** The line that is shown or being fetched. @type {Fetched | undefined} */
  #line;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    const panel = byId("profile"), { canvas } = this.plot;
    const change = (/** @type {(slice: Slice) => unknown} */ apply) => () => session.slice && (apply(session.slice), session.changed());
    byId("profile-axis").onchange = change((slice) => (slice.along = slice.axes[Number(inputById("profile-axis").value)]));
    byId("reduction").onchange = change((slice) => (slice.reduction = inputById("reduction").value));
    byId("profile-close").onclick = change((slice) => (slice.pick = new Map()));
    byId("profile-dock").onclick = () => (panel.className = "docked");
    byId("profile-save").onclick = () => session.slice && saveData({ ...this.#query(session.slice), name: this.plot.scene?.title }, `${baseName(session.slice.path)}_profile`, ".csv");
    canvas.onpointermove = (event) => busy(this.#showValue(event));
    canvas.onpointerleave = () => this.#showValue(undefined);
    canvas.onclick = (event) => busy(this.#indexAt(event).then((index) => change(({ along }) => along && (along.index = index ?? along.index))(), () => {}));
    new ResizeObserver(() => this.plot.draw()).observe(canvas);
  }

  /** A new profile floats in the corner farthest from the pointer, since making room for it would move the picture.
   * @param {MouseEvent} event */
  placeAwayFrom({ offsetX, offsetY }) {
    const panel = byId("profile"), { clientWidth, clientHeight } = byId("stage");
    if (panel.hidden) panel.className = `floating ${offsetX < clientWidth / 2 ? "right" : "left"} ${offsetY < clientHeight / 2 ? "low" : "high"}`;
  }

  forget() {
    this.#line = undefined;
  }

  /** The file has changed, but not the frames before `settled` along one axis. @param {number} axis @param {number} settled */
  outdate(axis, settled) {
    const line = this.#line;
    if (line) line.valid = Math.min(line.valid ?? Infinity, axis === line.x.number ? settled : 0);
  }

  /** @param {MouseEvent} event @param {AbortSignal} [signal] */
  async #indexAt(event, signal) {
    const spot = this.plot.locate(event), { slice } = this.session;
    return spot && slice && (await elementAt(spot, (parts) => this.#query(slice, parts.get(spot.pane.x)), signal)).get(spot.pane.x);
  }

  /** @param {Slice} slice @param {number | Pair} part of the axis along which it runs */
  #parts({ pick, along }, part) {
    /** @type {Parts} */
    const parts = new Map([...pick].map(([axis, range]) => [axis, range[1] - range[0] > 1 ? range : range[0]]));
    return along ? parts.set(along, part) : parts;
  }

  #isRegion = (/** @type {Slice} */ { pick }) => [...pick.values()].some(([start, stop]) => stop - start > 1);

  /** @param {Slice} slice @param {number | Pair} part */
  #query(slice, part = [0, slice.along?.size ?? 1]) {
    const region = this.#isRegion(slice) && [...slice.pick.keys()].map((axis) => axis.number).join(",");
    return { ...slice.query(this.#parts(slice, part), [undefined, slice.along]), region, reduction: region && slice.reduction };
  }

  /** @param {MouseEvent | undefined} event */
  async #showValue(event) {
    const signal = this.#nextValue(), { slice } = this.session, readout = byId("readout");
    try {
      const index = event && await this.#indexAt(event, signal);
      if (index === undefined || !slice?.along) return readout.replaceChildren();
      const [{ rows }, place] = await Promise.all([ask("cells", this.#query(slice, index), signal), describeIndex(slice, slice.along, index)]);
      if (!signal.aborted) readout.replaceChildren(make("b", { id: "value" }, rows[0][0]), ` at ${place}`);
    } catch (error) {
      if (!isSuperseded(error)) readout.replaceChildren(/** @type {Error} */ (error).message);
    }
  }

  /** Stepping along its axis leaves the line as it is. If the file changes, what is on its way comes first, and then only the new part is read.
   * @param {Slice} slice @param {Axis} along */
  #fetch(slice, along) {
    const key = JSON.stringify(this.#query(slice, 0)), { size } = along, old = this.#line?.key === key ? this.#line : undefined;
    if (old && (old.valid === undefined || old.isPending)) return old;
    const head = size <= POINTS ? old?.done : undefined, known = head?.bins[1] === 1 ? Math.min(old?.valid ?? 0, head.shape[1], size - 1) : 0;
    const frame = ask("pixels", { ...this.#query(slice), width: POINTS, known }, this.#nextSignal(), parseFrames)
      .then(({ frames }) => (line.done = head && known ? completed(head, known, frames[0]) : frames[0])).finally(() => (line.isPending = false));
    /** @type {Fetched} */
    const line = (this.#line = { key, x: { ...along, from: 0, to: size }, frame, isPending: true });
    return line;
  }

  /** @returns {Promise<unknown>} */
  async update() {
    const { slice } = this.session, panel = byId("profile"), problem = byId("profile-problem");
    const axes = slice ? [...slice.others, ...slice.shown.toReversed()].flatMap((axis) => (axis && axis.size > 1 ? [axis] : [])) : [];
    panel.hidden = slice?.view !== "image" || !axes.length || !slice.shown.every((axis) => axis && slice.pick.has(axis));
    if (panel.hidden || !slice) return this.#nextSignal(), this.forget(), void (panel.className = "docked");
    const along = (slice.along = axes.find((axis) => axis === slice.along) ?? axes[0]), select = inputById("profile-axis");
    if (select.dataset.axes !== (select.dataset.axes = slice.path + axes.map((axis) => axis.number)))
      select.replaceChildren(...axes.map((axis) => make("option", { value: String(axis.number) }, axis.label)));
    select.value = String(along.number);
    Object.assign(inputById("reduction"), { value: slice.reduction, hidden: !this.#isRegion(slice) || !slice.details.numeric });
    const key = slice.key(this.#parts(slice, [0, along.size]), [along]);
    const isSlab = (/** @type {Axis} */ axis) => axis !== along && Array.isArray(key[axis.number]);
    const steps = [[...slice.pick.keys()].some(isSlab) && slice.reduction, slice.others.some(isSlab) && slice.projection].filter(Boolean);
    const title = [...steps, `${baseName(slice.path)}${slice.brackets(key)}`].join(" of "), own = (slice.stored && slice.details.stored) || slice.details.physical;
    const wanted = this.#fetch(slice, along), { x } = wanted, isWanted = () => this.#line === wanted;
    try {
      const frame = await wanted.frame, xSamples = await tickSamples(slice, x, frame), log = slice.scale === "log";
      if (!isWanted()) return;
      problem.hidden = true;
      this.plot.draw({
        title, note: "", marks: new Map(slice.fixed.includes(along) ? [[x, [along.index, along.index + 1]]] : []),
        quantity: steps.some((name) => name !== "max") ? { ...own, names: [], unixMs: null } : own,
        panes: [{ x, xSamples, frames: [frame], queries: [], origin: [0, 0], step: frame.bins }],
        look: { map: slice.map, log, logX: false, range: wholeRange([frame], log) },
      });
    } catch (error) {
      if (!isWanted()) return;
      problem.hidden = false;
      problem.replaceChildren(make("p", {}, /** @type {Error} */ (error).message), make("button", { onclick: () => (this.forget(), this.update()) }, "Try again"));
    }
    if (wanted.valid !== undefined) await this.update();
  }
}
