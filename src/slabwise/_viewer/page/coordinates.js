// An axis's coordinates, fetched in ranges and kept, so that an axis may be of any length.
import { clamp, readable } from "./dom.js";
import { ask } from "./server.js";

const BLOCK = 2048, KEPT = 64; // the server samples a longer range
/** @type {WeakMap<AxisDetails, Map<string, Promise<Samples | undefined>>>} */
const kept = new WeakMap();

/** @param {Owner} owner @param {Axis} axis @param {number} start @param {number} stop */
function fetchSamples(owner, axis, start, stop) {
  const details = owner.details.axes[axis.number], ranges = kept.get(details) ?? new Map(), key = `${start}:${stop}`;
  kept.set(details, ranges);
  if (!ranges.has(key)) {
    if (ranges.size > KEPT) ranges.clear();
    // Without its coordinates, as when they are damaged, an axis shows its indices and says so.
    ranges.set(key, ask("coordinates", { path: owner.path, axis: axis.number, start, stop }).catch(() => void ranges.delete(key)));
  }
  return /** @type {Promise<Samples | undefined>} */ (ranges.get(key));
}

/** Fetches enough coordinates to set ticks on the visible part. @param {Owner} owner @param {Axis | undefined} axis */
export async function samplesFor(owner, axis) {
  if (!axis?.coordinates) return undefined;
  if (axis.size <= BLOCK) return fetchSamples(owner, axis, 0, axis.size);
  return fetchSamples(owner, axis, clamp(Math.floor(axis.from) - 1, 0, axis.size - 1), clamp(Math.ceil(axis.to) + 1, 1, axis.size));
}

/** The exact coordinate as text, and in a pattern the name of the file. Each is "" if there is none.
 * @param {Owner} owner @param {Axis} axis @param {number} index */
async function labelsAt(owner, axis, index) {
  const start = index - (index % BLOCK);
  const samples = axis.coordinates || axis.files ? await fetchSamples(owner, axis, start, Math.min(start + BLOCK, axis.size)) : undefined;
  return [samples?.texts[index - start] ?? "", readable(samples?.files[index - start] ?? "")];
}

/** @param {Owner} owner @param {Axis} axis @param {number} index */
export const coordinateAt = async (owner, axis, index) => (await labelsAt(owner, axis, index))[0];

/** Such as "energy 7.5 keV [1]", or "axis 2 [5] in run_3.h5". @param {Owner} owner @param {Axis} axis @param {number} index */
export async function describeIndex(owner, axis, index) {
  const [text, file] = await labelsAt(owner, axis, index);
  return [axis.label, text, text && axis.units, `[${index}]`, file && `in ${file}`].filter(Boolean).join(" ");
}
