// Draws a scene on a canvas: a picture, three sections, or lines. It also turns the pointer into indices.
import { ABOVE, BELOW, flagColour, MINUS_INFINITY, MISSING, paint, PLUS_INFINITY } from "./colours.js";
import { clamp } from "./dom.js";
import { drawColourBar, drawKeyRows, keysFor } from "./legend.js";
import { Pen } from "./pen.js";
import { extremes } from "./ranges.js";
import { lineRuler, rulerFor, sharesOf, valueTicks } from "./rulers.js";
import { framesOf } from "./scenes.js";
import { schemeTableau10 } from "./vendor/d3.js";

const TOP = 30, BOTTOM = 50, LEGEND = 124, GAP = 12, RING = 8;
/** @typedef {{pane: Pane, box: Box, x: Ruler, y?: Ruler, shownAt: (left: number, top: number) => Partial<Spot>}} Placed */

// The margins do not depend on fetched data, so a picture can be requested at its final size and never moves.
const leftMargin = (/** @type {Axis} */ axis) => (axis.wordy ? 104 : axis.coordinates || axis.size > 1e6 ? 76 : 62);
const titleOf = (/** @type {Axis} */ { title, units, coordinates }, /** @type {unknown} */ hasTicks) =>
  coordinates && !hasTicks ? `${title} (index)` : units ? `${title} (${units})` : title;

export class Plot {
  /** @type {Scene | undefined} */
  scene;
  /** @type {Placed[]} */
  #placed = [];

  /** @param {HTMLElement} canvas */
  constructor(canvas) {
    this.canvas = /** @type {HTMLCanvasElement} */ (canvas);
  }

  /** Where a picture lies, and with `z` the sections on its right and below it. @param {Axis} y @param {Axis} x @param {Axis} [z] @returns {Box[]} */
  boxes(y, x, z) {
    const margin = Math.max(leftMargin(y), z ? leftMargin(z) : 0), gap = z ? GAP : 0;
    const roomX = Math.max(this.canvas.clientWidth - margin - LEGEND - gap, 20), roomY = Math.max(this.canvas.clientHeight - TOP - BOTTOM - gap, 20);
    const [deepX, deepY] = [x, y].map((axis) => (z ? clamp(z.size / axis.size, 0.35, 1) : 0)), aspect = x.size / y.size;
    let width = roomX / (1 + deepX), height = roomY / (1 + deepY);
    if (aspect > 0.25 && aspect < 4) [width, height] = [Math.min(width, height * aspect), Math.min(height, width / aspect)]; // square pixels
    const left = Math.round(margin + (roomX - width * (1 + deepX)) / 2), top = Math.round(TOP + (roomY - height * (1 + deepY)) / 2);
    const main = { left, top, width: Math.floor(width), height: Math.floor(height) };
    const beside = { ...main, left: left + main.width + GAP, width: Math.floor(width * deepX) };
    return z ? [main, beside, { ...main, top: top + main.height + GAP, height: Math.floor(height * deepY) }] : [main];
  }

  /** The pointer's place in the pane under it, or in a given one. @param {MouseEvent} event @param {Pane} [within] @returns {Spot | undefined} */
  locate({ offsetX, offsetY }, within) {
    for (const { pane, box, x, y, shownAt } of this.#placed) {
      const across = (offsetX - box.left) / box.width, down = (offsetY - box.top) / box.height;
      const inside = across >= 0 && across < 1 && down >= 0 && down < 1;
      if (within ? pane.x !== within.x || pane.y !== within.y : !inside) continue;
      const narrowed = (/** @type {number} */ factor) => /** @type {Pair} */ ([0, 1].map((end) => x.place(across + (end - across) * factor)));
      const places = new Map(pane.y && y ? [[pane.y, y.place(down)]] : []);
      return { pane, inside, places: places.set(pane.x, x.place(across)), ...shownAt(offsetX, offsetY), ...(y ? {} : { narrowed }) };
    }
  }

