// File browser of the Start view, restricted to the server's root directory.
import { getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { createElement, createHint, setChildren, showSpinner } from "../lib/dom.js";
import { formatCount } from "../lib/graphics.js";

let currentDirectory = ""; // persists when the view is remounted

/** A directory listing with breadcrumbs. Call `openDirectory` after mounting. */
export class FileBrowser {
  element = createElement(".stack.files");
  #onAdd;

  /** @param {(paths: string[]) => Promise<void>} onAdd Receives paths relative to the root. */
  constructor(onAdd) {
    this.#onAdd = onAdd;
  }

  /** Show the directory at `path`, and return the server's `DirectoryListing`. */
  async openDirectory(path = currentDirectory) {
    const listing = await showSpinner(this.element, getJson("start/directory", { path }));
    const { root_name, path_segments, entries, omitted_count } = listing;
    currentDirectory = path;
    const createBreadcrumb = (name, depth) => {
      const onclick = () => this.openDirectory(path_segments.slice(0, depth).join("/"));
      return [depth > 0 && "/", createElement("button.flat", { onclick }, name)];
    };
    const filePaths = entries.filter(({ kind }) => kind === "file").map((entry) => entry.path);
    const suggestions = entries.map((entry) => createElement("option", { value: entry.path }));
    setChildren(
      this.element,
      createElement(".breadcrumbs", {}, [root_name, ...path_segments].map(createBreadcrumb)),
      createElement(
        ".entries",
        {},
        entries.map((entry) => this.#createEntryRow(entry)),
        !entries.length && createHint("This folder is empty."),
        omitted_count > 0 &&
          createHint(`${formatCount(omitted_count)} more are not listed. Add the whole folder.`),
      ),
      filePaths.length > 1 &&
        !omitted_count &&
        createElement(
          "button",
          { onclick: () => this.#addPaths(filePaths) },
          `Add all ${formatCount(filePaths.length)} files`,
        ),
      createElement("datalist", { id: "listed-files" }, suggestions),
    );
    return listing;
  }

  #addPaths(paths) {
    return showSpinner(this.element, this.#onAdd(paths));
  }

  async #openStudy(path) {
    await app.submitEdit("start/open", { path });
    app.openView("map");
  }

  #createEntryRow({ name, path, kind }) {
    const label = createElement("span.name", { title: name }, name);
    const [action, onclick] =
      kind === "study"
        ? ["Open", () => this.#openStudy(path)]
        : ["Add", () => this.#addPaths([path])];
    return createElement(
      `.row.entry.is-${kind}`,
      {},
      kind === "directory"
        ? createElement("button.flat.grow", { onclick: () => this.openDirectory(path) }, label)
        : createElement("span.grow", {}, label),
      createElement("button.flat", { onclick, "aria-label": `${action} ${name}` }, action),
    );
  }
}
