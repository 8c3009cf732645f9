// The pointer on a plot: the exact value under it, zooming, panning, and a click for a profile.
import { byId, make } from "./dom.js";
import { Plot } from "./plot.js";
import { askJson, latestOnly, pixels } from "./server.js";

function moveAxis(axis, from, span) {
  span = Math.max(Math.min(span, axis.size), Math.min(2, axis.size));
  axis.from = Math.max(0, Math.min(from, axis.size - span));
  axis.to = Math.min(axis.from + span, axis.size);
}

export class Pointer {
  constructor(plot, { current, moved }) {
    Object.assign(this, { plot, current, nextValue: latestOnly(), profilePlot: new Plot(byId("profile-plot")) });
    const { canvas } = plot, sides = () => ["x", "y"].filter((side) => plot.scene[side]);
    let grip;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const at = plot.locate(event), factor = Math.exp(Math.max(-0.6, Math.min(0.6, event.deltaY / 300)));
      for (const side of sides()) {
        const axis = plot.scene[side];
        moveAxis(axis, at[side] - (at[side] - axis.from) * factor, (axis.to - axis.from) * factor);
      }
      moved();
    }, { passive: false });
    canvas.onpointerdown = (event) => {
      grip = { ...plot.locate(event), screen: [event.offsetX, event.offsetY] };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      this.event = event;
      if (!grip?.inside) return this.showValue();
      grip.dragged ||= Math.hypot(event.offsetX - grip.screen[0], event.offsetY - grip.screen[1]) > 3;
      if (!grip.dragged) return;
      const at = plot.locate(event);
      for (const side of sides()) {
        const axis = plot.scene[side];
        moveAxis(axis, axis.from + grip[side] - at[side], axis.to - axis.from);
      }
      moved();
    };
    canvas.onpointerup = () => {
      if (grip?.inside && !grip.dragged && plot.scene.y) this.#pick(grip);
      grip = undefined;
    };
    canvas.onpointerleave = () => ((this.event = undefined), this.showValue());
    byId("profile-axis").onchange = () => this.showProfile();
    byId("profile-close").onclick = () => this.closeProfile();
  }

  #indices(at) {
    return new Map(["y", "x"].filter((side) => this.plot.scene[side]).map((side) => [this.plot.scene[side], Math.floor(at[side])]));
  }

  // A drawn pixel may stand for many elements, so the value comes from the server.
  async showValue() {
    const signal = this.nextValue(), readout = byId("readout"), at = this.event && this.plot.scene && this.plot.locate(this.event);
    if (!at?.inside || this.plot.canvas.hidden) return void (readout.textContent = "");
    const indices = this.#indices(at), place = [...indices].map(([axis, index]) => `${axis.label} ${index}`).join(", ");
    readout.textContent = `${place}: …`;
    try {
      const { rows } = await askJson("cells", this.current().query(indices), signal);
      if (!signal.aborted) readout.textContent = `${place}: ${rows[0][0]}`;
    } catch (error) {
      if (!signal.aborted) readout.textContent = error.message;
    }
  }

  #pick(at) {
    const slice = this.current(), select = byId("profile-axis"), before = this.picked && select.value;
    const axes = [...slice.others, slice.x, slice.y].filter((axis) => axis.size > 1);
    select.replaceChildren(...axes.map((axis) => make("option", { value: axis.number, selected: String(axis.number) === before }, axis.label)));
    this.picked = axes.length ? this.#indices(at) : undefined;
    this.showProfile();
  }

  closeProfile() {
    this.picked = undefined;
    byId("profile").hidden = true;
  }

  async showProfile() {
    const slice = this.current(), picked = this.picked, title = byId("profile-title");
    if (!picked || !slice.shown.every((axis) => picked.has(axis))) return this.closeProfile();
    byId("profile").hidden = false;
    const axis = slice.axes[byId("profile-axis").value];
    const query = { ...slice.query(new Map([...picked, [axis, ":"]]), [undefined, axis]), width: 1000 };
    const request = (this.profileRequest = pixels(query));
    title.textContent = `Profile at ${[...picked].map(([each, index]) => `${each.label} ${index}`).join(", ")}, along`;
    try {
      const data = await request.result;
      if (request !== this.profileRequest) return;
      this.profilePlot.draw({ x: { ...axis, from: 0, to: axis.size }, data, origin: [0, 0], log: slice.scale === "log" });
      byId("profile").dataset.ends = [data.values[0], data.values[data.shape[1] - 1]];
    } catch (error) {
      if (error.name !== "AbortError") title.textContent = error.message;
    }
  }
}
