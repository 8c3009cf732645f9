// Exact values. Only the cells in sight exist, so a table may have any number of rows and columns.
import { coordinateAt } from "./coordinates.js";
import { baseName, byId, checked, clamp, expandable, field, inputById, make, parseIndex } from "./dom.js";
import { ask } from "./server.js";

const ROW = 22, LETTER = 7.3, PADDING = 18, LONGEST_SCROLL = 2 ** 22; // pixels; a browser cannot scroll very much farther
const ruler = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(1, 1).getContext("2d"));
ruler.font = "12px ui-monospace, monospace"; // as in style.css
/** How many narrow letters would be as wide as a text. */
const lettersOf = (/** @type {string} */ text) => (/^[ -~]*$/.test(text) ? text.length : Math.ceil(ruler.measureText(text).width / LETTER));
/** @type {Record<string, Pair>} */
const KEYS = {
  ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1], Home: [-Infinity, 0], End: [Infinity, 0],
};

export class Table {
  #scroller = byId("cells");
  #jumps = ["row", "column"].map((id, side) => field(inputById(id), () => this.#jump(side)));
  /** For rows and for columns: how many there are, how many fit, and where the scroll bar was put. */
  #counts = [1, 1];
  #fitting = [1, 1];
  #scrolled = [0, 0];
  #wheeled = [0, 0];

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    const scroller = this.#scroller;
    scroller.onscroll = () => {
      const now = [scroller.scrollTop, scroller.scrollLeft], room = this.#room(), corner = session.slice?.corner ?? [];
      const moved = now.map((at, side) => (Math.abs(at - this.#scrolled[side]) < 1 ? corner[side] : Math.round((at / room[side]) * this.#last(side))));
      if (moved.some((index, side) => index !== corner[side])) (this.#scrolled = now), this.#moveTo(moved);
    };
    // In a long table a pixel of the scroll bar is many rows, so the wheel and the keys count rows themselves.
    scroller.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pixels = (event.shiftKey ? [event.deltaX, event.deltaY] : [event.deltaY, event.deltaX]).map((delta) => delta * (event.deltaMode ? ROW : 1));
      const steps = pixels.map((delta, side) => this.#wheeled[side] + delta / (side ? 80 : ROW));
      this.#wheeled = steps.map((step) => step % 1);
      this.#moveBy(steps.map(Math.trunc));
    }, { passive: false });
    scroller.onkeydown = (event) => {
      const steps = { ...KEYS, PageDown: [this.#fitting[0], 0], PageUp: [-this.#fitting[0], 0] }[event.key];
      if (!steps || event.altKey) return;
      event.preventDefault();
      this.#moveBy(steps);
    };
  }

  #last = (/** @type {number} */ side) => Math.max(this.#counts[side] - this.#fitting[side], 0);
  #room = () => [this.#scroller.scrollHeight - this.#scroller.clientHeight, this.#scroller.scrollWidth - this.#scroller.clientWidth].map((room) => room || 1);
  #moveBy = (/** @type {number[]} */ steps) => this.#moveTo(this.session.slice?.corner.map((index, side) => Math.min(index, this.#last(side)) + steps[side]) ?? []);

  /** @param {number[]} corner */
  #moveTo(corner) {
    const { slice } = this.session;
    if (!slice) return;
    // The end stays the end, also if its columns turn out to be wider.
    slice.corner = corner.map((index, side) => (this.#last(side) && index >= this.#last(side) ? this.#counts[side] - 1 : clamp(index, 0, this.#last(side))));
    for (const side of [0, 1]) checked(`jump-${side}`, [this.#jumps[side].input], () => {});
    this.session.changed("step");
  }

  /** @param {number} side */
  #jump(side) {
    const { input } = this.#jumps[side], { slice } = this.session;
    if (slice) checked(`jump-${side}`, [input], () => ((slice.corner[side] = parseIndex(input.value, this.#counts[side])), this.session.changed()));
  }

  /** Sets the scroll bars to the corner. @param {Slice} slice @param {number} columnWidth */
  #place(slice, columnWidth) {
    const scroller = this.#scroller, lengths = [ROW, columnWidth].map((length, side) => Math.min(this.#last(side) * length, LONGEST_SCROLL));
    Object.assign(byId("extent").style, { height: `calc(100% + ${lengths[0]}px)`, width: `calc(100% + ${lengths[1]}px)` });
    Object.assign(byId("sheet").style, { height: `${scroller.clientHeight}px`, width: `${scroller.clientWidth}px` });
    [scroller.scrollTop, scroller.scrollLeft] = this.#room().map((room, side) => (Math.min(slice.corner[side] / this.#last(side), 1) || 0) * room);
    this.#scrolled = [scroller.scrollTop, scroller.scrollLeft];
    this.#jumps.forEach(({ input, show }, side) => {
      show(slice.corner[side]);
      /** @type {HTMLElement} */ (input.parentElement).hidden = this.#counts[side] < 2;
      byId(`${input.id}s`).textContent = `of ${this.#counts[side].toLocaleString("en")}`;
    });
  }

  /** If the cells cannot be read, this throws, and the table can still be scrolled past them. @param {Slice} slice @param {AbortSignal} signal */
  async show(slice, signal) {
    const [down, across] = slice.shown, { clientWidth, clientHeight } = this.#scroller, { units } = slice.quantity;
    this.#counts = [down?.size ?? 1, across?.size ?? this.#counts[1]];
    this.#fitting[0] = Math.max(Math.floor(clientHeight / ROW) - (across ? 2 : 1), 1);
    slice.corner = slice.corner.map((index, side) => Math.min(index, slice.shown[side] ? this.#counts[side] - 1 : side ? index : 0));
    const top = Math.min(slice.corner[0], this.#last(0)), most = Math.min(Math.ceil(clientWidth / 60), 60);
    const left = across ? Math.max(Math.min(slice.corner[1], across.size - most), 0) : 0;
    /** @type {(row: number | Pair, column: number | Pair) => Query} */
    const query = (row, column) => slice.query(new Map([[down, row], [across, column]].flatMap(([axis, part]) => (axis ? [/** @type {any} */ ([axis, part])] : []))));
    /** @type {(axis: Axis | undefined, start: number, count: number) => Promise<string[]>} */
    const headings = (axis, start, count) => Promise.all(Array.from({ length: axis ? Math.min(count, axis.size - start) : 0 }, (_, n) => coordinateAt(slice, /** @type {Axis} */ (axis), start + n)));
    /** @type {[{rows: string[][], fields?: string[]}, string[], string[]]} */
    const [{ rows, fields }, rowTexts, columnTexts] = await Promise.all([
      ask("cells", query([top, top + this.#fitting[0]], [left, left + most]), signal), headings(down, top, this.#fitting[0]), headings(across, left, most),
    ]).catch((error) => {
      if (!signal.aborted) byId("sheet").replaceChildren(), this.#place(slice, 100);
      throw error;
    });
    signal.throwIfAborted();

    if (!across) this.#counts[1] = rows[0].length;
    const names = fields ?? (across ? columnTexts : [units ? `value (${units})` : "value"]);
    const label = (/** @type {Axis | undefined} */ axis) => (axis?.units ? `${axis.label} (${axis.units})` : axis?.label ?? "");
    const corner = across ? `${label(down)} ↓\n${label(across)} →` : label(down), indexLetters = String(this.#counts[0]).length;
    const longest = (/** @type {string[]} */ texts) => texts.reduce((found, text) => Math.max(found, lettersOf(text)), 0);
    const headWidth = down ? clamp(Math.max(longest(rowTexts) + indexLetters + 2, Math.min(longest(corner.split("\n")), 24)), 6, 40) * LETTER + PADDING : 0;
    const roomy = clamp(Math.floor(((clientWidth - headWidth) / this.#counts[1] - PADDING) / LETTER), 42, 200);
    // The fields of records each have their own width. Other columns share one, so that they do not jump about.
    const needed = rows[0].map((_, n) => clamp(longest([...rows.map((row) => row[n]), names[n], String(left + n)]), 6, roomy));
    const letters = across ? needed.map(() => Math.max(...needed)) : needed, widths = letters.map((count) => count * LETTER + PADDING);
    let right = headWidth;
    this.#fitting[1] = Math.max(widths.toReversed().filter((width) => (right += width) <= clientWidth).length, 1);
    const first = Math.min(slice.corner[1], this.#last(1));
    right = headWidth;
    const columns = widths.map((_, n) => left + n).filter((n) => n >= first && (right += widths[n - left]) - widths[n - left] < clientWidth);

    /** @type {(index: number, text: string) => HTMLElement} */
    const heading = (index, text) => make("th", { title: text }, make("small", {}, text && String(index)), make("div", {}, text || String(index)));
    const whole = (/** @type {number} */ row, /** @type {number} */ column) => async () =>
      (await ask("cells", { ...query(row, column), whole: true })).rows[0][across ? 0 : column];
    const head = make("tr", {}, ...(down ? [make("th", { className: "corner", title: corner }, ...corner.split("\n").map((line) => make("div", {}, line)))] : []),
      ...columns.map((n) => (across ? heading(n, names[n - left]) : make("th", { title: names[n] }, names[n]))));
    [...head.cells].forEach((cell, n) => (cell.style.width = `${down && !n ? headWidth : widths[columns[n - Number(Boolean(down))] - left]}px`));
    const body = rows.map((row, n) => make("tr", { className: top + n === slice.corner[0] && top + n ? "sought" : "" }, ...(down ? [heading(top + n, rowTexts[n])] : []),
      ...columns.map((column) => make("td", {}, ...expandable(row[column - left], letters[column - left], baseName(slice.path), whole(top + n, column), lettersOf)))));
    byId("sheet").replaceChildren(make("table", { className: slice.details.drawable ? "numbers" : "" }, make("thead", {}, head), make("tbody", {}, ...body)));
    this.#place(slice, widths[0]);
  }
}
