// The line on show and those that are kept beside it, each at its own coordinates.
import { samplesFor } from "./coordinates.js";
import { baseName, readable } from "./dom.js";
import { ask, ServerError } from "./server.js";
import { indexText } from "./slice.js";

const FEW_POINTS = 100; // up to this many points may each get a tick
/** @type {WeakMap<Details, Map<string, Promise<Details>>>} */
const known = new WeakMap();

/** The line on show, in the form in which it is kept. @param {Slice} slice @returns {KeptLine} */
export function currentLine(slice, path = slice.path) {
  return { path, projection: slice.projection, index: indexText(slice.key().map((part, n) => (n === slice.x.number ? "*" : part))) };
}

/** A line's name, with as much of its path as tells it from the others. @param {KeptLine} line @param {KeptLine[]} [all] */
function lineName({ path, index, projection }, all = []) {
  const names = path.split("/"), ending = (/** @type {number} */ count) => names.slice(-count).join("/");
  let count = 1;
  while (count < names.length && all.some((other) => other.path !== path && other.path.endsWith(`/${ending(count)}`))) count++;
  const name = (count > 1 ? readable(ending(count)) : baseName(path)) + (index === "*" ? "" : `[${index.replace("*", ":").replaceAll(",", ", ")}]`);
  return index.includes(":") ? `${projection} of ${name}` : name;
}

/** The kept lines, but for the one on show. @param {Slice} slice */
export const otherLines = (slice) => slice.kept.filter((line) => lineName(line) !== lineName(currentLine(slice)) || line.path !== slice.path);

/** @param {Slice} slice @param {string} path */
function detailsOf(slice, path) {
  const all = known.get(slice.details) ?? new Map([[slice.path, Promise.resolve(slice.details)]]);
  known.set(slice.details, all);
  if (!all.has(path)) all.set(path, ask("details", { path, attributes: 0 }).catch((error) => (all.delete(path), Promise.reject(error))));
  return /** @type {Promise<Details>} */ (all.get(path));
}

/** Describes a kept line, without fetching its values. @param {Slice} slice @param {KeptLine} kept @param {KeptLine[]} all @returns {Promise<Omit<Line, "frame">>} */
async function described(slice, kept, all) {
  const { stored, x, details: own } = slice, { path, index, projection } = kept, number = index.split(",").indexOf("*");
  const details = await detailsOf(slice, path), along = details.axes?.[number];
  if (!along) throw new ServerError("it has no such axis");
  const quantity = (stored && details.stored) || details.physical, isNumber = projection !== "max" && index.includes(":");
  return {
    name: lineName(kept, all), owner: { path, details }, axis: { ...x, ...along, number, from: 0, to: along.size },
    quantity: isNumber ? { ...quantity, names: [], unixMs: null } : quantity,
    isOnAxis: number === x.number && (path === own.path || own.companions.includes(path)),
    query: (part) => ({ path, projection, stored, index: index.replace("*", indexText([part])), x: number }),
  };
}

/** Why a line cannot be drawn on the axis of the first, if so. @param {Line} first @param {Line} line */
function misfit({ axis: ours, frame }, { axis, frame: own }) {
  const [isPlaced, isOwnPlaced] = [frame, own].map((each) => each.line?.isPlaced), inUnits = axis.units ? ` in ${axis.units}` : "";
  const areAlike = ours.time === axis.time && (!ours.unitsKey || !axis.unitsKey || ours.unitsKey === axis.unitsKey);
  if ((!ours.coordinates && !axis.coordinates) || (isPlaced && isOwnPlaced && areAlike)) return "";
  if (axis.coordinates && ours.coordinates && areAlike) return "only X values that are in order can be compared";
  return axis.coordinates ? `its X is ${axis.label}${inUnits}` : "it has no X values";
}

/** The texts for the ticks, where those are not simply round coordinates. @param {Owner} owner @param {Axis} x @param {Frame} frame */
export const tickSamples = (owner, x, { line }) => (line?.isPlaced && x.to - x.from > FEW_POINTS ? undefined : samplesFor(owner, x));

/** @param {Slice} slice @param {number} width @param {(n: number, query: Query, isCurrent?: boolean) => Promise<Frame[]>} get
 * @returns {Promise<Pane>} */
export async function fetchLines(slice, width, get) {
  const all = [currentLine(slice), ...otherLines(slice)], { x, logX: log, isZoomed } = slice, seen = { ...x };
  const part = slice.key()[x.number], sight = { width, log, from: x.from, to: x.to };
  const [first, ...kept] = all.map((line) => described(slice, line, all));
  const current = Promise.all([first, get(0, sight, true)]).then(([line, [frame]]) => ({ ...line, frame }));
  const others = kept.map(async (pending, n) => {
    const line = await pending, [left, right] = line.isOnAxis || !isZoomed ? [] : (await current).frame.line?.window ?? [];
    const query = line.isOnAxis ? { ...line.query(part), ...sight } : { ...line.query([0, line.axis.size]), width, log, left, right };
    const fetched = { ...line, frame: (await get(n + 1, query))[0] }, problem = line.isOnAxis ? "" : misfit(await current, fetched);
    if (problem) throw new ServerError(problem);
    return fetched;
  }).map((line, n) => line.catch((error) => {
    if (error instanceof ServerError) return `${lineName(all[n + 1], all)} is not drawn: ${error.message}`;
    throw error;
  }));
  const results = await Promise.all([current, ...others]), lines = results.filter((each) => typeof each !== "string"), [{ frame }] = lines;
  const [start, end] = frame.line?.extent ?? [0, 1];
  const ends = lines.flatMap((line) => (line.isOnAxis ? [0, seen.size] : line.frame.line?.extent.map((each) => ((each - start) / (end - start)) * seen.size) ?? []));
  return {
    x, xSamples: await tickSamples(slice, seen, frame), frames: lines.map((line) => line.frame), lines, origin: [0, 0], step: frame.bins,
    span: [seen.from, seen.to], reach: [Math.min(...ends), Math.max(...ends)], omitted: results.filter((each) => typeof each === "string"),
    queries: lines.map((line) => line.query(rangeOf(line.frame))),
  };
}

/** The indices that a line's frame covers. @param {Frame} frame @returns {Pair} */
export const rangeOf = ({ line }) => [line?.starts[0] ?? 0, line?.starts.at(-1) ?? 0];
