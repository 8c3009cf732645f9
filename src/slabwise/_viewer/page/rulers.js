// Where values and indices lie along a length, and the ticks that say so.
import { scaleLinear, scaleLog, scaleUtc } from "./vendor/d3.js";

/** Formats numbers with as many digits as tell them apart, and exponents if that is much shorter. @param {number[]} numbers */
function numberTexts(numbers) {
  const clean = numbers.map((number) => Number(number.toPrecision(15)));
  const plain = clean.map(String), powers = clean.map((number) => (number ? number.toExponential().replace("e+", "e") : "0"));
  const longest = (/** @type {string[]} */ texts) => Math.max(...texts.map((text) => text.length));
  return longest(powers) + 2 < longest(plain) || plain.some((text) => text.includes("e")) ? powers : plain;
}

const isoText = (/** @type {number} */ ms) => new Date(ms).toJSON()?.replace("T", " ").replace(/(\.000)?Z/, "") ?? String(ms);

/** Times of day have the date below them wherever it changes. @param {number[]} times */
function dateTexts(times) {
  const texts = times.map((time) => isoText(time).split(" "));
  if (times.every((time) => time % 864e5 === 0)) return texts.map(([day]) => day);
  const letters = times.every((time) => time % 6e4 === 0) ? 5 : 12;
  return texts.map(([day, time], n) => time.slice(0, letters) + (day === texts[n - 1]?.[0] ? "" : `\n${day}`));
}

/** Round values in a range, with their texts. @param {number[]} ends @param {number} most @returns {[number, string][]} */
function roundValues(ends, most, { log = false, time = false } = {}) {
  const low = Math.min(...ends), high = Math.max(...ends), count = Math.max(most, 2);
  const dates = time ? scaleUtc([low, high], [0, 1]).ticks(count).map(Number) : [];
  let values = time ? dates : scaleLinear([low, high], [0, 1]).ticks(count);
  if (log && high / low >= 10) {
    const scale = scaleLog([low, high], [0, 1]), isLabelled = scale.tickFormat(count, "~g");
    values = scale.ticks(count).filter(isLabelled);
  }
  values = values.filter(Number.isFinite);
  const texts = time ? dateTexts(values) : numberTexts(values);
  return values.map((value, n) => [value, texts[n]]);
}

/** A value as the legend gives it. @param {number} value @param {Quantity} quantity @param {Pair} range */
export function valueText(value, { unixMs, names }, [low, high]) {
  if (unixMs) return isoText(value * unixMs[0] + unixMs[1]);
  const digits = Math.min(15, Math.max(6, Math.ceil(Math.log10(Math.abs(value) / (high - low))) + 3) || 6);
  return new Map(names).get(value) ?? numberTexts([Number.isInteger(value) && Math.abs(value) < 1e10 ? value : Number(value.toPrecision(digits))])[0];
}

/** From a value to its share of the range. @param {Look} look @returns {(value: number) => number} */
export function sharesOf({ range: [low, high], log }) {
  if (!log) return (value) => (value / 2 - low / 2) / (high / 2 - low / 2); // halved, so that the span cannot overflow
  const start = Math.log(low), span = Math.log(high) - start;
  return (value) => (value > 0 ? (Math.log(value) - start) / span : value <= 0 ? -Infinity : NaN);
}

/** @param {Look} look @param {Quantity} quantity @param {number} most @returns {Tick[]} */
export function valueTicks(look, { names, unixMs }, most) {
  const share = sharesOf(look), [factor, offset] = unixMs ?? [1, 0];
  const named = names.filter(([value]) => value >= look.range[0] && value <= look.range[1]).sort(([a], [b]) => a - b);
  const every = Math.ceil(named.length / (3 * most));
  if (named.length) return named.filter((_, n) => n % every === 0).map(([value, text]) => ({ share: share(value), text }));
  return roundValues(look.range.map((end) => end * factor + offset), most, { log: look.log, time: Boolean(unixMs) })
    .map(([value, text]) => ({ share: share((value - offset) / factor), text }));
}

/** From a place on a line's axis to its coordinate. It is exact at the ends of each bin, and at those of the `span` that was asked for.
 * @param {LineBins} bins @param {number} size @param {Pair} [span] */
