// Scatter plot of the embedding, with zoom, pan, hit testing and lasso selection.
import { getFloats } from "./api.js";
import { LIGHT_GREY, MUTED_COLOUR, TEXT_COLOUR, parseHexColour } from "./colours.js";
import { createElement } from "./dom.js";
import { computeDistance } from "./graphics.js";

/** Zoom factor of one key press or button click. */
export const ZOOM_STEP = 1.4;
// Lengths are in CSS pixels.
const MARGIN = { left: 62, right: 14, top: 12, bottom: 44 };
const HIT_RADIUS = 7;
const DRAG_THRESHOLD = 4;
const PAN_OFFSETS = {
  ArrowLeft: [60, 0],
  ArrowRight: [-60, 0],
  ArrowUp: [0, 60],
  ArrowDown: [0, -60],
};

/**
 * @typedef {object} Hit
 * @property {?number} row Row of `study.shapes`, or null if no point is under the pointer.
 * @property {number[]} mapPoint [x, y] in map coordinates.
 * @property {number[]} screenPoint [x, y] in CSS pixels.
 */

/** Append `element` to a flex container, then call `loadPoints`. */
export class MapCanvas {
  rows = new Float32Array();
  x = this.rows;
  y = this.rows;
  axisLabels = ["", ""];
  fullExtent = [0, 1, 0, 1]; // left, right, bottom, top
  viewport = this.fullExtent;
  codes = null;
  #handlers;
  #lassoVertices = null;
  #palette = [LIGHT_GREY];
  #pointLayer = createElement("canvas", { "aria-hidden": true });
  #isPointLayerStale = true;
  #isRedrawScheduled = false;

