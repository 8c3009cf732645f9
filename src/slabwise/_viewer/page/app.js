// Opens what is picked in the tree or named in the address, and draws it again whenever it changes.
import { onBackOrForward, remember, savedView } from "./address.js";
import { buildControls } from "./controls.js";
import { baseName, busy, byId, readable, shortened, sleep } from "./dom.js";
import { connectExports } from "./exports.js";
import { showAttributes, showFileAttributes, showStorage } from "./info.js";
import { currentLine } from "./lines.js";
import { connectPanels, showPanel } from "./panels.js";
import { follow, Player } from "./player.js";
import { Plot } from "./plot.js";
import { Pointer } from "./pointer.js";
import { Profile } from "./profile.js";
import { Range } from "./range.js";
import { fetchScene, forgetFrames } from "./scenes.js";
import { ask, Changed, isSuperseded, latestOnly, ServerError } from "./server.js";
import { KEPT_LINES, Slice } from "./slice.js";
import { Table } from "./table.js";
import { connectToolbar, updateToolbar } from "./toolbar.js";
import { Tree } from "./tree.js";

const SETTLE_MS = 90, PATIENCE_MS = 250, RETRY_MS = 2000, EMPTY = "This array has no elements. It will be shown if it gets some.";
/** @type {Session} */
const session = { changed };
const nextDrawing = latestOnly(), nextOpening = latestOnly(), plot = new Plot(byId("plot")), tree = new Tree(pick);
const player = new Player(session), range = new Range(session), table = new Table(session), profile = new Profile(session);
const pointer = new Pointer(session, plot, moved, (event) => profile.placeAwayFrom(event));
let updateControls = () => {}, drawing = Promise.resolve(), drawingSince = 0, moves = 0, retry = 0;
/** @type {Promise<void> | undefined} */
let queued;
/** What is being followed. @type {unknown} */
let followed;

/** Shows a message in place of the plot or the table. @param {string} text */
function showMessage(text, isError = false) {
  clearTimeout(retry);
  Object.assign(byId("message-text"), { textContent: text, className: isError ? "bad" : "" });
  [byId("message").hidden, byId("again").hidden, byId("home").hidden] = [!text, !isError, !isError || Boolean(session.slice)];
  if (text) (plot.canvas.hidden = true), byId("note").replaceChildren(), byId("readout").replaceChildren();
}

/** Shows an error. If its cause may be temporary and a retry is cheap, it also retries by itself.
 * @param {unknown} error @param {() => unknown} again @param {number} startedAt */
function showError(error, again, startedAt) {
  if (isSuperseded(error)) return;
  showMessage(/** @type {Error} */ (error).message, true);
  byId("again").onclick = again;
  if (error instanceof ServerError && performance.now() - startedAt < RETRY_MS / 2) retry = setTimeout(again, RETRY_MS);
}

/** Cancels any opening in progress, and any planned retry. */
const beginOpening = () => (clearTimeout(retry), nextOpening());

async function draw() {
  const { slice } = session, signal = nextDrawing(), startedAt = (drawingSince = performance.now());
  if (!slice) return;
  clearTimeout(retry);
  byId("table").hidden = slice.view !== "table";
  try {
    if (slice.view === "table") {
      forgetFrames();
      plot.canvas.hidden = true;
      byId("note").textContent = slice.quantity.units && `Values are in ${slice.quantity.units}`;
      await table.show(slice, signal);
      return showMessage("");
    }
    plot.canvas.hidden = false;
    const held = player.axis && plot.scene?.panes[0].x === slice.x && plot.scene.look.log === (slice.scale === "log") ? plot.scene.look.range : undefined;
    const scene = await fetchScene(slice, plot, held);
    signal.throwIfAborted();
    showMessage("");
    plot.draw(scene);
    byId("note").textContent = scene.note;
    busy(pointer.showValue());
    busy(range.update(scene, { isPlaying: Boolean(player.axis) }));
  } catch (error) {
    if (!signal.aborted) showError(error, () => (error instanceof Changed ? busy(open(slice.address(), "restored")) : changed("restored")), startedAt);
  } finally {
    if (!signal.aborted) drawingSince = 0;
  }
}

/** @param {string} [kind] */
function changed(kind) {
  const { slice } = session;
  if (!slice) return drawing;
  if (slice.follow && followed !== slice) startFollowing(slice);
  slice.confine();
  updateToolbar(slice);
  updateControls();
  busy(profile.update());
  remember(slice.address(), kind);
  // While a slider is dragged, the frame being fetched is shown before the next is asked for, or none would ever appear.
  if (kind !== "step" || performance.now() - drawingSince > PATIENCE_MS) return (drawing = busy(draw()));
  return (queued ??= busy(Promise.race([drawing, sleep(PATIENCE_MS)]).then(() => ((queued = undefined), (drawing = draw())))));
}

/** Zooming redraws the loaded data at once, and fetches the detail when the pointer rests. */
function moved(kind = "zoom") {
  const move = ++moves;
  plot.draw();
  return busy(sleep(SETTLE_MS).then(() => (move === moves ? changed(kind) : undefined)));
}

async function drawn() {
  await moved("restored");
  for (let seen; seen !== (seen = queued ?? drawing) && !player.axis;) await seen;
}

/** The first axis goes to the newest frame. Another may be a choice, such as a channel, so it goes only if the writer is seen to move along it.
 * @param {Slice} slice */
