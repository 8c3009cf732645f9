// Text from a file enters the page only as text nodes.

const BRIEF = 300; // the server cuts longer text

export const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
export const inputById = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
export const all = (/** @type {string} */ selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
export const sleep = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The server sends a byte that is not UTF-8 as NUL and its hex. */
export const readable = (/** @type {string} */ name) => name.replaceAll("\0", "\\x");
export const baseName = (/** @type {string} */ path) => readable(path.split("/").findLast(Boolean) ?? "/");

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, properties?: Partial<HTMLElementTagNameMap[K]>, ...children: (Node | string)[]) => HTMLElementTagNameMap[K]} */
export const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

/** An element for a name that is shortened in the middle if it does not fit, since names in a series differ at the end. @param {string} name */
export function shortened(name) {
  const letters = [...readable(name)], parts = [letters.slice(0, -10), letters.slice(-10)];
  return make("span", { className: "name", title: readable(name) }, ...parts.map((part) => make("span", {}, part.join(""))));
}

let pending = 0;

/** The page counts as busy until this is settled. @template T @param {Promise<T>} promise */
export async function busy(promise) {
  document.body.ariaBusy = String(++pending > 0);
  try {
    return await promise;
  } finally {
    setTimeout(() => (document.body.ariaBusy = String(--pending > 0))); // after what follows has begun
  }
}

/** Shows a problem over the plot until it is dismissed, or until its `cause` is given with no text. @param {string} cause */
export function notice(cause, text = "") {
  document.getElementById(`notice-${cause}`)?.remove();
  const dismiss = make("button", { ariaLabel: "Dismiss", onclick: () => notice(cause) }, "×");
  if (text) byId("notices").append(make("p", { id: `notice-${cause}` }, make("span", {}, text), dismiss));
}

/** @param {string} title @param {string} text */
export function showText(title, text) {
  byId("dialog-title").textContent = title;
  byId("dialog-text").textContent = text;
  // Where the clipboard is refused, the text is left selected for Ctrl-C.
  byId("copy").onclick = () => (getSelection()?.selectAllChildren(byId("dialog-text")), navigator.clipboard?.writeText(text).catch(() => {}));
  /** @type {HTMLDialogElement} */ (byId("dialog")).showModal();
}

/** Text of at most that many letters, with a button for the whole if it is longer.
 * @param {string} text @param {number} letters @param {string} title @param {() => Promise<string>} whole */
export function expandable(text, letters, title, whole, lettersOf = (/** @type {string} */ part) => part.length) {
  if (lettersOf(text) <= letters && text.length <= BRIEF && !text.includes("\n")) return [text];
  const onclick = async () => {
    const full = await whole().catch((error) => error.message), limit = 2 ** 20;
    showText(title + ([...full].length > limit ? ` (its first ${limit.toLocaleString("en")} characters)` : ""), full);
  };
  const start = [...text.split("\n")[0]].slice(0, letters - 3);
  while (start.length && lettersOf(start.join("")) > letters - 3) start.pop();
  return [start.join(""), make("button", { className: "expand", title: "This is cut short. Show all of it", onclick }, "…")];
}

/** A field that applies its text on Enter or on leaving, never half typed. `show` leaves what is being typed alone.
 * @param {HTMLInputElement} input @param {() => void} apply */
export function field(input, apply) {
  let isTyping = false;
  input.oninput = () => (isTyping = true);
  input.onchange = () => ((isTyping = false), apply());
  input.onblur = () => (isTyping = false);
  return { input, show: (/** @type {number | string} */ value) => void (isTyping || input.ariaInvalid || (input.value = String(value))) };
}

/** A number as people type it, or an Error that says why not. @param {string} typed */
export function parseNumber(typed) {
  const text = typed.normalize("NFKC").replace(/[−–]/g, "-").replace(/(?<=\d)[\s_'’](?=\d{3})/g, "").trim();
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text))
    throw new Error(`“${text}” could be ${text.replace(",", "")} or ${text.replace(",", ".")}. Type one of those.`);
  const plain = /^[+-]?\d{1,3}(,\d{3})+(\.\d*)?$/.test(text) && !/^[+-]?0,/.test(text) ? text.replaceAll(",", "") : text.replace(",", ".");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain) || !Number.isFinite(Number(plain))) throw new Error(`“${text}” is not a number.`);
  return Number(plain);
}

/** A whole number up to `most`. A negative one counts from `size`, as in Python. @param {string} typed @param {number} size */
export function parseIndex(typed, size, most = size - 1) {
  const number = parseNumber(typed.replace(/(?<=\d)[,.](?=\d{3}\b)/g, "")), index = number < 0 ? number + size : number;
  if (!Number.isInteger(index) || index < 0 || index > most) throw new Error(`“${typed.trim()}” is not a whole number from 0 to ${most}.`);
  return index;
}

/** Runs `apply`, and marks the inputs and shows the reason if it throws.
 * @param {string} cause @param {HTMLInputElement[]} inputs @param {() => unknown} apply */
export function checked(cause, inputs, apply) {
  for (const input of inputs) input.ariaInvalid = null;
  notice(cause);
  try {
    apply();
  } catch (error) {
    for (const input of inputs) input.ariaInvalid = "true";
    notice(cause, /** @type {Error} */ (error).message);
  }
}
