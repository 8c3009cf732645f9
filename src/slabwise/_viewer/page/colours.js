// From values to colours.

// Evenly spaced stops. Viridis and magma, by Stéfan van der Walt and Nathaniel Smith, are CC0.
export const MAPS = {
  viridis: "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725",
  magma: "000004 1d1147 51127c 832681 b73779 e75263 fc8961 fec488 fcfdbf",
  grey: "000000 ffffff",
  "blue-red": "2050a8 8fb4e0 f4f4f4 ee9a80 b01c2c",
};
const NAN_COLOUR = 0xffd040ff, NAN_COLOUR_ON_WARM = 0xffffe000; // as ABGR; neither occurs in its maps

export function palette(name) {
  const stops = MAPS[name].split(" ").map((hex) => parseInt(hex, 16));
  return Uint32Array.from({ length: 256 }, (_, level) => {
    const at = (level / 255) * (stops.length - 1), below = Math.min(Math.floor(at), stops.length - 2);
    const channel = (shift) => ((stops[below] >> shift) & 255) * (1 + below - at) + ((stops[below + 1] >> shift) & 255) * (at - below);
    return (255 << 24) | (Math.round(channel(0)) << 16) | (Math.round(channel(8)) << 8) | Math.round(channel(16));
  });
}

export const nanColour = (name) => (name === "magma" ? NAN_COLOUR_ON_WARM : NAN_COLOUR);

// Leaves out the outer `tail` of the values at each end, so that a few outliers do not take the whole scale.
export function automaticRange(values, log, tail) {
  const usable = (value) => Number.isFinite(value) && (!log || value > 0);
  let least = Infinity, greatest = -Infinity;
  const sample = [], every = Math.ceil(values.length / 40000) | 1;
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (!usable(value)) continue;
    if (value < least) least = value;
    if (value > greatest) greatest = value;
    if (i % every === 0) sample.push(value);
  }
  const sorted = Float64Array.from(sample).sort(), skip = Math.floor(sorted.length * tail);
  if (tail && sorted[skip] < sorted[sorted.length - 1 - skip]) return [sorted[skip], sorted[sorted.length - 1 - skip]];
  if (least < greatest) return [least, greatest];
  if (least > greatest) return log ? [1, 10] : [0, 1];
  return log ? [least / 2, least * 2] : [least - Math.max(1, Math.abs(least)) / 2, least + Math.max(1, Math.abs(least)) / 2];
}

// A function from a value to its share of the range.
export function sharesOf([low, high], log) {
  if (!log) return (value) => (value - low) / (high - low);
  const start = Math.log(low), span = Math.log(high) - start;
  return (value) => (value > 0 ? (Math.log(value) - start) / span : value <= 0 ? -Infinity : NaN);
}

export function paint(values, [height, width], share, map) {
  const image = new ImageData(width, height), out = new Uint32Array(image.data.buffer);
  const colours = palette(map), missing = nanColour(map);
  for (let i = 0; i < values.length; i++) {
    const level = share(values[i]) * 255;
    out[i] = level !== level ? missing : colours[level <= 0 ? 0 : level >= 255 ? 255 : Math.round(level)];
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
