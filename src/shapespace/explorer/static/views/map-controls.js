// Left sidebar of the Map view: axes, colours, the group filter and saved regions.
import { getFloats, getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { LIGHT_GREY, TEXT_COLOUR, getCategoryColour, getStateColour } from "../lib/colours.js";
import {
  coalesceCalls,
  createElement,
  createField,
  createHint,
  createIconButton,
  createSection,
  createSelect,
  setChildren,
  showToast,
} from "../lib/dom.js";
import { formatCount } from "../lib/graphics.js";

const COLUMN_HEADINGS = ["Groups", "Regions and states", "Features", "Time", "Other"];
const MAX_LEGEND_ENTRIES = 400;
const DEFAULT_POINT_COLOUR = "#5a9fcd";
const DEFAULT_OPTIONS = { x: 1, y: 2, colourColumn: null, showOutlines: true };
const optionsByStudy = new Map(); // persists when the view is remounted

/** The sidebar's form, and the map state that it controls. Call `loadData` after mounting. */
export class MapControls {
  element = createElement("aside.sidebar", { "aria-label": "What the map shows" });
  #axisSelectors = createElement(".row");
  #legend = createElement(".legend");
  #filterList = createElement(".legend.filter");
  #regionList = createElement(".stack.saved-regions");
  #regions = [];
  #columnCache = new Map();

  /**
   * @param {MapCanvas} map
   * @param {object} metadata The server's `MapDescription`.
   * @param {{onAxesChange: Function, onFilterChange: Function, onRegionClick: Function}} handlers
   */
  constructor(map, metadata, handlers) {
    Object.assign(this, { map, metadata, handlers });
    // The filter is reset, because new results may assign different codes to the groups.
    const options = {
      ...DEFAULT_OPTIONS,
      ...optionsByStudy.get(app.study.name),
      filterColumn: "",
      hiddenCodes: [],
    };
    if (Math.max(options.x, options.y) > metadata.captions.length)
      Object.assign(options, { x: 1, y: 2 });
    const hasColumn = metadata.columns.some(({ name }) => name === options.colourColumn);
    if (options.colourColumn !== "" && !hasColumn) {
      options.colourColumn = metadata.group_column === "movie" ? "cluster" : metadata.group_column;
    }
    this.options = options;
    optionsByStudy.set(app.study.name, options);
    app.addListener("edits", () => this.#loadRegions());
    this.#renderForm();
  }

  /** The one-based coordinates on the two axes, as request parameters. */
  get axes() {
    return { x: this.options.x, y: this.options.y };
  }

  /** The group filter, as request parameters. */
  get filter() {
    return {
      filter_column: this.options.filterColumn || null,
      hidden_codes: this.options.hiddenCodes,
    };
  }

  loadData() {
    return Promise.all([this.#loadPoints(), this.#updateColours(), this.#loadRegions()]);
  }

  drawRegions(context) {
    const { x, y } = this.options;
    Object.assign(context, {
      font: "600 12px system-ui",
      fillStyle: TEXT_COLOUR,
      textAlign: "center",
    });
    for (const { name, vertices } of this.#regions.filter(
      (region) => region.x === x && region.y === y,
    )) {
      Object.assign(context, { strokeStyle: TEXT_COLOUR, lineWidth: 1 });
      context.setLineDash([5, 4]);
      this.map.tracePath(context, [...vertices, vertices[0]]);
      context.stroke();
      context.setLineDash([]);
      const topVertex = vertices.reduce((a, b) => (b[1] > a[1] ? b : a));
      const [left, top] = this.map.toScreen(...topVertex);
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 });
      context.strokeText(name, left, top - 6, 200);
      context.fillText(name, left, top - 6, 200);
    }
  }

  #renderForm() {
    const { options, metadata } = this;
    const colourSelect = createColumnSelect(
      metadata.columns,
      "Nothing",
      options.colourColumn,
      (name) => {
        options.colourColumn = name;
        this.#updateColours();
      },
    );
    const categoricalColumns = metadata.columns.filter((column) => column.is_categorical);
    const filterSelect = createColumnSelect(
      categoricalColumns,
      "Nothing: show all",
      "",
      async (name) => {
        Object.assign(options, { filterColumn: name, hiddenCodes: [] });
        await Promise.all([this.#renderFilterList(), this.#applyFilter()]);
      },
    );
    const onchange = (event) => {
      options.showOutlines = event.target.checked;
      this.map.requestRedraw();
    };
    const outlineCheckbox = createElement("input", {
      type: "checkbox",
      checked: options.showOutlines,
      onchange,
    });
    setChildren(
      this.element,
      createSection(
        "Coordinates",
        this.#axisSelectors,
        createElement("label.row", {}, outlineCheckbox, "Draw outlines"),
      ),
      createElement(".stack", {}, createField("Colour by", colourSelect), this.#legend),
      createElement(".stack", {}, createField("Filter by", filterSelect), this.#filterList),
      this.#regionList,
    );
    this.#renderAxisSelectors();
  }

  #renderAxisSelectors() {
    const { x, y } = this.options;
    const coordinates = this.metadata.captions.map((_, i) => i + 1);
    if (coordinates.length < 2) return;
    // Selecting the coordinate of the other axis swaps the axes.
    const xSelect = createSelect(coordinates, x, (value) =>
      this.#setAxes(+value, +value === y ? x : y, 0),
    );
    const ySelect = createSelect(coordinates, y, (value) =>
      this.#setAxes(+value === x ? y : x, +value, 1),
    );
    setChildren(this.#axisSelectors, createField("Across", xSelect), createField("Up", ySelect));
  }

  async #setAxes(x, y, focusIndex) {
    if (x === this.options.x && y === this.options.y) return;
    Object.assign(this.options, { x, y });
    this.#renderAxisSelectors();
    this.#axisSelectors.querySelectorAll("select")[focusIndex]?.focus();
    await this.#loadPoints();
    await this.handlers.onAxesChange();
  }

  #loadPoints = coalesceCalls(async () => {
    await this.map.loadPoints(this.options.x, this.options.y);
    if (this.metadata.captions.length < 2) this.map.axisLabels[1] = "Spread out to be seen";
  });

  /** Return the legend of `column`, with the code of each displayed point. */
  async #loadColumn(column) {
    if (!this.#columnCache.has(column)) {
      const [legend, codes] = await Promise.all([
        getJson("map/legend", { column }),
        getFloats("map/codes", { column }),
      ]);
      this.#columnCache.set(column, { ...legend, codes });
    }
    return this.#columnCache.get(column);
  }

  #createPalette(columnName, { colours, names, missing_code }) {
    if (colours) return [...colours, LIGHT_GREY];
    return names.map((name, code) => {
      if (code === missing_code) return LIGHT_GREY;
      if (columnName !== "state") return getCategoryColour(code);
      return getStateColour(name, names, this.metadata.state_palette_indices);
    });
  }

  #updateColours = coalesceCalls(async () => {
    const { colourColumn, filterColumn, hiddenCodes } = this.options;
    const [colourData, filterData] = await Promise.all(
      [colourColumn, filterColumn].map((name) => (name ? this.#loadColumn(name) : null)),
    );
    const palette = colourData
      ? this.#createPalette(colourColumn, colourData)
      : [DEFAULT_POINT_COLOUR];
    const hiddenSet = new Set(hiddenCodes);
    const getColourCode = (filterCode, i) =>
      hiddenSet.has(filterCode) ? -1 : (colourData?.codes[i] ?? 0);
    this.map.setColours(
      palette,
      filterData ? filterData.codes.map(getColourCode) : colourData?.codes,
    );
    setChildren(this.#legend, colourData && createLegend(colourData, palette));
  });

  async #applyFilter() {
    await this.#updateColours();
    await this.handlers.onFilterChange();
  }

  async #renderFilterList() {
    const { options } = this;
    if (!options.filterColumn) return setChildren(this.#filterList);
    const { names, counts } = await this.#loadColumn(options.filterColumn);
    const checkboxes = names.slice(0, MAX_LEGEND_ENTRIES).map((_, code) => {
      const onchange = ({ target }) => {
        const otherCodes = options.hiddenCodes.filter((other) => other !== code);
        setHiddenCodes(target.checked ? otherCodes : [...otherCodes, code]);
      };
      return createElement("input", { type: "checkbox", checked: true, onchange });
    });
    const setHiddenCodes = (codes) => {
      options.hiddenCodes = codes;
      checkboxes.forEach((checkbox, code) => (checkbox.checked = !codes.includes(code)));
      this.#applyFilter();
    };
    const buttons = [
      createElement("button.flat", { onclick: () => setHiddenCodes([]) }, "All"),
      createElement("button.flat", { onclick: () => setHiddenCodes([...names.keys()]) }, "None"),
    ];
    const entries = checkboxes.map((checkbox, code) =>
      createLegendEntry("label", checkbox, names[code], counts[code]),
    );
    setChildren(
      this.#filterList,
      createElement("div", {}, buttons),
      entries,
      createOverflowHint(names),
    );
  }

  async #loadRegions() {
    this.#regions = await getJson("map/regions");
    const heading = this.#regions.length > 0 && createElement("h3", {}, "Saved regions");
    const rows = this.#regions.map((region) => this.#createRegionRow(region));
    setChildren(this.#regionList, heading, rows);
    this.map.requestRedraw();
  }

  #createRegionRow(region) {
    const { name, x, y } = region;
    const showRegion = async () => {
      await this.#setAxes(x, y);
      await this.handlers.onRegionClick(region);
    };
    const deleteRegion = async () => {
      await app.submitEdit("map/regions/delete", { name });
      showToast(`Deleted the region “${name}”. Undo, under Correct, restores it.`);
    };
    return createElement(
      ".row",
      {},
      createElement(
        "button.flat.grow",
        { onclick: showRegion, title: name },
        createElement("span.name", {}, name),
      ),
      createIconButton("×", `Delete ${name}`, deleteRegion, "button.flat"),
    );
  }
}

