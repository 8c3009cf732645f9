// The tree, loaded a page at a time, and search. Both work by the arrow keys and Enter.
import { busy, byId, inputById, make, readable, shortened } from "./dom.js";
import { ask, isSuperseded, latestOnly } from "./server.js";

const PAGE = 200, BRANCHES = ["group", "folder", "file"];
const note = (/** @type {string} */ text, className = "") => make("li", { className: `note ${className}` }, text);

/** An item that fetches more in its own place. @param {string} text @param {(item: HTMLElement) => Promise<unknown>} load */
function moreItem(text, load) {
  const button = make("button", { className: "more", tabIndex: -1 }, text), item = make("li", {}, button);
  button.onclick = () => ((button.onclick = null), load(item));
  return item;
}

/** Keeps the keyboard's place in the list. @param {HTMLElement} item @param {HTMLElement[]} items */
function replaceItem(item, items) {
  const hadFocus = item.contains(document.activeElement);
  item.replaceWith(...items);
  if (hadFocus) items.map((each) => each.querySelector("button")).find(Boolean)?.focus();
}

/** The children of one group. */
class Branch {
  list = make("ul", { role: "group", hidden: true });
  /** @type {Map<string, {button: HTMLElement, branch?: Branch}>} */
  #items = new Map();
  #loading = Promise.resolve();

  /** @param {Tree} tree @param {string} path @param {HTMLElement} [button] */
  constructor(tree, path, button) {
    this.tree = tree;
    this.path = path;
    this.button = button;
  }

