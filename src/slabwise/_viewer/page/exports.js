// The slice as a file, or as the Python that reads it.
import { all, baseName, busy, byId, make, notice, showText } from "./dom.js";
import { ask, searchFor } from "./server.js";

/** @param {Blob} blob @param {string} name */
function download(blob, name) {
  const link = make("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

/** @param {Promise<unknown>} work */
const reported = (work) => busy(work.then(() => notice("export"), (error) => notice("export", error.message)));

/** @param {Query} query @param {string} name @param {string} suffix */
export const saveData = (query, name, suffix) =>
  reported(ask("export", { ...query, suffix }, undefined, (response) => response.blob()).then((blob) => download(blob, name + suffix)));

/** The name says which slice it is: "counts[2,all,10-20]". @param {Slice} slice */
const nameFor = (slice) => baseName(slice.path) + slice.brackets().replace(/(?<=\d):/g, "-").replaceAll(":", "all").replaceAll(" ", "");

/** A picture in colour has its channels as a last axis. @param {Slice} slice @returns {Query} */
function queryFor(slice) {
  const { channels } = slice;
  return { ...slice.query(new Map(channels ? [[channels, [0, channels.size]]] : [])), along: channels?.number };
}

/** `drawn` settles when the canvas shows what the controls say.
 * @param {Session} session @param {import("./plot.js").Plot} plot @param {() => Promise<void>} drawn */
export function connectExports(session, plot, drawn) {
  const menu = byId("export-menu"), { canvas } = plot;
  /** The export has a column for each line that is drawn. @param {Slice} slice */
  async function saveLines(slice) {
    await drawn();
    const { lines = [], queries = [] } = (!canvas.hidden && plot.scene?.panes[0]) || {};
    const kept = lines.slice(1).map(({ name }, n) => [`kept${n}`, String(searchFor({ ...queries[n + 1], name }))]);
    await saveData({ ...queryFor(slice), name: lines[0]?.name, ...Object.fromEntries(kept) }, nameFor(slice), ".csv");
  }
  /** @param {Slice} slice */
  async function savePicture(slice) {
    await drawn();
    const name = `${nameFor(slice)}.png`, blob = await new Promise((resolve) => canvas.toBlob(resolve));
    if (canvas.hidden || slice !== session.slice) throw new Error("There is no picture to save.");
    download(blob, name);
  }
  menu.addEventListener("beforetoggle", () => {
    const { slice } = session;
    if (!slice) return;
    const part = slice.isZoomed ? "The zoomed part" : slice.view === "sections" ? "The first section" : "All of this slice";
    byId("export-part").textContent = `${part}: ${baseName(slice.path)}${slice.brackets()}`;
  });
  menu.addEventListener("toggle", () => menu.matches(":popover-open") && menu.querySelector("button")?.focus());
  menu.onkeydown = (event) => {
    const buttons = all("[data-export]:not([hidden])"), step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (step) event.preventDefault(), buttons.at((buttons.findIndex((each) => each === event.target) + step) % buttons.length)?.focus();
  };
  for (const button of all("[data-export]")) button.onclick = () => {
    const { slice } = session, kind = button.dataset.export ?? "";
    menu.hidePopover();
    if (!slice) return;
    if (kind === "python") reported(ask("python", queryFor(slice)).then((code) => showText("Python for this slice", code)));
    else if (kind === ".png") reported(savePicture(slice));
    else if (kind === ".csv" && slice.view === "line") busy(saveLines(slice));
    else saveData({ ...queryFor(slice), name: baseName(slice.path) }, nameFor(slice), kind);
  };
}