async function startFollowing(slice) {
  const moving = new Set([0]), isWanted = () => followed === slice && slice.follow;
  followed = slice;
  await follow(slice.path, isWanted, () => slice.scanned.map((axis) => axis.number), async (latest, before) => {
    /** @type {Details} */
    const details = await ask("details", { path: slice.path }), { axes, newest } = latest;
    if (!isWanted()) return;
    const isAnother = details.axes?.length !== slice.axes.length || details.drawable !== slice.details.drawable;
    if (isAnother || details.axes.some((axis) => !axis.size)) return open(savedView(), "restored");
    if (newest.length < axes.length) return; // it was empty a moment ago, so the next look finds a change
    const hasMoved = String(newest) !== String(before?.newest), isContinued = before?.after === latest.before && (hasMoved || latest.isGrowing);
    const sizes = slice.axes.map((axis) => axis.size);
    slice.resize(details);
    axes.forEach((number, n) => {
      const axis = slice.axes[number], index = Math.min(newest[n], axis.size - 1), isUnfinished = axes[0] === 0 && index < axis.size - 1;
      if (isUnfinished || axis.size !== sizes[number] || (before?.newest.length && before.newest[n] !== newest[n])) moving.add(number);
      if (hasMoved && moving.has(number) && !slice.shown.includes(axis)) axis.index = index;
    });
    const [first] = slice.axes;
    if (slice.view === "table" && slice.shown[0] === first && (hasMoved || first.size !== sizes[0])) slice.corner[0] = axes[0] ? first.size - 1 : newest[0];
    profile.outdate(axes[0], isContinued ? before.newest[0] ?? 0 : 0);
    showStorage(details);
    forgetFrames();
    await changed("growth");
  });
  if (followed === slice) followed = undefined;
}

/** @param {string} path */
function clear(path) {
  session.slice = plot.scene = followed = player.axis = undefined;
  nextDrawing();
  forgetFrames();
  profile.update();
  byId("path").replaceChildren(shortened(path));
  for (const id of ["axes", "steps", "storage", "attributes", "attributes-of", "notices", "long-name"]) byId(id).replaceChildren();
  for (const id of ["tools", "actions", "table", "array-info", "histogram-panel", "more-attributes", "file-attributes"]) byId(id).hidden = true;
  busy(tree.reveal(path));
}

/** An array that is still empty is watched, since a scan may be about to start. @param {Details} details @param {URLSearchParams} saved */
function showEmpty({ path }, saved) {
  const token = (followed = {}), later = new URLSearchParams(saved);
  later.set("path", path), later.set("follow", "true");
  showMessage(EMPTY);
  follow(path, () => followed === token, () => [], async ({ shape }) => shape.every(Boolean) && open(later, "restored"));
}

/** @param {URLSearchParams} saved @param {string} [kind] @param {Details} [known] @returns {Promise<void>} */
async function open(saved, kind, known) {
  const signal = beginOpening(), startedAt = performance.now(), before = session.slice;
  try {
    if (!saved.has("path") || !byId("file").title) {
      const start = await ask("start", {}, signal);
      Object.assign(byId("file"), { textContent: (document.title = baseName(start.source)), title: readable(start.source) });
      if (!saved.has("path")) saved.set("path", start.path);
    }
    /** @type {Details} */
    const details = known ?? await ask("details", { path: saved.get("path") }, signal);
    if (details.plot) return await open(new URLSearchParams({ path: details.plot }), kind);
    clear(details.path);
    showAttributes(details);
    showFileAttributes(details);
    const isArray = details.kind === "dataset";
    if (isArray) (byId("array-info").hidden = false), showStorage(details);
    if (!isArray || details.axes.some((axis) => !axis.size)) {
      remember(new URLSearchParams({ path: details.path }), kind);
      return isArray ? showEmpty(details, saved) : (showPanel("names", true), showMessage("Pick a file or an array in the tree."));
    }
    const slice = (session.slice = new Slice(details, saved));
    if (!saved.has("view") && slice.view === "line") {
      const inherited = kind !== "restored" && before?.view === "line" ? before.kept.filter(({ path }) => !before.details.companions.includes(path)) : [];
      slice.kept = [...inherited, ...details.companions.map((path) => currentLine(slice, path))].slice(0, KEPT_LINES);
    }
    byId("long-name").textContent = details.title;
    updateControls = buildControls(session, slice, player);
    byId("tools").hidden = byId("actions").hidden = false;
    range.begin();
    await changed(kind);
  } catch (error) {
    if (signal.aborted) return;
    if (!byId("tools").hidden || byId("path").textContent !== readable(saved.get("path") ?? "")) clear(saved.get("path") ?? "");
    if (saved.has("path")) remember(saved, kind);
    showError(error, () => busy(open(saved, "restored")), startedAt);
  }
}

/** A group that has no plot of its own shows its attributes, and leaves the plot as it is. @param {string} path */
async function pick(path) {
  const signal = beginOpening(), saved = new URLSearchParams({ path });
  /** @type {Details | undefined} */
  const details = await ask("details", { path }, signal).catch(() => undefined); // `open` meets the error again, and shows it
  if (signal.aborted) return;
  const isShown = session.slice && session.slice.path === (details?.plot ?? path);
  if (details && (isShown || (details.kind !== "dataset" && !details.plot))) showAttributes(details);
  else await busy(open(saved, undefined, details));
}

byId("home").onclick = () => busy(open(new URLSearchParams()));
connectPanels(() => tree.scrollToCurrent());
connectToolbar(session, range, player);
connectExports(session, plot, drawn);
onBackOrForward(() => busy(open(savedView(), "restored")));
new ResizeObserver(() => session.slice && moved("restored")).observe(byId("stage"));
matchMedia("(prefers-color-scheme: dark)").onchange = () => (plot.draw(), profile.plot.draw());
busy(open(savedView(), "restored"));