export function coordinatesOf({ starts, firsts, lasts, window, extent: [start, end] }, size, span = [0, size]) {
  const knots = [...firsts].flatMap((first, n) => [[starts[n] + 0.5, first], ...(starts[n + 1] - starts[n] > 1 ? [[starts[n + 1] - 0.5, lasts[n]]] : [])]);
  const [from, to] = span[0] === 0 && span[1] === size ? [start, end] : window;
  for (const knot of [[span[0], from], [span[1], to], [0, start], [size, end], [-size, 2 * start - end], [2 * size, 2 * end - start]]) {
    if (knot[0] < knots[0][0]) knots.unshift(knot);
    else if (knot[0] > knots[knots.length - 1][0]) knots.push(knot);
  }
  return scaleLinear(knots.map(([place]) => place), knots.map(([, value]) => value));
}

/** Ticks at whole indices, with the texts of their coordinates if there are any.
 * @param {Axis} axis @param {Samples | undefined} samples @param {(place: number) => number} share @param {number} most @returns {Tick[]} */
function indexTicks({ from, to }, samples, share, most) {
  const inView = (/** @type {number} */ index) => Number.isInteger(index) && index >= 0 && index + 0.5 >= from && index + 0.5 <= to;
  const visible = samples?.indices.flatMap((index, n) => (inView(index) ? [{ share: share(index + 0.5), text: samples.texts[n] }] : []));
  if (visible) return visible.filter((_, n) => n % Math.ceil(visible.length / Math.max(most, 1)) === 0);
  return scaleLinear([from - 0.5, to - 0.5], [0, 1]).ticks(Math.max(most, 2)).filter(inView).map((index) => ({ share: share(index + 0.5), text: String(index) }));
}

/** Round coordinates, unless the elements are so few that no tick should fall between them.
 * @param {Axis} axis @param {Samples | undefined} samples @param {number[]} ends @param {(place: number) => number} share
 * @param {(coordinate: number) => number} at @returns {(most: number) => Tick[]} */
const coordinateTicks = (axis, samples, ends, share, at, log = false) => (most) => {
  const ticks = roundValues(ends, most, { log, time: axis.time }), count = axis.to - axis.from;
  const isByIndex = (samples || !axis.coordinates) && (ticks.length < 2 || (count <= most && ticks.length > count));
  return isByIndex ? indexTicks(axis, samples, share, most) : ticks.map(([value, text]) => ({ share: at(value), text }));
};

/** A picture's elements are equally wide. @param {Axis} axis @param {Samples | undefined} samples @returns {Ruler} */
export function rulerFor(axis, samples, flipped = false) {
  const share = scaleLinear([axis.from, axis.to], flipped ? [1, 0] : [0, 1]), place = share.invert;
  if (!samples?.values) return { share, place, ticks: (most) => indexTicks(axis, samples, share, most) };
  const coordinate = scaleLinear(samples.indices.map((index) => index + 0.5), samples.values), ends = [axis.from, axis.to].map((each) => coordinate(each));
  return { share, place, ticks: coordinateTicks(axis, samples, ends, share, (value) => share(coordinate.invert(value))) };
}

/** What a plot of lines covers of its axis. Unless it is zoomed, that includes what kept lines have beyond the ends.
 * @param {Axis} axis @param {Pair | undefined} reach @returns {Pair} */
export const inSight = ({ from, to, size }, reach) => (reach && from === 0 && to === size ? reach : [from, to]);

/** A line is spaced by its coordinates, where they are ordered. @param {Pane} pane @param {boolean} log @returns {LineRuler} */
export function lineRuler({ x, xSamples, frames, span, reach }, log) {
  const [from, to] = inSight(x, reach), axis = { ...x, from, to }, bins = /** @type {LineBins} */ (frames[0].line);
  const coordinate = coordinatesOf(bins, x.size, span), ends = [coordinate(from), coordinate(to)];
  const leastOf = (/** @type {number} */ found, /** @type {number} */ value) => (value > 0 && value < found ? value : found);
  const least = Math.min(...frames.flatMap(({ line }) => (line ? [line.firsts, line.lasts] : [])).map((values) => values.reduce(leastOf, Infinity)));
  const isLog = log && (bins.isPlaced || !x.coordinates) && Math.max(...ends) > least;
  const visible = ends.map((value) => (isLog ? Math.max(value, least * 0.95) : value)), at = isLog ? scaleLog(visible, [0, 1]) : scaleLinear(visible, [0, 1]);
  const share = (/** @type {number} */ place) => at(coordinate(place)), samples = bins.isPlaced && (from < 0 || to > x.size) ? undefined : xSamples;
  const ticks = bins.isPlaced || isLog ? coordinateTicks(axis, samples, visible, share, at, isLog) : (/** @type {number} */ most) => indexTicks(axis, samples, share, most);
  return { share, place: (part) => coordinate.invert(at.invert(part)), ticks, at, coordinate: at.invert };
}