  draw(scene = this.scene) {
    this.scene = scene;
    if (!scene || !this.canvas.clientWidth) return;
    const pen = new Pen(this.canvas);
    pen.text(scene.title, 12, 13, "left", { colour: pen.ink, room: pen.width - 24 });
    this.#placed = scene.panes[0].y ? drawPictures(pen, scene, this) : [drawLines(pen, scene)];
    for (const placed of this.#placed) pen.within(placed.box, () => drawMarks(pen, placed, scene.marks));
    this.canvas.ariaLabel = scene.title;
    this.canvas.dataset.boxes = JSON.stringify(this.#placed.map(({ box }) => box));
  }
}

/** @param {Pen} pen @param {{pane: Pane, box: Box, x: Ruler}} placed */
function drawXAxis(pen, { pane, box, x }) {
  pen.ticksBelow(box, x.ticks);
  const down = pane.x.wordy ? 40 : 32, others = pane.lines?.slice(1).map(({ axis }) => titleOf(axis, true)).filter(() => pane.x.coordinates) ?? [];
  pen.text([...new Set([titleOf(pane.x, pane.xSamples || pane.frames[0].line?.isPlaced), ...others])].join(", "), box.left + box.width / 2, box.top + box.height + down, "center", { colour: pen.ink, room: box.width + 20 });
}

/** @param {Pen} pen @param {Box} box @param {Tick[]} ticks @param {string} title @param {number} margin */
function drawYAxis(pen, box, ticks, title, margin) {
  const widest = Math.min(Math.max(0, ...ticks.map(({ text }) => pen.measure(text))), margin - 26);
  pen.ticksBeside(box, ticks, margin - 26);
  pen.text(title, box.left - widest - 18, box.top + box.height / 2, "center", { colour: pen.ink, room: box.height + 20, angle: -Math.PI / 2 });
}

/** @param {Pen} pen @param {Scene} scene @param {Plot} plot @returns {Placed[]} */
function drawPictures(pen, scene, plot) {
  const { panes, look } = scene, { context } = pen, boxes = plot.boxes(panes[0].y ?? panes[0].x, panes[0].x, panes[1]?.x);
  let flags = 0;
  const placed = panes.map((pane, n) => {
    const box = boxes[n], rows = pane.y ?? pane.x, painting = paint(pane.frames, look), { image } = painting;
    const x = rulerFor(pane.x, pane.xSamples), y = rulerFor(rows, pane.ySamples, pane.flipped);
    const atX = (/** @type {number} */ bin) => box.left + x.share(pane.origin[1] + bin * pane.step[1]) * box.width;
    const atY = (/** @type {number} */ bin) => box.top + y.share(pane.origin[0] + bin * pane.step[0]) * box.height;
    const [wide, tall] = [atX(1) - atX(0), atY(1) - atY(0)];
    const rings = (Math.min(wide, Math.abs(tall)) < RING ? painting.rings : []).map(([pixel, flag]) => ({ row: Math.floor(pixel / image.width), column: pixel % image.width, flag }));
    /** A pixel shows one of the elements that it covers, and one that is too small to point at is found by its ring.
     * @type {Placed["shownAt"]} */
    const shownAt = (left, top) => {
      const distance = (/** @type {typeof rings[0]} */ { row, column }) => Math.hypot(atX(column + 0.5) - left, atY(row + 0.5) - top);
      const [ring] = rings.filter((each) => Math.min(wide, Math.abs(tall)) < 3 && distance(each) <= RING + 2).sort((a, b) => distance(a) - distance(b));
      if (!ring && (pane.level || pane.frames.length > 1)) return {};
      const row = ring?.row ?? clamp(Math.floor((top - atY(0)) / tall), 0, image.height - 1), column = ring?.column ?? clamp(Math.floor((left - atX(0)) / wide), 0, image.width - 1);
      const flag = ring?.flag ?? pane.frames[0].flags?.[row * image.width + column] ?? 0, covered = new Map();
      [row, column].forEach((bin, side) => {
        const axis = side ? pane.x : rows, start = pane.origin[side] + bin * pane.step[side];
        covered.set(axis, [Math.min(Math.floor(start), axis.size - 1), Math.min(Math.ceil(start + pane.step[side]), Math.ceil(axis.to))]);
      });
      return { covered, isLeast: !(flag & PLUS_INFINITY) && Boolean(flag & (BELOW | MINUS_INFINITY)) };
    };
    flags |= painting.flags;
    pen.within(box, () => {
      context.save();
      context.imageSmoothingEnabled = false;
      context.transform(wide, 0, 0, tall, atX(0), atY(0));
      context.drawImage(image, 0, 0);
      context.restore();
      for (const { row, column, flag } of rings) {
        context.beginPath();
        context.arc(atX(column + 0.5), atY(row + 0.5), RING, 0, 2 * Math.PI);
        Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 }).stroke();
        Object.assign(context, { strokeStyle: flagColour(look.map, flag), lineWidth: 2 }).stroke();
      }
    });
    pen.outline(box);
    if (n || panes.length === 1) drawXAxis(pen, { pane, box, x }); // sections share their ticks
    if (n !== 1) drawYAxis(pen, box, y.ticks(box.height / 55), titleOf(rows, pane.ySamples), leftMargin(rows));
    return { pane, box, x, y, shownAt };
  });
  const [{ top }] = boxes, right = Math.max(...boxes.map((box) => box.left + box.width)), bottom = Math.max(...boxes.map((box) => box.top + box.height));
  drawColourBar(pen, scene, { left: right + 16, top, width: LEGEND - 20, height: bottom - top }, keysFor(scene, framesOf(panes), flags));
  return placed;
}