  /**
   * @param {object} handlers
   * @param {(context: CanvasRenderingContext2D) => void} [handlers.drawOverlay] Draws in CSS pixels.
   * @param {(hit: ?Hit) => void} [handlers.onHover] Receives null when the pointer leaves.
   * @param {(hit: Hit) => void} [handlers.onClick]
   * @param {(vertices: number[][]) => void} [handlers.onLasso] If omitted, dragging pans.
   */
  constructor(handlers = {}) {
    this.#handlers = handlers;
    this.canvas = createElement("canvas", {
      tabIndex: 0,
      role: "img",
      "aria-label": "Map of shapes",
    });
    this.element = createElement(".map-canvas", {}, this.#pointLayer, this.canvas);
    new ResizeObserver(() => this.setViewport(this.viewport)).observe(this.element);
    this.#addPointerListeners();
    this.canvas.addEventListener("keydown", (event) => this.#handleKey(event));
  }

  /** Load and plot the one-based coordinates `x` and `y`. */
  async loadPoints(x = 1, y = 2) {
    const values = await getFloats("map/points", { x, y });
    const pointCount = (values.length - 4) / 3;
    const getBlock = (index) =>
      values.subarray(4 + index * pointCount, 4 + (index + 1) * pointCount);
    [this.rows, this.x, this.y] = [0, 1, 2].map(getBlock);
    this.axisLabels = [`Coordinate ${x}`, `Coordinate ${y}`];
    this.fullExtent = [...values.subarray(0, 4)];
    this.resetViewport();
  }

  /** Colour point i with palette[codes[i]], or all with palette[0]. A negative code hides it. */
  setColours(palette, codes = null) {
    [this.#palette, this.codes] = [palette, codes];
    this.setViewport(this.viewport);
  }

  setViewport(viewport) {
    this.viewport = viewport;
    this.#isPointLayerStale = true;
    this.requestRedraw();
  }

  resetViewport() {
    this.setViewport(this.fullExtent);
  }

  /** Zoom by `factor` around the map point `anchor`, by default the centre of the viewport. */
  zoomViewport(factor, anchor) {
    const [left, right, bottom, top] = this.viewport;
    const centre = anchor ?? [(left + right) / 2, (bottom + top) / 2];
    const zoomLevel = this.#zoomLevel * factor;
    if (zoomLevel < 0.05 || zoomLevel > 2000) return;
    this.setViewport(
      this.viewport.map((edge, i) => centre[i >> 1] + (edge - centre[i >> 1]) / factor),
    );
  }

  toScreen(x, y) {
    const [xOffset, xScale, yOffset, yScale] = this.#getTransform();
    return [xOffset + x * xScale, yOffset + y * yScale];
  }

  toMap(left, top) {
    const [xOffset, xScale, yOffset, yScale] = this.#getTransform();
    return [(left - xOffset) / xScale, (top - yOffset) / yScale];
  }

  /** Begin a canvas path through `mapPoints`. */
  tracePath(context, mapPoints) {
    const [xOffset, xScale, yOffset, yScale] = this.#getTransform();
    context.beginPath();
    for (const [x, y] of mapPoints) context.lineTo(xOffset + x * xScale, yOffset + y * yScale);
  }

  /** Draw a circle of `radius` CSS pixels at `mapPoint`, in the context's current style. */
  drawMarker(context, mapPoint, radius) {
    context.beginPath();
    context.arc(...this.toScreen(...mapPoint), radius, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }

  requestRedraw() {
    if (this.#isRedrawScheduled) return;
    this.#isRedrawScheduled = true;
    requestAnimationFrame(() => {
      this.#isRedrawScheduled = false;
      const { width, height } = this.#getPlotArea();
      if (width < 1 || height < 1) return;
      if (this.#isPointLayerStale) this.#drawPointLayer();
      this.#drawOverlayLayer();
    });
  }

  get #zoomLevel() {
    return (this.fullExtent[1] - this.fullExtent[0]) / (this.viewport[1] - this.viewport[0]);
  }

  #getPlotArea() {
    const width = this.element.clientWidth - MARGIN.left - MARGIN.right;
    return { ...MARGIN, width, height: this.element.clientHeight - MARGIN.top - MARGIN.bottom };
  }

  #getTransform() {
    const area = this.#getPlotArea();
    const [left, right, bottom, top] = this.viewport;
    const [xScale, yScale] = [area.width / (right - left), area.height / (bottom - top)];
    return [area.left - left * xScale, xScale, area.top - top * yScale, yScale];
  }

  /** @returns {Hit} The nearest visible point within HIT_RADIUS of `screenPoint`. */
  #findHit(screenPoint) {
    const [xOffset, xScale, yOffset, yScale] = this.#getTransform();
    const { x, y, codes } = this;
    const [left, top] = [xOffset - screenPoint[0], yOffset - screenPoint[1]];
    let [nearestIndex, minSquaredDistance] = [-1, HIT_RADIUS ** 2];
    for (let i = 0; i < x.length; i++) {
      const squaredDistance = (left + x[i] * xScale) ** 2 + (top + y[i] * yScale) ** 2;
      if (squaredDistance < minSquaredDistance && !(codes?.[i] < 0)) {
        [nearestIndex, minSquaredDistance] = [i, squaredDistance];
      }
    }
    if (nearestIndex < 0) return { row: null, mapPoint: this.toMap(...screenPoint), screenPoint };
    return {
      row: this.rows[nearestIndex],
      mapPoint: [x[nearestIndex], y[nearestIndex]],
      screenPoint,
    };
  }

  /** Resize and clear `canvas`, and return its context, scaled to CSS pixels. */
  #resetCanvas(canvas) {
    const width = Math.round(this.element.clientWidth * devicePixelRatio);
    const height = Math.round(this.element.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
    }
    const context = canvas.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  #drawPointLayer() {
    this.#isPointLayerStale = false;
    const context = this.#resetCanvas(this.#pointLayer);
    const [area, ratio] = [this.#getPlotArea(), devicePixelRatio];
    const image = new ImageData(Math.ceil(area.width * ratio), Math.ceil(area.height * ratio));
    const [xOffset, xScale, yOffset, yScale] = this.#getTransform();
    const meanSpacing = Math.sqrt(
      (area.width * area.height * this.#zoomLevel) / (this.x.length || 1),
    );
    const sprite = createDotSprite(Math.min(Math.max(0.14 * meanSpacing, 1.2), 4) * ratio);
    const transform = [xOffset - area.left, xScale, yOffset - area.top, yScale].map(
      (value) => value * ratio,
    );
    rasterisePoints(image, this, transform, sprite, this.#palette.map(parseHexColour));
    context.putImageData(image, area.left * ratio, area.top * ratio);
    this.#drawAxes(context, area);
  }

  #drawAxes(context, { left, top, width, height }) {
    const bottom = top + height;
    Object.assign(context, {
      strokeStyle: LIGHT_GREY,
      fillStyle: MUTED_COLOUR,
      font: "11px system-ui",
    });
    context.stroke(new Path2D(`M${left - 0.5} ${top}V${bottom + 0.5}h${width}`));
    Object.assign(context, { textAlign: "center", textBaseline: "middle" });
    for (const x of computeTicks(this.viewport[0], this.viewport[1], width / 110)) {
      context.fillText(formatTick(x), this.toScreen(x, 0)[0], bottom + 12);
    }
    context.textAlign = "right";
    for (const y of computeTicks(this.viewport[2], this.viewport[3], height / 90)) {
      context.fillText(formatTick(y), left - 6, this.toScreen(0, y)[1]);
    }
    Object.assign(context, {
      textAlign: "center",
      fillStyle: TEXT_COLOUR,
      font: "12.5px system-ui",
    });
    context.fillText(this.axisLabels[0], left + width / 2, bottom + 31, width);
    context.rotate(-Math.PI / 2);
    context.fillText(this.axisLabels[1], -top - height / 2, 9, height);
  }

  #drawOverlayLayer() {
    const [context, area] = [this.#resetCanvas(this.canvas), this.#getPlotArea()];
    context.rect(area.left, area.top, area.width, area.height);
    context.clip();
    context.lineJoin = "round";
    this.#handlers.drawOverlay?.(context);
    if (!this.#lassoVertices) return;
    Object.assign(context, { strokeStyle: TEXT_COLOUR, lineWidth: 1.5 });
    this.tracePath(context, this.#lassoVertices);
    context.stroke();
  }

  #panViewport(startScreenPoint, endScreenPoint) {
    const [start, end] = [this.toMap(...startScreenPoint), this.toMap(...endScreenPoint)];
    this.setViewport(this.viewport.map((edge, i) => edge + start[i >> 1] - end[i >> 1]));
  }

  #addPointerListeners() {
    const [{ canvas }, handlers] = [this, this.#handlers];
    const getScreenPoint = (event) => [event.offsetX, event.offsetY];
    let drag = null;
    const endDrag = () => {
      drag = this.#lassoVertices = null;
      this.requestRedraw();
    };
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      const isPan = !handlers.onLasso || event.shiftKey || event.button !== 0;
      drag = { lastPoint: getScreenPoint(event), isPan, hasMoved: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      const point = getScreenPoint(event);
      if (!drag) return handlers.onHover?.(this.#findHit(point));
      if (computeDistance(point, drag.lastPoint) < DRAG_THRESHOLD) return;
      handlers.onHover?.(null);
      if (drag.isPan) this.#panViewport(drag.lastPoint, point);
      else (this.#lassoVertices ??= [this.toMap(...drag.lastPoint)]).push(this.toMap(...point));
      Object.assign(drag, { lastPoint: point, hasMoved: true });
      this.requestRedraw();
    });
    canvas.addEventListener("pointerup", (event) => {
      const isClick = drag && !drag.hasMoved && event.button === 0;
      if (isClick) handlers.onClick?.(this.#findHit(getScreenPoint(event)));
      if (this.#lassoVertices?.length >= 3) handlers.onLasso(this.#lassoVertices);
      endDrag();
    });
    canvas.addEventListener("pointercancel", endDrag);
    canvas.addEventListener("pointerleave", () => handlers.onHover?.(null));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    const handleWheel = (event) => {
      event.preventDefault();
      handlers.onHover?.(null);
      this.zoomViewport(getWheelZoomFactor(event), this.toMap(...getScreenPoint(event)));
    };
    canvas.addEventListener("wheel", handleWheel, { passive: false });
  }

  #handleKey({ key, ctrlKey, metaKey, altKey, shiftKey }) {
    if (ctrlKey || metaKey || altKey) return;
    if (key === "+" || key === "=") this.zoomViewport(ZOOM_STEP);
    else if (key === "-") this.zoomViewport(1 / ZOOM_STEP);
    else if (key === "0") this.resetViewport();
    // Unmodified arrow keys are reserved for the view, which steps through frames with them.
    else if (shiftKey && key in PAN_OFFSETS) this.#panViewport([0, 0], PAN_OFFSETS[key]);
  }
}

/** Return the zoom factor for a WheelEvent, whose delta may be in pixels or lines. */
export function getWheelZoomFactor({ deltaY, deltaMode }) {
  return Math.exp((-deltaY * (deltaMode ? 30 : 1)) / 400);
}

/** Return the pixels {column, row, opacity} of an antialiased, translucent dot. */
function createDotSprite(radius) {
  const [pixels, maxOffset] = [[], Math.ceil(radius)];
  for (let row = -maxOffset; row <= maxOffset; row++) {
    for (let column = -maxOffset; column <= maxOffset; column++) {
      const coverage = Math.min(radius + 0.5 - Math.hypot(row, column), 1);
      if (coverage > 0.1) pixels.push({ column, row, opacity: 0.7 * coverage });
    }
  }
  return pixels;
}

// Writing to ImageData is many times faster than 100,000 canvas arc() calls.
function rasterisePoints({ data, width, height }, { x, y, codes }, transform, sprite, palette) {
  const [xOffset, xScale, yOffset, yScale] = transform;
  data.fill(255);
  for (let drawIndex = 0; drawIndex < x.length; drawIndex++) {
    // A prime stride permutes the draw order, so that the last group does not occlude the others.
    const i = (drawIndex * 1000003) % x.length;
    const colour = palette[codes ? codes[i] : 0];
    if (!colour) continue;
    const pixelX = Math.round(xOffset + x[i] * xScale);
    const pixelY = Math.round(yOffset + y[i] * yScale);
    for (const { column, row, opacity } of sprite) {
      if (pixelX + column < 0 || pixelX + column >= width) continue;
      if (pixelY + row < 0 || pixelY + row >= height) continue;
      const offset = 4 * ((pixelY + row) * width + pixelX + column);
      for (let channel = 0; channel < 3; channel++) {
        data[offset + channel] += (colour[channel] - data[offset + channel]) * opacity;
      }
    }
  }
}

function formatTick(value) {
  return String(value).replace("-", "−");
}

/** Return approximately `targetCount` round values between `min` and `max`. */
function computeTicks(min, max, targetCount) {
  const rawStep = (max - min) / Math.max(targetCount, 2);
  const magnitude = 10 ** Math.floor(Math.log10(rawStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude * 1.5 >= rawStep);
  const firstIndex = Math.ceil(min / step);
  const length = Math.floor(max / step) - firstIndex + 1;
  return Array.from({ length }, (_, i) => Number(((firstIndex + i) * step).toPrecision(10)));
}
