// The side panel's facts about a member: how it is stored, and its attributes.
import { baseName, busy, byId, expandable, make, readable } from "./dom.js";
import { ask } from "./server.js";

const LETTERS = 160, MOST_ATTRIBUTES = 100000;
/** @type {(term: string, ...description: (Node | string)[]) => HTMLElement} */
const pair = (term, ...description) => make("div", {}, make("dt", {}, term), make("dd", {}, ...description));

/** @param {Details} details */
export function showStorage({ axes, dtype, storage, link }) {
  const rows = [["Shape", axes.map(({ size }) => size).join(" × ") || "scalar"], ["Type", readable(dtype)]];
  if (storage) rows.push(["Chunks", storage.chunks?.join(" × ") ?? "none"], ["Filters", storage.filters.join(", ") || "none"]);
  if (storage?.layout) rows.push(["Layout", storage.layout]);
  if (link) rows.push(["Link", readable(link)]);
  byId("storage").replaceChildren(...rows.map(([term, text]) => pair(term, text)));
}

/** @param {Details} details */
export function showAttributes(details) {
  byId("attributes-of").textContent = baseName(details.path);
  listAttributes(details, "attributes");
  if (details.link && details.kind !== "dataset") byId("attributes").prepend(pair("Link", readable(details.link)));
}

/** The file's global attributes, which are fetched when they are unfolded. @param {Details} details */
export function showFileAttributes({ file }) {
  const section = /** @type {HTMLDetailsElement} */ (byId("file-attributes"));
  const fetch = () => section.open && file && busy(ask("details", { path: file }).then(
    (details) => section.ontoggle === fetch && listAttributes(details, "globals"), (error) => byId("globals").replaceChildren(error.message)));
  Object.assign(section, { hidden: !file, ontoggle: fetch });
  byId("globals").replaceChildren();
  fetch();
}

/** @param {Details} details @param {string} id */
function listAttributes({ path, attributes, attributeCount }, id) {
  const list = byId(id), more = byId(`more-${id}`);
  list.replaceChildren();
  for (const [name, text] of attributes)
    list.append(pair(readable(name), ...expandable(text, LETTERS, readable(name), () => ask("attribute", { path, name }))));
  more.hidden = attributes.length === attributeCount;
  more.textContent = `${(attributeCount - attributes.length).toLocaleString("en")} more…`;
  more.onclick = () => ask("details", { path, attributes: MOST_ATTRIBUTES }).then((all) => listAttributes(all, id), (error) => (more.textContent = error.message));
}
