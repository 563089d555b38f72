// Map view: the scatter plot of all shapes, between its controls and the selection inspector.
import { getJson, postJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { TEXT_COLOUR } from "../lib/colours.js";
import { coalesceCalls, createElement, createIconButton, setChildren } from "../lib/dom.js";
import { computeDistance, createShapeIcon, drawShape, formatCount } from "../lib/graphics.js";
import { MapCanvas, ZOOM_STEP } from "../lib/map-canvas.js";
import { MapControls } from "./map-controls.js";
import { Inspector, createShapeCaption } from "./map-inspector.js";

// Above this shape count, the shapes table takes seconds to load.
const LARGE_STUDY_SHAPE_COUNT = 200000;
const [GRID_CELL_WIDTH, GRID_CELL_HEIGHT, THUMBNAIL_SIZE] = [78, 60, 46]; // CSS pixels
const THUMBNAIL_DEBOUNCE_MS = 120;

/** Render the Map view into `element`. */
export async function mountView(element) {
  if (app.study.shape_count > LARGE_STUDY_SHAPE_COUNT) await showPlaceholderMap(element);
  const metadata = await getJson("map/metadata");
  const map = new MapCanvas({
    onHover: (hit) => tooltip.showHit(hit),
    onClick({ row, mapPoint, screenPoint }) {
      const selectedRow =
        row ?? (areThumbnailsVisible() ? thumbnails.findRowAt(screenPoint) : null);
      return selectedRow === null
        ? inspector.showComputedShape(mapPoint)
        : inspector.showShape(selectedRow);
    },
    onLasso: (vertices) => inspector.showLasso(vertices),
    drawOverlay(context) {
      if (areThumbnailsVisible()) thumbnails.drawThumbnails(context);
      controls.drawRegions(context);
      inspector.drawSelection(context);
    },
  });
  const tooltip = new ShapeTooltip(map);
  const thumbnails = new ThumbnailLayer(map);
  const areThumbnailsVisible = () => controls.options.showOutlines && !inspector.isTrackVisible;
  const controls = new MapControls(map, metadata, {
    onAxesChange: () => inspector.handleAxesChange(),
    onFilterChange: () => inspector.handleFilterChange(),
    onRegionClick: (region) => inspector.showLasso(region.vertices, region.name),
  });
  const inspector = new Inspector(map, metadata, controls);
  const sampleLabel = createElement("span.hint");
  const toolbar = createElement(
    ".toolbar",
    {},
    createElement("span.hint.grow", {}, "Drag to lasso · scroll to zoom · Shift-drag to move"),
    sampleLabel,
    createIconButton("−", "Zoom out", () => map.zoomViewport(1 / ZOOM_STEP)),
    createIconButton("+", "Zoom in", () => map.zoomViewport(ZOOM_STEP)),
    createIconButton("Fit", "Fit the map to the window", () => map.resetViewport()),
  );
  setChildren(
    element,
    controls.element,
    createElement(".main-panel", {}, toolbar, map.element),
    inspector.element,
  );
  element.addEventListener("keydown", (event) => {
    if (event.key === "Escape") inspector.clearSelection();
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (offset && event.target === map.canvas && !event.shiftKey) inspector.stepAlongTrack(offset);
  });

  await controls.loadData();
  if (map.rows.length < app.study.shape_count)
    setChildren(sampleLabel, `${formatCount(map.rows.length)} shapes drawn`);
  await inspector.restoreSelection();
}

/** Show uncoloured points while the shapes table loads: they need only the coordinates. */
function showPlaceholderMap(element) {
  const map = new MapCanvas();
  const toolbar = createElement(".toolbar.hint", {}, "Loading the groups and features…");
  setChildren(
    element,
    createElement("aside.sidebar"),
    createElement(".main-panel", {}, toolbar, map.element),
    createElement("aside.sidebar.wide"),
  );
  return map.loadPoints();
}

/** The marker and tooltip of the point under the pointer. */
class ShapeTooltip {
  #element = createElement(".tooltip", { role: "tooltip", hidden: true });
  #marker = createElement(".hover-marker", { hidden: true });
  #hit = null;
  #map;

  constructor(map) {
    this.#map = map;
    map.element.append(this.#marker, this.#element);
  }

  showHit(hit) {
    const previousRow = this.#hit?.row;
    this.#hit = hit?.row === null ? null : hit;
    this.#marker.hidden = !this.#hit;
    if (!this.#hit) this.#element.hidden = true;
    if (!this.#hit || hit.row === previousRow) return;
    const [left, top] = this.#map.toScreen(...hit.mapPoint);
    this.#marker.style.translate = `${left}px ${top}px`;
    this.#loadDetails(hit.row);
  }

  #loadDetails = coalesceCalls(async (row) => {
    const shape = await getJson("shapes/details", { row });
    if (this.#hit?.row !== row) return;
    const [element, { clientWidth, clientHeight }] = [this.#element, this.#map.element];
    setChildren(element, createShapeIcon(shape.outline), createShapeCaption(shape)).hidden = false;
    const [left, top] = this.#hit.screenPoint;
    const isOverflowing = left + element.offsetWidth + 24 > clientWidth;
    element.style.left = `${isOverflowing ? left - element.offsetWidth - 16 : left + 16}px`;
    element.style.top = `${Math.min(top + 16, clientHeight - element.offsetHeight - 8)}px`;
  });
}

/** Outlines sampled on a grid over the viewport, and resampled when the viewport changes. */
class ThumbnailLayer {
  #loaded = { x: null, pointIndices: [], outlines: [] };
  #requestedView = {};
  #timerId = 0;
  #map;

  constructor(map) {
    this.#map = map;
  }

  drawThumbnails(context) {
    const { x, y, codes, viewport, element } = this.#map;
    const view = { x, codes, viewport, width: element.clientWidth };
    if (Object.keys(view).some((key) => view[key] !== this.#requestedView[key])) {
      clearTimeout(this.#timerId);
      this.#timerId = setTimeout(
        this.#loadOutlines,
        this.#requestedView.x === x ? THUMBNAIL_DEBOUNCE_MS : 0,
      );
      this.#requestedView = view;
    }
    if (this.#loaded.x !== x) return;
    Object.assign(context, { strokeStyle: TEXT_COLOUR, fillStyle: "#ffffffeb", lineWidth: 1.1 });
    this.#loaded.pointIndices.forEach((pointIndex, i) => {
      const centre = this.#map.toScreen(x[pointIndex], y[pointIndex]);
      drawShape(context, this.#loaded.outlines[i], centre, THUMBNAIL_SIZE);
    });
  }

  /** Return the row of the thumbnail at `screenPoint`, or null. */
  findRowAt(screenPoint) {
    const { x, y, rows } = this.#map;
    const isHit = (i) =>
      computeDistance(this.#map.toScreen(x[i], y[i]), screenPoint) < THUMBNAIL_SIZE / 3;
    return rows[this.#loaded.pointIndices.find(isHit)] ?? null;
  }

  #loadOutlines = coalesceCalls(async () => {
    if (!this.#map.element.isConnected) return;
    const [{ x, rows }, pointIndices] = [this.#map, this.#samplePoints()];
    const sampledRows = pointIndices.map((i) => rows[i]);
    this.#loaded = { x, pointIndices, outlines: await postJson("shapes/outlines", sampledRows) };
    this.#map.requestRedraw();
  });

  /** Return the visible point nearest the centre of each staggered grid cell, if within 0.25. */
  #samplePoints() {
    const { x, y, codes, viewport } = this.#map;
    const [left, top] = this.#map.toScreen(viewport[0], viewport[3]);
    const [right, bottom] = this.#map.toScreen(viewport[1], viewport[2]);
    const columnCount = (right - left) / GRID_CELL_WIDTH;
    const rowCount = (bottom - top) / GRID_CELL_HEIGHT;
    const nearestByCell = new Map();
    for (let i = 0; i < x.length; i++) {
      const gridY = ((viewport[3] - y[i]) / (viewport[3] - viewport[2])) * rowCount;
      const gridX = ((x[i] - viewport[0]) / (viewport[1] - viewport[0])) * columnCount;
      const isInside =
        gridX > 0.3 && gridX < columnCount - 0.3 && gridY > 0.3 && gridY < rowCount - 0.3;
      if (!isInside || codes?.[i] < 0) continue;
      const staggeredX = gridX + (Math.floor(gridY) % 2) / 2;
      const distance = Math.hypot((staggeredX % 1) - 0.5, (gridY % 1) - 0.5);
      const cellKey = Math.floor(gridY) * 1000 + Math.floor(staggeredX);
      if (distance < (nearestByCell.get(cellKey)?.distance ?? 0.25)) {
        nearestByCell.set(cellKey, { distance, pointIndex: i });
      }
    }
    return [...nearestByCell.values()].map(({ pointIndex }) => pointIndex);
  }
}
