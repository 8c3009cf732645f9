// From values to colours.
import { sharesOf } from "./rulers.js";
import { interpolateCividis, interpolateMagma, interpolateRdBu, interpolateViridis } from "./vendor/d3.js";

// A bin's flags: first the server's, for values that are not finite, and then those for a value outside the range.
export const MISSING = 1, PLUS_INFINITY = 2, MINUS_INFINITY = 4, BELOW = 8, ABOVE = 16;
const RINGS = 24;

/** The colour maps. Each has three more colours: for values above the range, below it, and missing.
 * @type {Record<string, [(share: number) => string, string, string, string]>} */
export const MAPS = {
  viridis: [interpolateViridis, "#e8251f", "#000000", "#c4c4c4"],
  magma: [interpolateMagma, "#19c23c", "#2f6bff", "#a0a0a0"],
  cividis: [interpolateCividis, "#e8251f", "#000000", "#f2d9ff"],
  grey: [(share) => `rgb(${[0, 0, 0].fill(Math.round(255 * share))})`, "#e8251f", "#2f6bff", "#c9a227"],
  "blue-red": [(share) => interpolateRdBu(1 - share), "#ffd400", "#000000", "#808080"],
};

/** @param {string} map @param {number} flag */
export function flagColour(map, flag) {
  const [, above, below, missing] = MAPS[map];
  return flag & PLUS_INFINITY ? "#ff40d0" : flag & MINUS_INFINITY ? "#00e5ff" : flag & ABOVE ? above : flag & MISSING ? missing : below;
}

/** @type {Map<string, Uint32Array>} */
const palettes = new Map();

/** The 256 levels of a map, and then a colour for each set of flags. @param {string} map */
function palette(map) {
  if (!palettes.has(map)) {
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(288, 1).getContext("2d", { willReadFrequently: true }));
    for (let n = 0; n < 288; n++) {
      pen.fillStyle = n < 256 ? MAPS[map][0](n / 255) : flagColour(map, n - 256);
      pen.fillRect(n, 0, 1, 1);
    }
    palettes.set(map, new Uint32Array(pen.getImageData(0, 0, 288, 1).data.buffer));
  }
  return /** @type {Uint32Array} */ (palettes.get(map));
}

/** @typedef {{image: OffscreenCanvas, flags: number, rings: [number, number][]}} Painting */
/** @type {WeakMap<Frame, Painting & {key: string}>} */
const paintings = new WeakMap();

/** The picture, the flags that occur in it, and the pixel and flag of each outlier if they are few. Panning reuses it.
 * @param {Frame[]} frames @param {Look} look @returns {Painting} */
export function paint(frames, look) {
  const [frame] = frames, key = JSON.stringify(look), known = paintings.get(frame);
  if (known?.key === key) return known;
  const data = new ImageData(frame.shape[1], frame.shape[0]), image = new OffscreenCanvas(data.width, data.height);
  const found = frames.length > 1 ? paintChannels(frames, look, data.data) : paintLevels(frame, look, new Uint32Array(data.data.buffer));
  image.getContext("2d")?.putImageData(data, 0, 0);
  const painting = { key, image, ...found };
  paintings.set(frame, painting);
  return painting;
}

/** @param {Frame} frame @param {Look} look @param {Uint32Array} out */
function paintLevels({ values, flags, least, leastAt, shape }, look, out) {
  const colours = palette(look.map), share = sharesOf(look), [low, high] = look.range, [lowFence, highFence] = look.fences ?? [-Infinity, Infinity];
  /** @type {[number, number][][]} */
  const [infinite, above] = [[], []];
  let seen = 0, below = 0;
  for (let i = 0; i < values.length; i++) {
    const value = values[i], flag = (flags ? flags[i] : 0) | (value > high ? ABOVE : value < low ? BELOW : 0);
    const isInRange = value >= low && value <= high, level = isInRange ? colours[(share(value) * 255 + 0.5) | 0] : 0;
    if (!flag) {
      out[i] = level;
      continue;
    }
    seen |= flag;
    if (value < lowFence) below++;
    const stands = flag & (PLUS_INFINITY | MINUS_INFINITY | ABOVE), colour = colours[256 + flag];
    // A bin that is only partly missing is half its value's colour.
    out[i] = stands || !isInRange ? colour : (((level >>> 1) & 0x7f7f7f) + ((colour >>> 1) & 0x7f7f7f)) | 0xff000000;
    const kind = stands === ABOVE ? above : infinite;
    if (stands && (kind === infinite || value > highFence) && kind.length <= RINGS) kind.push([i, flag]);
  }
  const rings = [infinite, above].flatMap((kind) => (kind.length > RINGS ? [] : kind));
  // A bin shows its greatest value, which may hide the least of all.
  const isLowOutlier = least !== null && least < Math.min(low, lowFence) && !(look.log && least <= 0);
  if (isLowOutlier && below <= RINGS) rings.push([leastAt[0] * shape[1] + leastAt[1], BELOW]);
  return { flags: seen | (isLowOutlier ? BELOW : 0), rings };
}

/** Red, green, blue and perhaps opacity. @param {Frame[]} frames @param {Look} look @param {Uint8ClampedArray} out */
function paintChannels(frames, look, out) {
  const share = sharesOf(look), pixels = new Uint32Array(out.buffer), colours = palette(look.map);
  let seen = 0;
  out.fill(255);
  frames.forEach(({ values, greatest, dtype }, channel) => {
    const opaque = dtype === "u1" ? 255 : greatest || 1;
    for (let i = 0; i < values.length; i++) out[4 * i + channel] = 255 * (channel < 3 ? share(values[i]) : values[i] / opaque);
  });
  for (const { flags } of frames) flags?.forEach((flag, i) => flag && ((pixels[i] = colours[256 + flag]), (seen |= flag)));
  return { flags: seen, rings: [] };
}
