// Binned planes from the server. Those that come next along an axis are read ahead, many to a request.
import { Call, ServerError } from "./server.js";

const TYPES = { u1: Uint8Array, i1: Int8Array, u2: Uint16Array, i2: Int16Array, u4: Uint32Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };
const RUNS_AHEAD = 3, RUNS_KEPT = 7, KEPT_MS = 20000; // briefly, since the file may change

/** `run` is how many frames the server suggests for one request. @param {Response} response @returns {Promise<{frames: Frame[], run: number}>} */
export async function parseFrames(response) {
  const { shape: [count, ...shape], dtype, bins, least, greatest, floor, leastAt, run, line } = JSON.parse(response.headers.get("X-Layout") ?? "");
  const bytes = await response.arrayBuffer(), Type = TYPES[/** @type {keyof typeof TYPES} */ (dtype)], size = shape[0] * shape[1];
  const points = line ? shape[1] : 0, valuesAt = line ? 8 * (3 * points + 1) : 0, flagsAt = valuesAt + count * size * Type.BYTES_PER_ELEMENT;
  const numbers = new Float64Array(bytes, 0, valuesAt / 8);
  if (line) Object.assign(line, { starts: numbers.subarray(0, points + 1), firsts: numbers.subarray(points + 1, -points), lasts: numbers.subarray(-points) });
  const frames = Array.from({ length: count }, (_, n) => ({
    shape, bins, dtype, least: least[n], greatest: greatest[n], floor: floor[n], line, leastAt: leastAt[n],
    values: new Type(bytes, valuesAt + n * size * Type.BYTES_PER_ELEMENT, size),
    flags: bytes.byteLength > flagsAt ? new Uint8Array(bytes, flagsAt + n * size, size) : undefined,
  }));
  return { frames, run };
}

/** @typedef {{start: number, stop: number, call: Call, doneAt?: number}} Run */

/** Planes that differ only in their index along one axis. */
export class Series {
  /** @type {Run[]} */
  #runs = [];
  #key = "";
  #index = 0;
  #runLength = 1;

  clear() {
    this.#keep(() => false);
    this.#runLength = 1;
  }

  /** @param {(run: Run) => boolean} isWanted */
  #keep(isWanted) {
    for (const run of this.#runs) if (!isWanted(run)) run.call.controller.abort();
    this.#runs = this.#runs.filter((run) => !run.call.controller.signal.aborted);
  }

  #holding = (/** @type {number} */ index) => this.#runs.find((run) => run.start <= index && index < run.stop);

  /** @param {Query} query @param {number} start @param {number} stop */
  #request(query, start, stop) {
    const call = new Call("pixels", { ...query, index: String(query.index).replace("*", `${start}:${stop}`) }, parseFrames);
    /** @type {Run} */
    const run = { start, stop, call };
    call.result.then((result) => {
      run.doneAt = performance.now();
      if (this.#runs.includes(run)) this.#runLength = result.run;
    }, () => this.#keep((each) => each !== run));
    this.#runs.push(run);
    return run;
  }

  /** The frames of a query. If its index has a "*", that stands for `index` among `size`, and there is one frame.
   * @param {Query} query @returns {Promise<Frame[]>} */
  async get(query, index = 0, size = 0) {
    const key = JSON.stringify(query), isBackward = key === this.#key && index < this.#index && this.#index - index < size / 2;
    if (key !== this.#key) this.clear();
    [this.#key, this.#index] = [key, index];
    this.#keep((run) => !run.doneAt || run.doneAt > performance.now() - KEPT_MS);
    if (!this.#holding(index)) this.#keep((run) => Boolean(run.doneAt));
    const run = this.#holding(index) ?? this.#request(query, index, index + 1);
    const { frames } = await run.call.watched().catch((error) => {
      if (run.stop - run.start === 1 || !(error instanceof ServerError) || key !== this.#key) throw error;
      this.#runLength = 1; // the damage may lie in another frame of the run
      return this.#request(query, index, index + 1).call.watched();
    });
    if (!size) return frames;
    if (key === this.#key && index === this.#index) this.#readAhead(query, run, size, isBackward);
    return [frames[frames.length > 1 ? index - run.start : 0]];
  }

  /** @param {Query} query @param {Run} current @param {number} size @param {boolean} isBackward */
  #readAhead(query, current, size, isBackward) {
    const wanted = [current], length = this.#runLength;
    for (let run = current; wanted.length <= RUNS_AHEAD; wanted.push(run)) {
      const next = isBackward ? run.start - 1 : run.stop;
      if (next < 0 || next >= size) break;
      const [start, stop] = isBackward ? [Math.max(next + 1 - length, 0), next + 1] : [next, Math.min(next + length, size)];
      run = this.#holding(next) ?? this.#request(query, start, stop);
    }
    const recent = this.#runs.slice(-RUNS_KEPT);
    this.#keep((run) => wanted.includes(run) || (Boolean(run.doneAt) && recent.includes(run)));
  }
}
