// The pointer on the plot: the exact value under it, zooming, panning, and picking a pixel or a rectangle.
import { describeIndex } from "./coordinates.js";
import { busy, byId, clamp, make, sleep } from "./dom.js";
import { coordinatesOf, inSight } from "./rulers.js";
import { ask, isSuperseded, latestOnly } from "./server.js";

const DOUBLE_CLICK_MS = 250, DRAG_PIXELS = 3, MOST_COVERED = 2 ** 22;
const indexAt = (/** @type {Axis} */ axis, /** @type {number} */ place) => clamp(Math.floor(place), 0, axis.size - 1);

/** Zooms an axis, within the `reach` of any kept lines. @param {Axis} axis @param {number} from @param {number} span @param {Pair} reach */
function moveAxis(axis, from, span, [least, most] = [0, axis.size]) {
  axis.from = clamp(from, least, most - span);
  axis.to = Math.min(axis.from + span, most);
  if (span >= most - least) [axis.from, axis.to] = [0, axis.size];
}

/** The element that is drawn at a spot. Of the many that a pixel may cover, only the server knows which that is.
 * @param {Spot} spot @param {(parts: Parts) => Query} queryFor @param {AbortSignal} [signal] @returns {Promise<Map<Axis, number>>} */
export async function elementAt({ places, covered, isLeast }, queryFor, signal) {
  const count = [...covered?.values() ?? []].reduce((found, [start, stop]) => found * (stop - start), 1);
  if (!covered || count < 1 || count > MOST_COVERED) return new Map([...places].map(([axis, place]) => [axis, indexAt(axis, place)]));
  const offsets = count > 1 ? await ask("extreme", { ...queryFor(covered), least: isLeast }, signal) : [0, 0];
  return new Map([...covered].map(([axis, [start]], side) => [axis, start + offsets[side + 2 - covered.size]]));
}

/** A kept line's value under the pointer, and where that is if the line has an axis of its own.
 * @param {Line} line @param {number | undefined} index on the plot's axis @param {number} coordinate @param {AbortSignal} signal */
async function keptValue({ name, owner, axis, frame, quantity, isOnAxis, query }, index, coordinate, signal) {
  const own = isOnAxis || !frame.line ? index ?? -1 : Math.floor(coordinatesOf(frame.line, axis.size).invert(coordinate));
  if (!(own >= 0 && own < axis.size)) return "";
  const [{ rows }, place] = await Promise.all([ask("cells", query(own), signal), isOnAxis || (own === index && !axis.coordinates) ? "" : describeIndex(owner, axis, own)]);
  return `${name}: ${rows[0][0]}${unitsAfter(rows[0][0], quantity)}${place && ` at ${place}`}`;
}

const unitsAfter = (/** @type {string} */ value, /** @type {Quantity} */ { units }) => (units && value !== "nan" ? ` ${units}` : "");

export class Pointer {
  #nextValue = latestOnly();
  /** @type {MouseEvent | undefined} */
  #event;
  /** @type {{spot: Spot, event: PointerEvent, isDragged: boolean} | undefined} */
  #grip;
  /** What the last two clicks changed, for a double click to undo. @type {(() => void)[]} */
  #undo = [];
  #clicks = 0;

