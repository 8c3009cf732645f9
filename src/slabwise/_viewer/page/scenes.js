// From a slice to what is drawn: fetches its frames, lines and coordinates.
import { describeIndex, samplesFor } from "./coordinates.js";
import { baseName, readable } from "./dom.js";
import { Series } from "./frames.js";
import { fetchLines } from "./lines.js";
import { usualRange, wholeRange } from "./ranges.js";
import { indexText, KEPT_LINES } from "./slice.js";

const MOST_PIXELS_ALONG = 2800;
const series = Array.from({ length: KEPT_LINES + 1 }, () => new Series()); // one for each pane or line
const fit = (/** @type {number} */ length) => Math.max(1, Math.min(Math.floor(length * devicePixelRatio), MOST_PIXELS_ALONG));

export function forgetFrames(from = 0) {
  for (const each of series.slice(from)) each.clear();
}

/** The coarsest level of a pyramid that still has an element for each pixel. A projection needs all of its axis.
 * @param {Slice} slice @param {Axis[]} shown @param {number[]} pixels */
function levelFor(slice, shown, pixels) {
  const exact = [...slice.others.filter((axis) => axis.projected), slice.channels ?? []].flat();
  return slice.details.levels.findLast(({ factors }) => exact.every((axis) => factors[axis.number] === 1)
    && shown.every((axis, side) => factors[axis.number] <= Math.max(1, (axis.to - axis.from) / pixels[side])));
}

/** @param {Slice} slice @param {Series} from @param {Axis | undefined} y @param {Axis} x @param {Query} size */
async function fetchFrames(slice, from, y, x, size) {
  const level = y && levelFor(slice, [y, x], [Number(size.height), Number(size.width)]), { channels } = slice;
  const factors = level?.factors ?? slice.axes.map(() => 1), sizes = level?.shape ?? slice.axes.map((axis) => axis.size);
  const key = slice.key(new Map(channels ? [[channels, [0, channels.size]]] : []), [y, x]).map((part, n) => {
    const down = (/** @type {number} */ index) => Math.min(Math.floor(index / factors[n]), sizes[n] - 1);
    return Array.isArray(part) ? /** @type {Pair} */ ([down(part[0]), Math.min(Math.ceil(part[1] / factors[n]), sizes[n])]) : down(part);
  });
  // A projection is too much work to do ahead of time.
  const isPlain = !channels && !slice.others.some((axis) => axis.projected);
  const stepped = isPlain && slice.stepped !== x && slice.stepped !== y ? slice.stepped?.number : undefined;
  const query = {
    ...slice.query(undefined, [y, x]), ...size, path: level?.path ?? slice.path, along: channels?.number ?? stepped,
    index: indexText(key.map((part, n) => (n === stepped ? "*" : part))),
  };
  const frames = await (stepped === undefined ? from.get(query) : from.get(query, Number(key[stepped]), sizes[stepped]));
  const origin = [y, x].map((axis) => (axis ? [key[axis.number]].flat()[0] * factors[axis.number] : 0));
  const step = [y, x].map((axis, side) => frames[0].bins[side] * (axis ? factors[axis.number] : 1));
  const queries = [{ ...query, index: indexText(key.map((part, n) => (n === channels?.number ? [0, 3] : part))) }]; // opacity is no colour
  const merged = slice.axes.filter(({ number }) => factors[number] > 1 && !Array.isArray(key[number])).map(({ number, label, size }) => {
    const [start, stop] = [0, 1].map((end) => Math.min(Math.ceil((Number(key[number]) + end) * factors[number]), size));
    return `${label} [${start}:${key[number] === sizes[number] - 1 ? size : stop}]`;
  });
  return { frames, level, merged, queries, origin: /** @type {Pair} */ (origin), step: /** @type {Pair} */ (step) };
}

/** @param {Slice} slice @param {Series} from @param {Axis} y @param {Axis} x @param {Query} size @returns {Promise<Pane>} */
async function fetchPane(slice, from, y, x, size) {
  const flipped = y.upward !== (slice.flip && y === slice.y);
  const [fetched, ySamples, xSamples] = await Promise.all([fetchFrames(slice, from, y, x, size), samplesFor(slice, y), samplesFor(slice, x)]);
  return { ...fetched, x, y, xSamples, ySamples, flipped };
}

/** @param {Slice} slice @param {number} width */
async function linePane(slice, width) {
  forgetFrames(slice.kept.length + 1);
  return [await fetchLines(slice, width, async (n, query, isCurrent) => (isCurrent ? (await fetchFrames(slice, series[n], undefined, slice.x, query)).frames : series[n].get(query)))];
}

/** The user's limits. A missing one is automatic, and is moved so that it does not cross the other.
 * @param {(number | null)[]} limits @param {Pair} automatic @param {boolean} log @returns {Pair} */