/** @param {Pen} pen @param {Scene} scene @returns {Placed} */
function drawLines(pen, scene) {
  const { look, quantity, panes: [pane] } = scene, { frames, lines = [] } = pane, [least, greatest] = extremes(frames);
  const colours = [pen.accent, ...schemeTableau10.slice(1)], isMixed = lines.some((line) => line.quantity.units !== quantity.units);
  let flags = (greatest > look.range[1] ? ABOVE : 0) | (least < look.range[0] ? BELOW : 0);
  for (const frame of frames) frame.flags?.forEach((flag) => (flags |= flag));
  /** @type {import("./legend.js").Key[]} */
  const names = lines.length > 1 ? lines.map(({ name, quantity: { units } }, n) => [units && isMixed ? `${name} (${units})` : name, colours[n]]) : [];
  const keys = [...names, ...(pane.omitted ?? []).map((text) => /** @type {[string]} */ ([text])), ...keysFor(scene, frames, flags)], beside = 32 + pen.measure(scene.title);
  const fitsBeside = keys.reduce((right, [text, colour]) => right + pen.measure(text) + (colour ? 31 : 14), beside) < pen.width;
  const [keysLeft, keysTop] = fitsBeside ? [beside, 4] : [12, 22];
  const top = keysTop + 6 + drawKeyRows(pen, keys, { left: keysLeft, top: keysTop, width: pen.width - keysLeft - 12, height: 0 });
  const height = Math.max(pen.height - top - BOTTOM + (pane.x.wordy ? 0 : 8), 20), inset = 5 / height, share = sharesOf(look);
  const down = (/** @type {number} */ part) => 1 - inset - part * (1 - 2 * inset);
  const ticks = valueTicks(look, quantity, height / 40).map((tick) => ({ ...tick, share: down(tick.share) }));
  const left = clamp(Math.ceil(Math.max(0, ...ticks.map(({ text }) => pen.measure(text))) / 20) * 20 + 28, 68, 160);
  const box = { left, top, width: Math.max(pen.width - left - 20, 20), height };
  const x = lineRuler(pane, look.logX);
  for (const tick of ticks) pen.fill({ ...box, top: Math.round(top + tick.share * height), height: 1 }, pen.grid);
  const atX = (/** @type {number} */ coordinate) => left + x.at(coordinate) * box.width;
  const atY = (/** @type {number} */ value) => top + clamp(down(share(value)), -10, 10) * height;
  pen.within(box, () => {
    frames.forEach((frame, n) => drawGaps(pen, frame, n ? { ...box, top: top + height - 4 * n, height: 4 } : box, atX, flagColour(look.map, MISSING)));
    for (let n = frames.length; n--;) drawLine(pen, frames[n], box, atX, atY, colours[n], look);
  });
  /** Where a column of pixels has many points, the pointer is on the nearer end of their range. @type {Placed["shownAt"]} */
  const shownAt = (across, below) => {
    const [{ line, values, shape: [, count] }] = frames, coordinate = x.coordinate((across - left) / box.width);
    const near = line && frames[0].bins[1] > 1 ? [...line.firsts.keys()].filter((n) => Math.abs(atX(line.firsts[n]) - across) <= 1.5) : [];
    if (!line || !near.length) return { coordinate };
    const [high, low] = [0, count].map((row) => near.map((n) => atY(values[row + n])).filter(Number.isFinite));
    return { coordinate, covered: new Map([[pane.x, [line.starts[near[0]], line.starts[near[near.length - 1] + 1]]]]), isLeast: 2 * below > Math.min(...high) + Math.max(...low) };
  };
  pen.outline(box);
  drawXAxis(pen, { pane, box, x });
  drawYAxis(pen, box, ticks, quantity.units, left);
  return { pane, box, x, shownAt };
}

