// The range of the colours, or of a line's values: two fields, and a histogram on which it can be dragged.
import { MAPS } from "./colours.js";
import { byId, checked, clamp, field, inputById, parseNumber } from "./dom.js";
import { Pen } from "./pen.js";
import { sharesOf, valueText, valueTicks } from "./rulers.js";
import { framesOf, fullRange } from "./scenes.js";
import { ask, isSuperseded, latestOnly } from "./server.js";

const MARGIN = 24;

export class Range {
  #fields = ["low", "high"].map((id) => field(inputById(id), () => this.#apply()));
  #canvas = /** @type {HTMLCanvasElement} */ (byId("histogram"));
  #nextSignal = latestOnly();
  #letters = 0;
  /** @type {{key: unknown[], counts: number[], look: Look, scene: Scene} | undefined} */
  #histogram;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    /** @type {number | undefined} */
    let end;
    const canvas = this.#canvas;
    canvas.onpointerdown = (event) => {
      const range = this.#histogram?.scene.look.range ?? [], [low, high] = range.map((value) => Math.abs(this.#xOf(value) - event.offsetX));
      end = Number(high < low);
      canvas.setPointerCapture(event.pointerId);
      this.#dragTo(end, event.offsetX);
    };
    canvas.onpointermove = (event) => end === undefined || this.#dragTo(end, event.offsetX);
    canvas.onpointerup = () => (end = undefined);
    byId("automatic").onclick = () => session.slice && ((session.slice.limits = [null, null]), this.reset(), session.changed());
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  /** Resets the control for another array. */
  begin() {
    this.#letters = 0;
    for (const { input } of this.#fields) input.placeholder = "";
    this.reset();
  }

  /** Puts the slice's limits into the fields, whatever they hold. */
  reset() {
    this.#fields.forEach(({ input }, end) => (input.value = String(this.session.slice?.limits[end] ?? "")));
    this.#fit();
    this.check();
  }

  /** The fields only widen, so that they do not jump about from frame to frame. */
  #fit() {
    this.#letters = Math.max(this.#letters, ...this.#fields.map(({ input }) => (input.value || input.placeholder).length));
    for (const { input } of this.#fields) input.style.minWidth = `calc(${Math.min(this.#letters, 26)}ch + 14px)`;
  }

  /** Takes the limits from the fields, or says why they cannot be used. */
  check() {
    const { slice } = this.session;
    checked("range", this.#fields.map(({ input }) => input), () => {
      const [low, high] = this.#fields.map(({ input }) => (input.value.trim() ? parseNumber(input.value) : null));
      if (low !== null && high !== null && low >= high) throw new Error(`The least value, ${low}, must be below the greatest, ${high}.`);
      if (slice) slice.limits = [low, high];
      const unusable = [low, high].find((limit) => limit !== null && limit <= 0);
      if (slice?.scale === "log" && unusable !== undefined) throw new Error(`A log scale has no ${unusable}. Give a value above 0, or choose the linear scale.`);
    });
  }

  #apply() {
    this.check();
    this.#fit();
    this.session.changed();
  }

  #xOf = (/** @type {number} */ value) =>
    MARGIN + (this.#histogram ? clamp(sharesOf(this.#histogram.look)(value), 0, 1) : 0) * (this.#canvas.clientWidth - 2 * MARGIN);

  /** @param {number} end @param {number} x */
  #dragTo(end, x) {
    const { slice } = this.session;
    if (!this.#histogram || !slice) return;
    const { range: [low, high], log } = this.#histogram.look, share = clamp((x - MARGIN) / (this.#canvas.clientWidth - 2 * MARGIN), 0, 1);
    const value = log ? low * (high / low) ** share : low + share * (high - low), other = this.#histogram.scene.look.range[1 - end];
    const digits = log ? 3 : clamp(Math.ceil(Math.log10(Math.abs(value) / (high - low))) + 3, 1, 17), limit = Number(value.toPrecision(digits));
    if (end ? limit <= other : limit >= other) return;
    slice.limits[end] = limit;
    this.reset();
    this.session.changed("range");
  }

  /** The histogram is of the elements themselves, not of the binned picture. @param {Scene} scene */
  async update(scene, { isPlaying = false } = {}) {
    const { slice } = this.session;
    this.#fields.forEach(({ input }, end) => (input.placeholder = valueText(scene.look.range[end], { units: "", names: [], unixMs: null }, scene.look.range)));
    this.#fit();
    if (!slice || !this.#canvas.clientWidth || isPlaying) return;
    const look = { ...scene.look, range: fullRange(scene) }, [low, high] = look.range, key = [look.log, ...framesOf(scene.panes)];
    const known = this.#histogram?.key.length === key.length && this.#histogram.key.every((part, n) => part === key[n]) && this.#histogram, signal = this.#nextSignal();
    try {
      /** @type {number[][]} */
      const parts = known ? [known.counts] : await Promise.all(scene.panes.flatMap((pane) => pane.queries).map((query) => ask("histogram", { ...query, low, high, log: look.log }, signal)));
      const counts = parts[0].map((_, n) => parts.reduce((sum, part) => sum + part[n], 0));
      this.#histogram = { key, counts, look, scene };
      this.#draw();
    } catch (error) {
      if (isSuperseded(error)) return;
      this.#histogram = undefined;
      new Pen(this.#canvas).text(/** @type {Error} */ (error).message, MARGIN, 30, "left", { room: this.#canvas.clientWidth - 2 * MARGIN });
    }
  }

  #draw() {
    if (!this.#histogram || !this.#canvas.clientWidth) return;
    const { counts, look, scene } = this.#histogram, pen = new Pen(this.#canvas), tallest = Math.log1p(Math.max(...counts, 1));
    const [{ frames, lines }] = scene.panes, hasMap = !lines && frames.length < 2;
    const parts = scene.panes.length > 1 ? "All three sections" : frames.length < 2 ? "" : lines ? "All lines" : "Red, green and blue";
    const label = [parts, scene.levels && `Pyramid level ${scene.levels}`].filter(Boolean).join(" · "), top = label ? 16 : 6;
    const box = { left: MARGIN, top, width: pen.width - 2 * MARGIN, height: pen.height - 22 - top }, [low, high] = scene.look.range.map(this.#xOf);
    pen.text(label, MARGIN, 8, "left");
    counts.forEach((count, n) => {
      const width = box.width / counts.length, left = box.left + n * width, height = (Math.log1p(count) / tallest) * box.height;
      const share = (left + width / 2 - low) / (high - low);
      pen.fill({ left, width: width + 0.5, top: box.top + box.height - height, height }, share < 0 || share > 1 ? pen.grid : hasMap ? MAPS[look.map][0](share) : pen.muted);
    });
    pen.outline(box, pen.grid);
    pen.ticksBelow(box, (most) => valueTicks(look, scene.quantity, most));
    for (const x of [low, high]) {
      pen.fill({ ...box, left: x - 1, width: 2 }, pen.accent);
      pen.fill({ left: x - 4, width: 8, top: box.top + box.height / 2 - 8, height: 16 }, pen.accent);
    }
  }
}
