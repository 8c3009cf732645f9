// Animation: playing along an axis, and following a file that grows.
import { busy, byId, inputById, notice, sleep } from "./dom.js";
import { Call } from "./server.js";

const FOLLOW_MS = 300;

export class Player {
  /** The axis that is playing. @type {Axis | undefined} */
  axis;
  #plays = 0;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
  }

  /** Each frame is drawn before the next is due, so a slow file plays slowly and skips nothing. @param {Axis | undefined} axis */
  async toggle(axis) {
    const { session } = this, { slice } = session, play = ++this.#plays;
    this.axis = axis === this.axis ? undefined : axis;
    if (!slice || !axis) return;
    slice.active = axis;
    if (this.axis) slice.follow = false;
    while (this.axis && play === this.#plays && slice === session.slice && slice.fixed.includes(axis)) {
      axis.index = (axis.index + 1) % axis.size;
      const due = sleep(1000 / Number(inputById("rate").value) - 8);
      await session.changed("step");
      await due;
      await new Promise(requestAnimationFrame);
      if (!byId("message").hidden) break;
    }
    if (play !== this.#plays) return;
    this.axis = undefined;
    if (slice === session.slice) session.changed("step");
  }
}

/** Asks for the state of `path` for as long as `isWanted`, and calls `changed` with the first and with each that differs.
 * @param {string} path @param {() => boolean} isWanted @param {() => number[]} scanned the axes along which it looks for the newest frame
 * @param {(latest: Latest, before?: Latest) => Promise<unknown>} changed */
export async function follow(path, isWanted, scanned, changed) {
  /** @type {Latest | undefined} */
  let before;
  async function look() {
    const startedAt = performance.now(), axes = scanned(), known = String(axes) === String(before?.axes) ? before : undefined;
    /** @type {Latest} */
    const latest = { ...await new Call("latest", { path, axes: String(axes), settled: known?.newest[0] }).result, axes };
    const pause = Math.max(FOLLOW_MS, 2 * (performance.now() - startedAt)); // a pattern of many files takes long to look at
    if (isWanted() && latest.mark !== known?.mark) await changed(latest, known);
    before = latest;
    notice("follow");
    return pause;
  }
  for (let pause = FOLLOW_MS, isFirst = true; isWanted(); isFirst = false, await sleep(pause)) {
    try {
      pause = await (isFirst ? busy(look()) : look());
    } catch (error) {
      before = undefined; // as when a scan begins again
      if (isWanted()) notice("follow", /** @type {Error} */ (error).message);
    }
  }
  notice("follow");
}
