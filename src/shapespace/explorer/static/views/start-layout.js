// Layout panel of the Start view: the movies, channels and calibration that an input is read as.
import { postJson } from "../lib/api.js";
import { coalesceCalls, createElement, createField, setChildren } from "../lib/dom.js";
import { formatCount } from "../lib/graphics.js";

const LAYOUT_SETTINGS = [
  {
    name: "pattern",
    label: "File name pattern",
    placeholder: "automatic, or such as {well}_s{position}_w{channel}_t{time}.tif",
    size: 56,
  },
  { name: "axes", label: "Axes", placeholder: "automatic", size: 10 },
];

/** The table of an input's movies, and the settings that change it. */
export class InputLayout {
  #row = null;
  #settings;
  #result = createElement(".input-layout", { "aria-live": "polite" });

  /**
   * @param {object} settings The study settings, which the form modifies in place.
   * @param {() => void} onSettingChange Called after a setting has been modified.
   */
  constructor(settings, onSettingChange) {
    this.#settings = settings;
    const fields = LAYOUT_SETTINGS.map(({ name, label, ...properties }) => {
      const onchange = ({ target }) => {
        if (target.value.trim()) settings[name] = target.value.trim();
        else delete settings[name];
        onSettingChange();
      };
      const value = settings[name] ?? "";
      return createField(label, createElement("input", { ...properties, value, onchange }));
    });
    this.element = createElement(".stack", {}, this.#result, createElement(".row", {}, fields));
  }

  showRow(row) {
    this.#row = row;
    return this.#loadLayout();
  }

  #loadLayout = coalesceCalls(async () => {
    try {
      const request = { row: this.#row, settings: this.#settings };
      const { summary, rows, omitted_count, notes } = await postJson("start/inspect", request);
      const hints = omitted_count ? [`And ${formatCount(omitted_count)} more.`, ...notes] : notes;
      setChildren(
        this.#result,
        createElement("p", {}, `${request.row.file}: ${summary}`),
        rows.length > 0 && createMovieTable(rows),
        hints.map((hint) => createElement("p.hint", {}, hint)),
      );
    } catch {
      // The outline preview reads the same headers, and shows the error.
      setChildren(this.#result);
    }
  });
}

function createMovieTable([header, ...movies]) {
  const createRow = (cells, tag) =>
    createElement(
      "tr",
      {},
      cells.map((cell) => createElement(tag, {}, cell)),
    );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createRow(header, "th")),
    createElement(
      "tbody",
      {},
      movies.map((cells) => createRow(cells, "td")),
    ),
  );
}