/** Missing data is a band, however narrow it is. @param {Pen} pen @param {Frame} frame @param {Box} box
 * @param {(coordinate: number) => number} atX @param {string} colour */
function drawGaps(pen, { flags, line }, box, atX, colour) {
  line?.firsts.forEach((first, i) => {
    if (!((flags?.[i] ?? 0) & MISSING)) return;
    const [start, end] = [atX(first), atX(line.lasts[i])], steps = [start - atX(line.lasts[i - 1]), atX(line.firsts[i + 1]) - end].map(Math.abs);
    const [before, after] = steps.map((step, side) => ((flags?.[i + 2 * side - 1] ?? 0) & MISSING ? step : Math.min(...steps.filter(Number.isFinite), box.width)) / 2);
    const left = Math.floor(Math.min(start, end) - (atX(line.extent[0]) > atX(line.extent[1]) ? after : before));
    pen.fill({ ...box, left, width: Math.max(Math.ceil(Math.abs(end - start) + before + after) + 1, 3) }, colour);
  });
}

/** A value that is infinite or out of range is a mark on the edge.
 * @param {Pen} pen @param {Frame} frame @param {Box} box @param {(coordinate: number) => number} atX @param {(value: number) => number} atY
 * @param {string} colour @param {Look} look */
function drawLine(pen, { values, flags, line, shape: [, count] }, box, atX, atY, colour, { range, map }) {
  const { firsts, lasts } = /** @type {LineBins} */ (line), path = new Path2D(), dots = new Path2D();
  const hasDots = Math.abs(atX(lasts[count - 1]) - atX(firsts[0])) > 6 * count;
  for (let i = 0, isJoined = false; i < count; i++) {
    const x = (atX(firsts[i]) + atX(lasts[i])) / 2, high = values[i], low = values[count + i], flag = flags?.[i] ?? 0;
    const over = (flag & PLUS_INFINITY) | (high > range[1] ? ABOVE : 0), under = (flag & MINUS_INFINITY) | (low < range[0] ? BELOW : 0);
    if (over) pen.fill({ left: x - 3, top: box.top, width: 6, height: 8 }, flagColour(map, over));
    if (under) pen.fill({ left: x - 3, top: box.top + box.height - 8, width: 6, height: 8 }, flagColour(map, under));
    const isDrawn = Number.isFinite(high + x);
    if (isDrawn) {
      // It runs from the last point of one bin to the first of the next, which may lie far away.
      const first = values[2 * count + i], last = values[3 * count + i];
      if (isJoined && !Number.isNaN(values[3 * count + i - 1] + first)) path.lineTo(x, atY(first));
      else path.moveTo(x, atY(high));
      for (const value of high === low ? [] : [high, low, last]) if (!Number.isNaN(value)) path.lineTo(x, atY(value));
      if (hasDots || !isJoined) dots.rect(x - 1.5, atY(high) - 1.5, 3, 3);
    }
    isJoined = isDrawn;
  }
  Object.assign(pen.context, { strokeStyle: colour, fillStyle: colour, lineWidth: count > box.width / 2 ? 1 : 1.5, lineJoin: "bevel" });
  pen.context.stroke(path);
  pen.context.fill(dots);
}

/** @param {Pen} pen @param {Placed} placed @param {Map<Axis, Pair>} marks */
function drawMarks(pen, { pane, box, x, y }, marks) {
  const across = marks.get(pane.x)?.map((place) => box.left + x.share(place) * box.width);
  const down = pane.y && y && marks.get(pane.y)?.map((place) => box.top + y.share(place) * box.height).sort((a, b) => a - b);
  if (!across) return;
  if (!down) return pen.fill({ ...box, left: Math.round((across[0] + across[1]) / 2), width: 1 }, pen.muted);
  const [width, height] = [across, down].map(([start, stop]) => Math.max(stop - start, 7));
  const mark = { left: (across[0] + across[1] - width) / 2, top: (down[0] + down[1] - height) / 2, width, height };
  const middle = { left: Math.round(mark.left + width / 2), top: Math.round(mark.top + height / 2) };
  if (marks.size > 2) { // the other two sections
    pen.fill({ ...box, left: middle.left, width: 1 }, "#fff8");
    pen.fill({ ...box, top: middle.top, height: 1 }, "#fff8");
  }
  pen.outline(mark, "#000", 3);
  pen.outline(mark, "#fff", 1.5);
}
