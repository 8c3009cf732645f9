// The colour bar, the names of lines, the true extremes, and what each special colour means.
import { ABOVE, BELOW, flagColour, MAPS, MINUS_INFINITY, MISSING, PLUS_INFINITY } from "./colours.js";
import { extremes } from "./ranges.js";
import { valueText, valueTicks } from "./rulers.js";

/** @typedef {import("./pen.js").Pen} Pen @typedef {[text: string, colour?: string]} Key */
const ROW = 17;

/** @param {Scene} scene @param {Frame[]} frames @param {number} flags @returns {Key[]} */
export function keysFor({ look, quantity, levels }, frames, flags) {
  const [least, greatest] = extremes(frames), text = (/** @type {number} */ value) => valueText(value, quantity, look.range);
  /** @type {[number, string][]} */
  const meanings = [
    [PLUS_INFINITY, "+∞"], [ABOVE, `> ${text(look.range[1])}`], [BELOW, `< ${text(look.range[0])}`], [MINUS_INFINITY, "−∞"], [MISSING, "missing"]];
  /** @type {Key[]} */
  const ends = least <= greatest ? [[`max ${text(greatest)}`], [`min ${text(least)}`]] : [];
  if (levels && ends.length) ends.unshift([`At level ${levels}:`]); // the finest may have others
  return [...meanings.filter(([flag]) => flags & flag).map(([flag, words]) => /** @type {Key} */ ([words, flagColour(look.map, flag)])), ...ends];
}

/** @param {Pen} pen @param {Key} key @param {number} left @param {number} top @param {number} room */
function drawKey(pen, [text, colour], left, top, room) {
  const swatch = { left, top: top + 3, width: 11, height: 11 }, indent = colour ? 17 : 0;
  if (colour) pen.fill(swatch, colour), pen.outline(swatch, pen.grid);
  pen.text(text, left + indent, top + 9, "left", { room: room - indent });
}

/** The bar with its units, and the keys below it. A picture of colour channels has only keys.
 * @param {Pen} pen @param {Scene} scene @param {Box} box @param {Key[]} keys */
export function drawColourBar(pen, { look, quantity, panes }, { left, top, width, height }, keys) {
  const heading = quantity.units ? ROW + 4 : 0, barBottom = top + Math.max(height - ROW * keys.length - 8, heading + 30);
  keys.forEach((key, n) => drawKey(pen, key, left, barBottom + 8 + n * ROW, width));
  if (panes[0].frames.length > 1) return;
  const bar = { left, top: top + heading, width: 14, height: barBottom - top - heading };
  pen.text(quantity.units, left, top + 6, "left", { colour: pen.ink, room: width });
  for (let y = 0; y < bar.height; y++) pen.fill({ ...bar, top: bar.top + y, height: Math.min(2, bar.height - y) }, MAPS[look.map][0](1 - y / bar.height));
  pen.ticksBeside(bar, valueTicks(look, quantity, bar.height / 55).map((tick) => ({ ...tick, share: 1 - tick.share })), width - 21, 1);
}

/** Keys in rows from the left. Returns the height that they take. @param {Pen} pen @param {Key[]} keys @param {Box} box */
export function drawKeyRows(pen, keys, { left, top, width }) {
  let x = 0, y = 0;
  for (const key of keys) {
    const needed = Math.min(pen.measure(key[0]) + (key[1] ? 17 : 0), width);
    if (x + needed > width) [x, y] = [0, y + ROW];
    drawKey(pen, key, left + x, top + y, width);
    x += needed + 14;
  }
  return y + ROW;
}
