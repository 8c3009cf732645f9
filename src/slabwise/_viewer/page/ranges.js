// The automatic range of a picture or a line, and which of its values are outliers.

const SAMPLE = 10000, TAIL = 0.005, FAR = 3; // an outlier lies FAR times the span of the central values away from them
const MOSTLY = 0.9, SPARSE_TAIL = 0.05, MARKS = 2, MARK_FAR = 16;

/** The least and the greatest finite element. @param {Frame[]} frames @returns {Pair} */
export const extremes = (frames) => [
  Math.min(...frames.map((frame) => frame.least ?? Infinity)), Math.max(...frames.map((frame) => frame.greatest ?? -Infinity))];

/** The extremes, or of a log scale those above 0, and never equal. @param {Frame[]} frames @param {boolean} log @returns {Pair} */
export function wholeRange(frames, log) {
  let [least, greatest] = extremes(frames);
  if (log && least <= 0) {
    least = Infinity;
    for (const { values } of frames) for (let i = 0; i < values.length; i++) if (values[i] > 0 && values[i] < least) least = values[i];
  }
  if (least > greatest) return log ? [1, 10] : [0, 1];
  if (least === greatest) return log ? [least / 2, least * 2] : [least - Math.max(1, Math.abs(least)) / 2, least + Math.max(1, Math.abs(least)) / 2];
  return [least, greatest];
}

/** Sorted values from `least` on, and how many make a tail. Where a few values fill most of the picture, as 0 does among
 * sparse counts, the sample is of the others, with enough of each of those few to outlast the tails.
 * @param {Frame[]} frames @param {number} least @returns {[Float64Array, number]} */
function sampleOf(frames, least) {
  const sample = [], rare = [];
  for (const { values } of frames)
    for (let i = 0, every = Math.ceil(values.length / SAMPLE) | 1; i < values.length; i += every) if (values[i] >= least) sample.push(values[i]);
  const sorted = Float64Array.from(sample).sort(), shareOf = (/** @type {number} */ value) => (sorted.lastIndexOf(value) + 1 - sorted.indexOf(value)) / sorted.length;
  const common = [...new Set([0.01, 0.5, 0.99].map((share) => sorted[Math.floor(share * sorted.length)]))].filter((value) => shareOf(value) > 0.01);
  if (sorted.length && common.reduce((sum, value) => sum + shareOf(value), 0) < MOSTLY) return [sorted, Math.floor(sorted.length * TAIL)];
  const [one, two, three] = [...common, NaN, NaN, NaN];
  for (const { values } of frames) for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (value !== one && value !== two && value !== three && value >= least) rare.push(value);
  }
  const every = Math.ceil(rare.length / SAMPLE), thinned = rare.filter((_, n) => n % every === 0), tail = Math.floor(thinned.length * SPARSE_TAIL);
  return [Float64Array.from([...thinned, ...common.flatMap((value) => Array(tail + 1).fill(value))]).sort(), tail];
}

/** Without the one or two values at either end that mark something, as 4294967295 does the gaps of a detector. However many
 * they are, they lie so far out that they would leave the rest a single colour. A background of 0 must lie farther still.
 * @param {Float64Array} sorted @param {number} tail @returns {Pair} the ends of the rest, without its tails */
function usualEnds(sorted, tail) {
  const starts = [0], stops = [sorted.length];
  for (let n = 0; n < MARKS; n++) starts.push(sorted.lastIndexOf(sorted[starts[n]]) + 1), stops.push(sorted.indexOf(sorted[stops[n] - 1]));
  for (const stop of stops.toReversed()) for (const start of starts.toReversed()) {
    const low = sorted[start + Math.min(tail, (stop - start) >> 2)], high = sorted[stop - 1 - Math.min(tail, (stop - start) >> 2)];
    const isMark = (/** @type {number | undefined} */ value) =>
      value === undefined || Math.max(value - high, low - value) > (high - low) * MARK_FAR ** (value ? 1 : 2);
    if (start < stop && low < high && isMark(sorted[start - 1]) && isMark(sorted[stop])) return [low, high];
  }
  return [sorted[0], sorted[sorted.length - 1]];
}

/** The range without the outliers, which would take the whole scale, and the `fences` beyond which they lie.
 * @param {Frame[]} frames @param {boolean} log @returns {{range: Pair, fences?: Pair}} */
export function usualRange(frames, log) {
  const [least, greatest] = wholeRange(frames, log), [sorted, tail] = sampleOf(frames, least), [usualLow, high] = usualEnds(sorted, tail);
  if (!(usualLow < high)) return { range: [least, greatest] };
  // A binned picture holds only each bin's maximum, so the true values reach lower.
  const floors = frames.map(({ floor, bins }) => (bins[0] * bins[1] > 1 && floor !== null && floor >= least ? floor : Infinity));
  const floor = Math.min(usualLow, ...floors), low = usualLow - floor > MARK_FAR * (high - usualLow) ? usualLow : floor;
  const span = high - low + Number(sorted.every(Number.isInteger)); // counts of 0 and 1 also have some of 2 and 3
  const top = sorted[sorted.length - 1 - Math.max(tail, 1)], mark = top - high > MARK_FAR * span ? top : Infinity; // near, on a log scale
  /** @type {Pair} */
  const fences = log ? [low * (low / high) ** FAR, Math.min(Math.max(high * (high / low) ** FAR, high + FAR * span), mark / 2)] : [low - FAR * span, high + FAR * span];
  let [nearLow, nearHigh] = [low, high];
  if (least < fences[0] || greatest > fences[1]) for (const { values } of frames) for (let i = 0; i < values.length; i++) {
    if (values[i] > nearHigh && values[i] <= fences[1]) nearHigh = values[i];
    else if (values[i] < nearLow && values[i] >= fences[0]) nearLow = values[i];
  }
  const lowFence = low > floor ? floor - FAR * (high - floor) : fences[0];
  return { range: [least < fences[0] ? nearLow : least, greatest > fences[1] ? nearHigh : greatest], fences: [lowFence, fences[1]] };
}