export function rangeWith(limits, automatic, log) {
  const [low, high] = limits.map((limit) => (log && limit !== null && limit <= 0 ? null : limit)), span = automatic[1] - automatic[0];
  if (low !== null && high !== null) return low < high ? [low, high] : automatic;
  if (low !== null) return [low, automatic[1] > low ? automatic[1] : log ? low * 10 : low + Math.max(span, Math.abs(low) / 1e6)];
  if (high !== null) return [automatic[0] < high ? automatic[0] : log ? high / 10 : high - Math.max(span, Math.abs(high) / 1e6), high];
  return automatic;
}

/** What is shown, in words: the name, the slice, and the coordinates of the fixed axes. @param {Slice} slice */
async function titleOf(slice) {
  const isProjected = slice.others.some((axis) => axis.projected), isStored = slice.stored && slice.details.stored;
  const key = slice.key(new Map(), [...slice.shown, slice.channels, ...slice.volume]);
  const name = `${isProjected ? `${slice.projection} of ` : ""}${readable(slice.path)}${slice.brackets(key)}${isStored ? ", as stored" : ""}`;
  const fixed = slice.fixed.filter((axis) => axis.coordinates || axis.files || slice.volume.includes(axis));
  return [name, ...await Promise.all(fixed.map((axis) => describeIndex(slice, axis, axis.index)))].join(" · ");
}

/** The picked pixel or rectangle, or the point where the sections meet. @param {Slice} slice @returns {Map<Axis, Pair>} */
export function marksOf(slice) {
  if (slice.view === "image") return slice.pick;
  return new Map(slice.volume.map((axis) => [axis, [axis.index, axis.index + 1]]));
}

/** Everything is asked for before the first `await`, so the scene is of one moment, however the slice changes meanwhile.
 * @param {Slice} slice @param {import("./plot.js").Plot} plot @param {Pair} [held] a range that may only widen @returns {Promise<Scene>} */
export async function fetchScene(slice, plot, held) {
  const { x, y, map, logX, quantity: own, channels, axes } = slice, z = slice.volume[2], log = slice.scale === "log", limits = [...slice.limits];
  const isLine = slice.view === "line" || !y, marks = marksOf(slice), cuts = isLine ? [] : z ? [[y, x], [y, z], [z, x]] : [[y, x]];
  if (!isLine) forgetFrames(cuts.length);
  const sizes = isLine ? [] : plot.boxes(y, x, z).map((box) => ({ width: fit(box.width), height: fit(box.height) }));
  /** @type {[string, Pane[]]} */
  const [named, panes] = await Promise.all([titleOf(slice), isLine ? linePane(slice, fit(plot.canvas.clientWidth))
    : Promise.all(cuts.map(([down, across], n) => fetchPane(slice, series[n], down, across, sizes[n])))]);

  const frames = framesOf(panes), [{ bins, dtype }] = frames, quantities = panes[0].lines?.map((line) => line.quantity) ?? [own];
  const units = [...new Set(quantities.map((each) => each.units))].filter(Boolean).join(", ");
  const quantity = quantities.every((each) => JSON.stringify(each) === JSON.stringify(quantities[0])) ? own : { units, names: [], unixMs: null };
  let { range: automatic, fences } = isLine || own.names.length ? { range: wholeRange(frames, log) } : usualRange(frames, log);
  if (channels && !log) automatic = dtype === "u1" ? [0, 255] : [Math.min(automatic[0], 0), automatic[1]];
  if (held) automatic = [Math.min(held[0], automatic[0]), Math.max(held[1], automatic[1])];
  const levels = panes.some(({ level }) => level) ? [...new Set(panes.map(({ level }) => baseName((level ?? slice).path)))].join(", ") : "";
  const merged = panes.flatMap((pane) => pane.merged ?? []).join(", "), title = merged ? `${named} · this level merges ${merged}` : named;
  const binned = isLine ? `Each step shows the range of up to ${bins[1]} values` : `Each pixel shows the greatest of ${bins.join(" × ")}`;
  const problems = axes.map(({ label, problem }) => problem && `No coordinates for ${label}: ${problem}`);
  const notes = [...problems, slice.details.complex && "Magnitude", levels && `Pyramid level ${levels}`, bins[0] * bins[1] > 1 && binned];
  return { title, panes, quantity, marks, levels, note: notes.filter(Boolean).join(" · "), look: { map, log, logX, fences, range: rangeWith(limits, automatic, log) } };
}

/** The frames whose colours or heights follow the range. @param {Pane[]} panes */
export const framesOf = (panes) => panes.flatMap(({ frames, lines }) => (lines ? frames : frames.slice(0, 3)));

/** The automatic range, with room for a limit to be dragged past it where there are values. @param {Scene} scene @returns {Pair} */
export function fullRange({ panes, look: { log } }) {
  const frames = framesOf(panes), [least, greatest] = wholeRange(frames, log);
  const [low, high] = log || panes[0].lines || panes[0].frames.length > 1 ? [least, greatest] : usualRange(frames, log).range;
  return [Math.max(least, low - (high - low)), Math.min(greatest, high + (high - low))];
}
