// The file's tree, loaded a page at a time, and search.
import { byId, make } from "./dom.js";
import { askJson, latestOnly } from "./server.js";

export class Tree {
  constructor(onPick) {
    this.onPick = onPick;
    this.groups = new Map(); // path -> a function that opens it
    this.loaded = this.#load(byId("tree"), "/", 0);
    const nextSignal = latestOnly();
    byId("search").oninput = ({ target }) => this.#search(target.value.trim(), nextSignal());
  }

  async reveal(path) {
    this.current = path;
    await this.loaded;
    const names = path.split("/");
    for (let depth = 2; depth < names.length; depth++) await this.groups.get(names.slice(0, depth).join("/"))?.();
    for (const button of document.querySelectorAll("nav li > button")) button.ariaCurrent = button.dataset.path === this.current;
  }

  async #load(list, path, offset) {
    try {
      const { entries, total } = await askJson("children", { path, offset });
      list.append(...entries.map((entry) => this.#item(entry, entry.name)));
      const shown = offset + entries.length;
      if (shown >= total) return;
      const more = make("li", {}, make("button", { className: "more" }, `Show more of ${(total - shown).toLocaleString()}…`));
      more.onclick = () => (more.remove(), this.#load(list, path, shown));
      list.append(more);
    } catch (error) {
      list.append(make("li", { className: "bad" }, error.message));
    }
  }

  #item(entry, text) {
    const label = make("span", { className: entry.error ? "bad" : "" }, text);
    const button = make("button", { title: entry.error ?? entry.path }, label, make("small", {}, entry.shape?.join("×") ?? ""));
    const item = make("li", {}, button), list = make("ul", { hidden: true });
    button.dataset.path = entry.path;
    let loading;
    const show = (open) => {
      list.hidden = !open;
      button.ariaExpanded = open;
      return open && (loading ??= this.#load(list, entry.path, 0));
    };
    if (entry.kind === "group") {
      show(false);
      item.append(list);
      if (text === entry.name) this.groups.set(entry.path, () => show(true));
    }
    button.onclick = () => (entry.kind === "group" && show(list.hidden), this.onPick(entry.path));
    return item;
  }

  async #search(text, signal) {
    const found = byId("found"), note = (words) => make("li", {}, words);
    found.hidden = !text;
    byId("tree").hidden = Boolean(text);
    if (!text) return;
    found.replaceChildren(note("Searching…"));
    try {
      const { entries, complete } = await askJson("search", { text }, signal);
      found.replaceChildren(...entries.map((entry) => this.#item(entry, entry.path)));
      if (!complete || !entries.length) found.append(note(complete ? "Nothing matches." : "The search stopped early; there may be more."));
    } catch (error) {
      if (!signal.aborted) found.replaceChildren(note(error.message));
    }
  }
}