function createColumnSelect(columns, emptyLabel, selectedName, onChange) {
  const select = createSelect([["", emptyLabel]], selectedName, onChange);
  for (const heading of COLUMN_HEADINGS) {
    const options = columns
      .filter((column) => column.heading === heading)
      .map(({ name, label }) => createElement("option", { value: name }, label));
    if (options.length) select.append(createElement("optgroup", { label: heading }, options));
  }
  select.value = selectedName;
  return select;
}

function createLegendEntry(tag, marker, name, shapeCount) {
  const countLabel = createElement("span.number.hint", {}, formatCount(shapeCount));
  return createElement(
    `${tag}.row`,
    { title: name },
    marker,
    createElement("span.name.grow", {}, name),
    countLabel,
  );
}

function createOverflowHint(names) {
  const omittedCount = names.length - MAX_LEGEND_ENTRIES;
  return omittedCount > 0 && createHint(`and ${formatCount(omittedCount)} more`);
}

function createLegend({ names, counts, colours, min_value, max_value }, palette) {
  if (colours) {
    const formatLimit = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
    return [
      createElement(".colour-bar", { style: { background: `linear-gradient(90deg, ${colours})` } }),
      createElement(
        ".row.hint",
        {},
        createElement("span.grow", {}, `≤ ${formatLimit(min_value)}`),
        `≥ ${formatLimit(max_value)}`,
      ),
    ];
  }
  const entries = names.slice(0, MAX_LEGEND_ENTRIES).map((name, code) => {
    const swatch = createElement("i.swatch", { style: { background: palette[code] } });
    return createLegendEntry("div", swatch, name, counts[code]);
  });
  return [entries, createOverflowHint(names)];
}
