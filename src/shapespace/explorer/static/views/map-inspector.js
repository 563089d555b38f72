// Right sidebar of the Map view: details of the selected shape, map point or lasso.
import { getJson, postJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { HIGHLIGHT_COLOUR, MARKER_COLOUR, TEXT_COLOUR } from "../lib/colours.js";
import {
  createElement,
  createErrorState,
  createHint,
  createSection,
  setChildren,
  showSpinner,
  showToast,
} from "../lib/dom.js";
import {
  createGallery,
  createImageOverlay,
  createProportionBars,
  createShapeIcon,
  formatCount,
  formatPercentage,
} from "../lib/graphics.js";

const HIGHLIGHTED_STEP_RADIUS = 5; // track steps on each side of the selected shape

/** Create paragraphs with the condition, movie, track and frame of a `ShapeDetails` record. */
export function createShapeCaption({ condition, movie, track, frame }) {
  const location = track === null ? `frame ${frame}` : `track ${track}, frame ${frame}`;
  return [condition, movie, location]
    .filter(Boolean)
    .map((text) => createElement("p.hint.name", {}, text));
}

/** The sidebar that describes the selection, and the selection's overlay on the map. */
export class Inspector {
  element = createElement("aside.sidebar.wide.inspector", { "aria-label": "Selection" });
  /** One of {}, {row, track, neighbourPoints}, {mapPoint} and {vertices, regionName}. */
  #selection = {};

  /**
   * @param {MapCanvas} map
   * @param {object} metadata The server's `MapDescription`.
   * @param {MapControls} controls
   */
  constructor(map, metadata, controls) {
    Object.assign(this, { map, metadata, controls });
    this.#showHelp();
  }

  get isTrackVisible() {
    return this.#selection.track?.rows.length > 1;
  }

  clearSelection() {
    app.updateSelection({ shape_id: null });
    this.#showHelp();
  }

  /** Show the shape that was selected in another view, if it is on the map. */
  async restoreSelection() {
    const { shape_id } = app.selection;
    const row = shape_id === null ? null : await getJson("shapes/row", { shape_id });
    if (row !== null) await this.showShape(row);
  }

  /** Keep a selected shape. A map point or lasso is valid only on the previous axes. */
  handleAxesChange() {
    return "row" in this.#selection ? this.showShape(this.#selection.row) : this.#showHelp();
  }

  handleFilterChange() {
    const { vertices, regionName } = this.#selection;
    return vertices && this.showLasso(vertices, regionName);
  }

  /** Select the shape `offset` positions further along the selected shape's track. */
  stepAlongTrack(offset) {
    const { row, track } = this.#selection;
    const nextRow = track?.rows[track.rows.indexOf(row) + offset];
    return nextRow !== undefined && this.showShape(nextRow);
  }

  showShape(row) {
    const getResource = (name) => getJson(`shapes/${name}`, { row, ...this.controls.axes });
    return this.#setSelection({ row }, async (selection) => {
      const [shape, track] = await Promise.all([getResource("details"), getResource("track")]);
      if (selection !== this.#selection) return null;
      selection.track = track;
      const { shape_id, movie, frame } = shape;
      app.updateSelection({ shape_id, movie, frame, track: shape.track });
      const imagePanel = renderWhenLoaded(
        createElement(".image-frame"),
        getResource("image"),
        (image) =>
          image
            ? createImageOverlay(image, "The cell in its raw image")
            : [createShapeIcon(shape.outline), createHint("There is no raw image of this cell.")],
      );
      const neighbourPanel = renderWhenLoaded(
        createElement(".neighbours"),
        getResource("neighbours"),
        (neighbours) => {
          selection.neighbourPoints = neighbours.coordinates;
          this.map.requestRedraw();
          if (!neighbours.rows.length) return createHint("There are no other cells.");
          return createGallery(neighbours, (neighbourRow) => this.showShape(neighbourRow));
        },
      );
      const createViewButton = (text, viewName) =>
        createElement("button.grow", { onclick: () => app.openView(viewName) }, text);
      const isTracked = track.rows.length > 1;
      const trackHint = createHint(
        `The line is its track of ${formatCount(track.rows.length)} frames, darker near this one. `,
        [createElement("kbd", {}, "←"), " ", createElement("kbd", {}, "→")],
        " step along it.",
      );
      return [
        this.#createHeader(`Shape ${shape_id}`),
        imagePanel,
        createElement("div", {}, createShapeCaption(shape)),
        createElement(
          ".row",
          {},
          isTracked && createViewButton("Play its track", "tracks"),
          createViewButton("Correct it", "correct"),
        ),
        isTracked && trackHint,
        createSection("Nearest shapes in other cells", neighbourPanel),
      ];
    });
  }

  showComputedShape(mapPoint) {
    return this.#setSelection({ mapPoint }, async () => {
      const outline = await postJson("map/inverse-transform", {
        point: mapPoint,
        ...this.controls.axes,
      });
      return [
        this.#createHeader("What would lie here"),
        createElement(
          ".image-frame",
          {},
          createShapeIcon(outline, HIGHLIGHT_COLOUR, "Computed shape"),
        ),
        createHint(
          "No cell lies at this spot. This shape is computed from those around it. ",
          "Far from the data, it is the nearest plausible shape.",
        ),
      ];
    });
  }

  showLasso(vertices, regionName = "") {
    const { axes, filter } = this.controls;
    return this.#setSelection({ vertices, regionName }, async () => {
      const { selected_count, total_count, groups, mean_outline, gallery } = await postJson(
        "map/lasso",
        { vertices, ...axes, ...filter },
      );
      if (!selected_count)
        return [this.#createHeader("No shapes"), createHint("Drag round some points.")];
      const maxFraction = Math.max(
        ...groups.map((group) => group.selected_count / group.total_count),
      );
      const { group_column, captions } = this.metadata;
      const title = `${formatCount(selected_count)} ${selected_count > 1 ? "shapes" : "shape"}`;
      const meanIcon = createShapeIcon(mean_outline, HIGHLIGHT_COLOUR, "Average shape");
      const examples = createGallery(gallery, (row) => this.showShape(row));
      return [
        this.#createHeader(title, formatPercentage(selected_count, total_count)),
        createSection("Average shape", createElement(".image-frame.compact", {}, meanIcon)),
        groups.length > 1 &&
          createSection(
            `Share of each ${group_column}`,
            createProportionBars(groups, maxFraction),
          ),
        createSection("Examples", examples),
        !regionName && captions.length > 1 && createRegionForm({ vertices, ...axes }),
      ];
    });
  }

  drawSelection(context) {
    const { map } = this;
    const { row, track, neighbourPoints = [], mapPoint, vertices } = this.#selection;
    const strokePath = (strokeStyle, lineWidth) =>
      Object.assign(context, { strokeStyle, lineWidth }).stroke();
    if (vertices) {
      map.tracePath(context, [...vertices, vertices[0]]);
      context.fillStyle = `${TEXT_COLOUR}14`;
      context.fill();
      strokePath(TEXT_COLOUR, 2);
    }
    const shapeIndex = track?.rows.indexOf(row);
    if (track) {
      map.tracePath(context, track.coordinates);
      strokePath(`${TEXT_COLOUR}38`, 0.8);
      // A long track overlaps itself, so only the steps near the selected shape are emphasised.
      const start = Math.max(shapeIndex - HIGHLIGHTED_STEP_RADIUS, 0);
      map.tracePath(
        context,
        track.coordinates.slice(start, shapeIndex + HIGHLIGHTED_STEP_RADIUS + 1),
      );
      strokePath("#ffffffc0", 3.5);
      strokePath(TEXT_COLOUR, 1.6);
    }
    Object.assign(context, { strokeStyle: TEXT_COLOUR, fillStyle: "#fff", lineWidth: 1.5 });
    for (const point of neighbourPoints) map.drawMarker(context, point, 3.5);
    const selectedPoint = mapPoint ?? track?.coordinates[shapeIndex];
    Object.assign(context, { fillStyle: MARKER_COLOUR, lineWidth: 2 });
    if (selectedPoint) map.drawMarker(context, selectedPoint, 6.5);
  }

  /** Set the selection, and render `loadContent(selection)` unless it has changed meanwhile. */
  async #setSelection(selection, loadContent) {
    this.#selection = selection;
    this.map.requestRedraw();
    const content = await showSpinner(this.element, loadContent(selection)).catch(createErrorState);
    if (selection !== this.#selection) return;
    setChildren(this.element, content);
    this.map.requestRedraw();
  }

  #showHelp() {
    this.#selection = {};
    const { x, y } = this.controls.axes;
    const captions = [x, y]
      .map((coordinate) => this.metadata.captions[coordinate - 1])
      .filter(Boolean)
      .map((caption) => createElement("p", {}, caption));
    const createInstruction = (action, effect) =>
      createElement("p", {}, createElement("strong", {}, action), ` ${effect}`);
    setChildren(
      this.element,
      createElement("h2", {}, "Each point is one outline"),
      createElement(
        "p",
        {},
        "Shapes that are alike lie close together, whatever their size and direction.",
      ),
      createSection("The axes", captions),
      createSection(
        "Try",
        createInstruction("Click a point", "to see the cell, its track and its nearest shapes."),
        createInstruction("Click empty space", "for the shape that would lie there."),
        createInstruction(
          "Drag round some points",
          "for their average shape and each group's share.",
        ),
      ),
    );
    this.map.requestRedraw();
  }

  #createHeader(title, subtitle) {
    const clearButton = createElement(
      "button.flat",
      { onclick: () => this.clearSelection(), title: "Esc" },
      "Clear",
    );
    return createElement(
      ".row",
      {},
      createElement("h2", {}, title),
      createElement("span.hint.grow", {}, subtitle),
      clearButton,
    );
  }
}

function createRegionForm(region) {
  const nameInput = createElement("input.grow", {
    required: true,
    placeholder: "Name this region",
    "aria-label": "Name of the region",
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    await app.submitEdit("map/regions/create", { ...region, name: nameInput.value });
    event.target.remove();
    showToast(`Saved the region “${nameInput.value}”.`);
  };
  return createElement(
    "form.row",
    { onsubmit },
    nameInput,
    createElement("button.primary", {}, "Save"),
  );
}

/** Return `element` immediately, and set its children when `promise` settles. */
function renderWhenLoaded(element, promise, createContent) {
  showSpinner(element, promise)
    .then(createContent, createErrorState)
    .then((content) => setChildren(element, content));
  return element;
}