  /** @param {Session} session @param {import("./plot.js").Plot} plot @param {() => void} moved @param {(event: MouseEvent) => void} picked */
  constructor(session, plot, moved, picked) {
    this.session = session;
    this.plot = plot;
    this.moved = moved;
    this.picked = picked;
    const { canvas } = plot;
    canvas.addEventListener("wheel", (event) => this.#zoom(event), { passive: false });
    canvas.onpointerdown = (event) => {
      const spot = event.button ? undefined : plot.locate(event);
      this.#grip = spot && { spot, event, isDragged: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => ((this.#event = event), this.#grip ? this.#drag(event) : busy(this.showValue()));
    canvas.onpointerup = (event) => {
      const grip = this.#grip;
      this.#grip = undefined;
      if (grip && !grip.isDragged) busy(this.#click(grip.spot, event));
      else if (grip && this.#isRegion(grip.event)) picked(event), session.changed();
    };
    canvas.onpointerleave = () => ((this.#event = undefined), this.showValue());
    canvas.ondblclick = () => {
      this.#clicks++;
      for (const undo of this.#undo.splice(0).reverse()) undo();
      byId("reset").click();
    };
  }

  #isRegion = (/** @type {MouseEvent} */ event) => this.session.slice?.view === "image" && (event.shiftKey || byId("region").ariaPressed === "true");

  /** @param {WheelEvent} event */
  #zoom(event) {
    const spot = this.plot.locate(event), factor = Math.exp(clamp((event.deltaY * (event.deltaMode ? 30 : 1)) / 300, -0.6, 0.6));
    if (!spot) return;
    event.preventDefault();
    for (const [axis, place] of spot.places) {
      const { reach = [0, axis.size] } = spot.pane, [from, to] = inSight(axis, reach), before = to - from;
      const least = Math.min(spot.pane.lines?.[1] && (place < 0.5 || place > axis.size - 0.5) ? 0.05 : 2, axis.size, before); // past the ends, only kept lines have points
      const [start, end] = factor < 1 && spot.narrowed ? spot.narrowed(factor) : [from, to].map((each) => place + (each - place) * factor);
      const span = clamp(end - start, least, reach[1] - reach[0]);
      if (Math.abs(span - before) > 1e-6 && start < end) moveAxis(axis, place - ((place - start) * span) / (end - start), span, reach);
    }
    this.moved();
  }

  /** @param {PointerEvent} event */
  #drag(event) {
    const grip = this.#grip, { slice } = this.session, spot = grip && this.plot.locate(event, grip.spot.pane);
    if (!grip || !spot || !slice) return;
    grip.isDragged ||= Math.hypot(event.offsetX - grip.event.offsetX, event.offsetY - grip.event.offsetY) > DRAG_PIXELS;
    if (!grip.isDragged) return;
    const moves = [...spot.places].map(([axis, place]) => ({ axis, place, start: grip.spot.places.get(axis) ?? place }));
    if (!this.#isRegion(grip.event)) {
      for (const { axis, place, start } of moves) {
        const [from, to] = inSight(axis, spot.pane.reach);
        moveAxis(axis, from + start - place, to - from, spot.pane.reach);
      }
      return this.moved();
    }
    slice.pick = new Map(moves.map(({ axis, place, start }) => [axis, [indexAt(axis, Math.min(start, place)), indexAt(axis, Math.max(start, place)) + 1]]));
    if (this.plot.scene) this.plot.draw({ ...this.plot.scene, marks: slice.pick });
  }

  /** @param {Spot} spot @param {MouseEvent} event */
  async #click(spot, event) {
    const { slice } = this.session, click = ++this.#clicks;
    this.#undo = [...this.#undo.slice(-1), () => {}];
    await sleep(DOUBLE_CLICK_MS);
    if (!slice || slice.view === "line") return;
    const element = await this.#elementAt(slice, spot).catch(() => undefined); // the readout has the reason
    if (!element || click !== this.#clicks || slice !== this.session.slice) return;
    const { pick } = slice, indices = slice.axes.map((axis) => axis.index);
    this.#undo = [() => ((slice.pick = pick), slice.axes.forEach((axis, n) => (axis.index = indices[n])))];
    if (slice.view === "sections") for (const [axis, index] of element) axis.index = index;
    else {
      slice.pick = new Map([...element].map(([axis, index]) => [axis, [index, index + 1]]));
      this.picked(event);
    }
    await this.session.changed();
  }

  /** @param {Slice} slice @param {Spot} spot @param {AbortSignal} [signal] */
  #elementAt = (slice, spot, signal) => elementAt(spot, (parts) => slice.query(parts, [spot.pane.y, spot.pane.x]), signal);

  /** A drawn pixel may stand for many elements, so the value comes from the server. */
  async showValue() {
    const signal = this.#nextValue(), readout = byId("readout"), { slice } = this.session;
    const spot = this.#event && !this.plot.canvas.hidden ? this.plot.locate(this.#event) : undefined;
    if (!spot || !slice?.axes.includes(spot.pane.x)) return readout.replaceChildren();
    const { pane } = spot, { channels, quantity } = slice, place = spot.places.get(pane.x) ?? 0, isOnIt = !pane.lines || (place >= 0 && place <= pane.x.size);
    try {
      const element = isOnIt ? await this.#elementAt(slice, spot, signal) : undefined, parts = /** @type {Parts} */ (new Map(element));
      if (channels) parts.set(channels, [0, channels.size]);
      const [answer, places, more] = await Promise.all([
        element && ask("cells", slice.query(parts, [pane.y, channels ?? pane.x]), signal),
        Promise.all([...element ?? []].map(([axis, index]) => describeIndex(slice, axis, index))),
        Promise.all(pane.lines?.slice(1).map((line) => keptValue(line, element?.get(pane.x), spot.coordinate ?? NaN, signal)) ?? [])]);
      const value = answer?.rows[0].join(", "), rest = more.filter(Boolean).join(" · ");
      if (signal.aborted) return;
      if (!answer) return readout.replaceChildren(rest);
      readout.replaceChildren(make("b", { id: "value" }, value), unitsAfter(value, quantity), ` at ${places.join(", ")}`, rest && ` · ${rest}`);
    } catch (error) {
      if (!isSuperseded(error)) readout.textContent = /** @type {Error} */ (error).message;
    }
  }
}
