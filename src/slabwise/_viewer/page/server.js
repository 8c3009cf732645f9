// Calls to the server. Aborting one stops its work there too.

// Where libhdf5 hangs or crashes, a new server takes over and refuses only that object. So a failure gets more tries.
const TRIES = 3;

export async function ask(route, query = {}, signal = undefined) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  for (let tries = 1; ; tries++) {
    const response = await fetch(`api/${route}?${new URLSearchParams(given)}`, { signal }).catch((error) => {
      if (error.name === "AbortError") throw error;
    });
    if (response?.ok) return response;
    if ((!response || response.status === 503) && tries < TRIES) continue;
    throw new Error(response ? await response.text() : "The server does not answer. Is slabwise view still running?");
  }
}

export const askJson = async (...call) => (await ask(...call)).json();

// A function that gives a fresh signal, and aborts the one that it gave before.
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

const KEPT_PLANES = 6, KEPT_MS = 20000; // briefly, since the file may change
const planes = new Map();

// Starts a request, or joins one under way. It ends at once if `keepOnly` leaves it out.
export function pixels(query) {
  const key = JSON.stringify(query);
  if (planes.get(key)?.doneAt < performance.now() - KEPT_MS) planes.delete(key);
  if (!planes.has(key)) {
    const entry = { controller: new AbortController(), job: crypto.randomUUID() };
    entry.result = ask("pixels", { ...query, job: entry.job }, entry.controller.signal).then(async (response) => {
      const { shape, bins, bytes } = JSON.parse(response.headers.get("X-Layout"));
      const values = new (bytes === 4 ? Float32Array : Float64Array)(await response.arrayBuffer());
      entry.doneAt = performance.now();
      return { shape, bins, values };
    });
    entry.result.catch(() => planes.get(key) === entry && planes.delete(key));
    planes.set(key, entry);
  }
  return planes.get(key);
}

export function keepOnly(query) {
  for (const [key, entry] of planes) {
    if (key === JSON.stringify(query) || (entry.doneAt && planes.size <= KEPT_PLANES)) continue;
    entry.controller.abort();
    planes.delete(key);
  }
}
