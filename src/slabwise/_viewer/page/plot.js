// Draws an image or a line with its axes, and turns the pointer into indices. Element i covers [i, i + 1).
import { automaticRange, paint, sharesOf } from "./colours.js";

const MARGIN = { left: 74, top: 14, bottom: 46 };

export function short(value) {
  const size = Math.abs(value);
  return size && (size >= 1e6 || size < 1e-3) ? value.toExponential(2) : String(Number(value.toPrecision(6)));
}

function ticks(low, high, most, leastStep = 0) {
  const rough = Math.max((high - low) / Math.max(most, 2), leastStep), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), first = Math.ceil(low / step);
  return Array.from({ length: Math.min(Math.floor(high / step) - first + 1, 50) || 0 }, (_, i) => (first + i) * step);
}

function valueTicks([low, high], log, most) {
  const decades = log ? ticks(Math.log10(low), Math.log10(high), most, 1).map((power) => 10 ** power) : [];
  return decades.length > 1 ? decades : ticks(low, high, most);
}

export class Plot {
  // A scene has `x` and, for an image, `y`: each an axis with `from` and `to`. Its `data` starts at `origin`.
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
  }

  frame(scene) {
    const { clientWidth, clientHeight } = this.canvas;
    let width = Math.max(clientWidth - MARGIN.left - (scene.y ? 104 : 24), 10);
    let height = Math.max(clientHeight - MARGIN.top - MARGIN.bottom, 10);
    const room = width, aspect = scene.y && scene.x.size / scene.y.size;
    if (aspect > 0.25 && aspect < 4) [width, height] = [Math.min(width, height * aspect), Math.min(height, width / aspect)]; // square pixels
    return { left: Math.round(MARGIN.left + (room - width) / 2), top: MARGIN.top, width: Math.floor(width), height: Math.floor(height) };
  }

  // The pointer's place in indices, which may lie outside the frame.
  locate({ offsetX, offsetY }) {
    const { left, top, width, height } = this.frame(this.scene), { x, y } = this.scene;
    const across = (offsetX - left) / width, down = (offsetY - top) / height;
    const inside = across >= 0 && across < 1 && down >= 0 && down < 1;
    return { inside, x: x.from + across * (x.to - x.from), y: y && y.from + down * (y.to - y.from) };
  }

  draw(scene) {
    const { canvas, pen } = this, style = getComputedStyle(canvas), colour = (name) => style.getPropertyValue(name);
    this.scene = scene;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = colour("--page");
    pen.fillRect(0, 0, canvas.clientWidth, canvas.clientHeight);
    const frame = this.frame(scene), { left, top, width, height } = frame, { x, y, log, data } = scene;
    canvas.dataset.frame = JSON.stringify(frame);
    const atX = (index) => left + ((index - x.from) / (x.to - x.from)) * width;
    const atY = (index) => top + ((index - y.from) / (y.to - y.from)) * height;

    const look = JSON.stringify([log, scene.map, scene.limits]);
    if (data.look !== look) { // panning reuses the painted image
      const automatic = automaticRange(data.values, log, y ? 0.005 : 0);
      const range = automatic.map((bound, end) => scene.limits?.[end] ?? bound);
      data.range = range[0] < range[1] && (!log || range[0] > 0) ? range : automatic;
      data.painted = y && paint(data.values, data.shape, sharesOf(data.range, log), scene.map);
      data.look = look;
    }
    const share = sharesOf(data.range, log), atValue = (value) => top + height - 4 - share(value) * (height - 8);
    pen.save();
    pen.beginPath();
    pen.rect(left, top, width, height);
    pen.clip();
    if (y) this.#image(scene, atX, atY);
    else this.#line(scene, atX, atValue, colour("--accent"));
    pen.restore();

    pen.font = "11px system-ui, sans-serif";
    pen.strokeStyle = pen.fillStyle = colour("--muted");
    pen.strokeRect(left - 0.5, top - 0.5, width + 1, height + 1);
    const indexTicks = (axis, room) => ticks(axis.from - 0.5, axis.to - 0.5, room, 1).filter((index) => index >= 0 && index < axis.size);
    const name = (axis, index) => (axis.values ? short(axis.values[index]) : String(index));
    for (const index of indexTicks(x, width / 90)) this.#tick(atX(index + 0.5), top + height, 0, 1, name(x, index));
    this.#title(x, left + width / 2, top + height + 34, 0);
    if (!y) return valueTicks(data.range, log, height / 45).forEach((value) => this.#tick(left, atValue(value), -1, 0, short(value)));
    for (const index of indexTicks(y, height / 60)) this.#tick(left, atY(index + 0.5), -1, 0, name(y, index));
    this.#title(y, left - 60, top + height / 2, -Math.PI / 2);
    this.#colourBar(scene, left + width + 16, top, height - 30, share);
  }

  #image({ data, origin }, atX, atY) {
    const [top, left] = origin, [rows, columns] = data.shape.map((count, axis) => count * data.bins[axis]);
    this.pen.imageSmoothingEnabled = false;
    this.pen.drawImage(data.painted, atX(left), atY(top), atX(left + columns) - atX(left), atY(top + rows) - atY(top));
  }

  #line({ data, origin }, atX, atValue, colour) {
    const { pen } = this, count = data.shape[1], bin = data.bins[1];
    const place = (value) => (Number.isNaN(value) ? NaN : Math.max(-1e4, Math.min(1e4, atValue(value))));
    pen.strokeStyle = pen.fillStyle = colour;
    pen.lineWidth = 1.4;
    pen.beginPath();
    for (let i = 0, joined = false; i < count; i++) {
      const at = atX(origin[1] + (i + 0.5) * bin), high = place(data.values[i]), low = place(data.values[count + i]);
      if (Number.isNaN(high)) { // NaN is a gap
        joined = false;
        continue;
      }
      pen[joined ? "lineTo" : "moveTo"](at, high);
      pen.lineTo(at, low);
      if (count <= 120 || !joined) pen.fillRect(at - 1.5, high - 1.5, 3, 3);
      joined = true;
    }
    pen.stroke();
  }

  #colourBar({ data, map, log }, left, top, height, share) {
    const { pen } = this, ramp = Float32Array.from({ length: 256 }, (_, i) => 1 - i / 255), same = (value) => value;
    pen.drawImage(paint(ramp, [256, 1], same, map), left, top, 14, height);
    for (const value of valueTicks(data.range, log, height / 55)) this.#tick(left + 14, top + (1 - share(value)) * height, 1, 0, short(value));
    if (!(data.hasNan ??= data.values.some(Number.isNaN))) return;
    pen.drawImage(paint([NaN], [1, 1], same, map), left, top + height + 16, 14, 14);
    this.#tick(left + 14, top + height + 23, 1, 0, "NaN");
  }

  #tick(x, y, dx, dy, text) {
    const { pen } = this;
    pen.fillRect(Math.round(x) + Math.min(dx * 4, 0), Math.round(y), dx ? 4 : 1, dy ? 4 : 1);
    pen.textAlign = ["right", "center", "left"][dx + 1];
    pen.textBaseline = dy ? "top" : "middle";
    pen.fillText(text, x + dx * 7, y + dy * 7);
  }

  #title({ label, units, values }, x, y, angle) {
    const { pen } = this;
    pen.save();
    pen.translate(x, y);
    pen.rotate(angle);
    Object.assign(pen, { textAlign: "center", textBaseline: "middle", font: "12px system-ui, sans-serif" });
    pen.fillText(units && values ? `${label} (${units})` : label, 0, 0);
    pen.restore();
  }
}
