// Exact values, a page at a time.
import { byId, make } from "./dom.js";
import { askJson } from "./server.js";

const PAGE = [100, 25];

export async function showTable(slice, signal, changed) {
  const { shown, corner } = slice;
  const parts = new Map(shown.flatMap((axis, side) => (axis ? [[axis, `${corner[side]}:${corner[side] + PAGE[side]}`]] : [])));
  const { rows, fields } = await askJson("cells", slice.query(parts), signal);
  const cells = (tag, texts) => texts.map((text) => make(tag, {}, text));
  const heading = fields ?? rows[0].map((_, column) => (shown[1] ? corner[1] + column : "value"));
  const pager = (side, direction, text) => {
    const next = corner[side] + direction * PAGE[side], onclick = () => ((corner[side] = next), changed());
    return shown[side]?.size > PAGE[side] ? [make("button", { disabled: next < 0 || next >= shown[side].size, onclick }, text)] : [];
  };
  byId("table").replaceChildren(
    make("div", {}, ...pager(0, -1, "↑ Rows"), ...pager(0, 1, "↓ Rows"), ...pager(1, -1, "← Columns"), ...pager(1, 1, "→ Columns")),
    make("table", {}, make("tr", {}, ...cells("th", ["", ...heading])),
      ...rows.map((row, n) => make("tr", {}, ...cells("th", [shown[0] ? corner[0] + n : ""]), ...cells("td", row)))));
}
