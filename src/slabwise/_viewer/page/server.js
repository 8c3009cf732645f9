// Calls to the server, and their progress. Aborting one stops its work there too.
import { busy, byId } from "./dom.js";

const PROGRESS_MS = 300;
/** @type {Set<Call>} */
const awaited = new Set();

/** An error that may be temporary, as when the file is being repaired, so that trying again makes sense. */
export class ServerError extends Error {}
/** The array is no longer the one that was opened. */
export class Changed extends ServerError {}
export class Cancelled extends Error {}
/** Whether a request was aborted because a newer one replaced it. */
export const isSuperseded = (/** @type {unknown} */ error) => error instanceof DOMException && error.name === "AbortError";

/** @param {Query} query */
export function searchFor(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? false) !== false);
  return new URLSearchParams(given.map(([name, value]) => [name, value === true ? "1" : String(value)]));
}

export class Call {
  id = Math.random().toString(36).slice(2);
  controller = new AbortController();

  /** @param {string} route @param {Query} query @param {(response: Response) => Promise<any>} parse */
  constructor(route, query = {}, parse = (response) => response.json()) {
    const search = searchFor({ ...query, job: query.job ?? this.id }), { signal } = this.controller;
    this.result = fetch(`api/${route}?${search}`, { signal }).then(async (response) => {
      if (!response.ok) throw new (response.status === 413 ? Error : response.status === 409 ? Changed : ServerError)(await response.text());
      return parse(response);
    }).catch((error) => {
      signal.throwIfAborted();
      throw error instanceof TypeError ? new ServerError("The server does not answer. Is the viewer still running?") : error;
    });
    this.result.catch(() => {}); // nobody may ever wait for a frame that is read ahead
  }

  /** The result. If it takes long, the page shows its progress and offers to cancel it. */
  async watched() {
    const timer = setTimeout(() => (awaited.add(this), showProgress()), PROGRESS_MS);
    try {
      return await busy(this.result);
    } finally {
      clearTimeout(timer);
      awaited.delete(this);
      byId("working").hidden = !awaited.size;
    }
  }
}

/** @param {string} route @param {Query} [query] @param {AbortSignal} [signal] @param {(response: Response) => Promise<any>} [parse] */
export async function ask(route, query, signal, parse) {
  signal?.throwIfAborted();
  const call = new Call(route, query, parse);
  signal?.addEventListener("abort", () => call.controller.abort());
  const result = await call.watched();
  signal?.throwIfAborted();
  return result;
}

/** A function that gives a fresh signal, and aborts the one that it gave before. */
export function latestOnly() {
  let controller = new AbortController();
  return () => {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

let isPolling = false;

async function showProgress() {
  const bar = /** @type {HTMLProgressElement} */ (byId("progress"));
  byId("working").hidden = false;
  byId("cancel").onclick = () => awaited.forEach((call) => call.controller.abort(new Cancelled("Cancelled.")));
  if (isPolling) return;
  bar.removeAttribute("value");
  for (isPolling = true; awaited.size; await new Promise((resolve) => setTimeout(resolve, PROGRESS_MS))) {
    const { done } = await new Call("progress", { job: [...awaited][0].id }).result.catch(() => ({}));
    if (done) bar.value = done;
    else bar.removeAttribute("value");
  }
  isPolling = false;
}