  /** Opening it again lists it again, so that new members and repairs show. `around` is a name that must be among them.
   * @param {boolean} isOpen */
  async show(isOpen, around = "") {
    const wasOpen = !this.list.hidden;
    this.list.hidden = !isOpen;
    if (this.button) this.button.ariaExpanded = String(isOpen);
    await (this.#loading = this.#loading.then(() => {
      if (!isOpen || (wasOpen && (!around || this.#items.has(around)))) return;
      const item = note("…");
      this.#items.clear();
      this.list.replaceChildren(item);
      return this.#load(item, { around }, true, true);
    }));
    return this.#items.get(around);
  }

  /** @param {HTMLElement} item @param {Query} query @param {boolean} offersEarlier @param {boolean} offersLater */
  async #load(item, query, offersEarlier, offersLater) {
    try {
      /** @type {Entries} */
      const { entries, offset, total } = await ask("children", { path: this.path, ...query }), end = offset + entries.length;
      const items = entries.map((entry) => {
        const button = this.tree.row(entry), branch = BRANCHES.includes(entry.kind) ? new Branch(this.tree, entry.path, button) : undefined;
        this.#items.set(entry.name ?? "", { button, branch });
        if (branch) this.tree.branches.set(button, branch), (button.ariaExpanded = "false");
        return make("li", { role: "none" }, button, branch?.list ?? "");
      });
      if (offersEarlier && offset) items.unshift(moreItem(`${offset.toLocaleString("en")} earlier…`, (at) => this.#load(at, { offset: offset - PAGE }, true, false)));
      if (offersLater && end < total) items.push(moreItem(`${(total - end).toLocaleString("en")} more…`, (at) => this.#load(at, { offset: end }, false, true)));
      replaceItem(item, total ? items : [note("Empty")]);
    } catch (error) {
      const again = moreItem("Try again", (at) => this.#load(at, query, offersEarlier, offersLater));
      again.prepend(make("div", { className: "note bad" }, /** @type {Error} */ (error).message));
      replaceItem(item, [again]);
    }
  }
}

export class Tree {
  /** @type {WeakMap<Element, Branch>} */
  branches = new WeakMap();
  #root = new Branch(this, "/");
  #nextSearch = latestOnly();
  #current = "";

  /** @param {(path: string) => void} onPick */
  constructor(onPick) {
    this.onPick = onPick;
    byId("tree").append(this.#root.list);
    byId("search").oninput = () => this.#search();
    byId("search").onfocus = () => inputById("search").select(); // so that the next search replaces the last
    byId("names").onkeydown = (event) => this.#onKey(event);
    busy(this.#root.show(true));
  }

  /** A click on a group's arrow only opens or closes it. A match, which has no name, also shows its group.
   * @param {Entry} entry */
  row({ path, name, shape, error, kind }) {
    const text = name ?? path.slice(path.lastIndexOf("/") + 1), arrow = make("i"), button = make("button", { role: "treeitem", tabIndex: -1, className: kind, title: error ?? readable(path) },
      arrow, shortened(text), make("small", {}, shape?.join("×") ?? ""));
    if (text !== name) button.append(make("address", {}, make("bdi", {}, readable(path.slice(0, -text.length)))));
    button.dataset.path = path;
    button.onclick = ({ target }) => {
      const branch = this.branches.get(button);
      busy(Promise.resolve(branch?.show(branch.list.hidden !== false)));
      if (target !== arrow || !branch) this.onPick(path);
    };
    return button;
  }

  /** Opens the groups above a path, and brings it into sight. @param {string} path */
  async reveal(path) {
    this.#current = path;
    /** @type {{button?: HTMLElement, branch?: Branch} | undefined} */
    let found = { branch: this.#root };
    for (const name of path.split("/").filter(Boolean)) if (path === this.#current) found = await found?.branch?.show(true, name);
    if (path !== this.#current) return;
    for (const button of byId("names").querySelectorAll("button")) button.ariaCurrent = String(button.dataset.path === path);
    this.scrollToCurrent();
  }

  /** Unlike scrollIntoView, this leaves a notebook around the page where it is. */
  scrollToCurrent() {
    const list = byId("tree"), row = list.querySelector("[aria-current=true]")?.getBoundingClientRect(), { top, bottom } = list.getBoundingClientRect();
    if (row && (row.top < top || row.bottom > bottom)) list.scrollTop += row.top - (top + bottom) / 2;
  }

  async #search() {
    const text = inputById("search").value.trim(), signal = this.#nextSearch(), searching = note("Searching…");
    [byId("found").hidden, byId("tree").hidden] = [!text, Boolean(text)];
    if (!text) return this.scrollToCurrent();
    byId("found").replaceChildren(searching);
    /** @param {HTMLElement} item @param {number} offset */
    const load = async (item, offset) => {
      try {
        /** @type {Entries} */
        const { entries, total, partial } = await ask("search", { text, offset, path: this.#current }, signal), end = offset + entries.length;
        const items = entries.map((entry) => make("li", { role: "none" }, this.row(entry)));
        if (end < total) items.push(moreItem(`${(total - end).toLocaleString("en")} more…`, (at) => load(at, end)));
        else if (partial || !total) items.push(note(partial ? "The search stopped at its limit; there may be more." : "Nothing matches."));
        replaceItem(item, items);
      } catch (error) {
        if (!isSuperseded(error)) replaceItem(item, [note(/** @type {Error} */ (error).message, "bad"), moreItem("Try again", () => this.#search())]);
      }
    };
    await (this.searched = load(searching, 0));
  }

  /** On an array, Left and Right step through its frames instead. @param {KeyboardEvent} event */
  async #onKey(event) {
    const search = inputById("search"), target = /** @type {HTMLElement} */ (event.target), branch = this.branches.get(target);
    const visible = () => [...byId("names").querySelectorAll("button")].filter((button) => button.offsetParent);
    const rows = visible(), at = rows.findIndex((row) => row === target), isOpen = branch && !branch.list.hidden;
    const current = rows.find((row) => row.ariaCurrent === "true"), parent = target.closest("ul")?.previousElementSibling;
    /** @type {Record<string, false | undefined | (() => unknown)>} */
    const actions = {
      ArrowDown: () => (at < 0 ? current ?? rows[0] : rows[at + 1])?.focus(),
      ArrowUp: () => (rows[at - 1] ?? search).focus(),
      ArrowRight: branch && (() => (isOpen ? rows[at + 1]?.focus() : busy(branch.show(true)))),
      ArrowLeft: branch && (() => (isOpen ? branch.show(false) : parent instanceof HTMLButtonElement && parent.focus())),
      Home: at >= 0 && (() => rows[0].focus()),
      End: at >= 0 && (() => rows.at(-1)?.focus()),
      Enter: target === search && Boolean(search.value.trim()) && (async () => (await this.searched, visible()[0]?.click())),
      Escape: () => ((search.value = ""), search.focus(), this.#search()),
    };
    const action = !event.altKey && actions[event.key];
    if (action) event.preventDefault(), action();
  }
}
