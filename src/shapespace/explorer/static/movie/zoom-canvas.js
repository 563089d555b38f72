// A canvas with its own coordinate system, with zoom, pan, click and drag input.
import { createElement } from "../lib/dom.js";
import { getWheelZoomFactor } from "../lib/map-canvas.js";

const DRAG_THRESHOLD = 4; // CSS pixels
const MAX_SCALE_BAR_WIDTH = 110; // CSS pixels

/** Points are [x, y] in world coordinates, such as movie pixels. Line widths are in CSS pixels. */
export class ZoomCanvas {
  viewport = [0, 0, 1, 1]; // left, top, width, height
  /** If true, dragging calls `onDrag`, and panning requires Shift. */
  isDrawingEnabled = false;
  #handlers;
  #animationRequestId = 0;

  /**
   * @param {string} label Accessible name.
   * @param {object} handlers
   * @param {(context: CanvasRenderingContext2D) => void} handlers.drawContent
   * @param {(point: number[]) => void} [handlers.onClick]
   * @param {(point: number[]) => void} [handlers.onHover]
   * @param {(points: number[][], isFinished: boolean) => void} [handlers.onDrag]
   */
  constructor(label, handlers) {
    this.#handlers = handlers;
    this.canvas = createElement("canvas", { tabIndex: 0, role: "img", "aria-label": label });
    this.context = this.canvas.getContext("2d");
    this.element = createElement(".zoom-canvas", {}, this.canvas);
    new ResizeObserver(() => this.requestRedraw()).observe(this.element);
    this.#addPointerListeners();
  }

  /** CSS pixels per world unit. */
  get scale() {
    const { clientWidth, clientHeight } = this.element;
    return Math.min(clientWidth / this.viewport[2], clientHeight / this.viewport[3]);
  }

  setViewport(viewport) {
    this.viewport = viewport;
    this.requestRedraw();
  }

  /** Centre the viewport on a point, with at least `size` world units visible on each axis. */
  centreViewport([x, y], size = Math.min(this.viewport[2], this.viewport[3])) {
    this.setViewport([x - size / 2, y - size / 2, size, size]);
  }

  /** Zoom by `factor` around the point `anchor`, by default the centre of the viewport. */
  zoomViewport(factor, anchor) {
    const [left, top, width, height] = this.viewport;
    const [x, y] = anchor ?? [left + width / 2, top + height / 2];
    const corner = [x + (left - x) / factor, y + (top - y) / factor];
    this.setViewport([...corner, width / factor, height / factor]);
  }

  toWorld(screenX, screenY) {
    const { clientWidth, clientHeight } = this.element;
    const [left, top, width, height] = this.viewport;
    return [
      left + width / 2 + (screenX - clientWidth / 2) / this.scale,
      top + height / 2 + (screenY - clientHeight / 2) / this.scale,
    ];
  }

  /** Stroke `path`, which is a Path2D or an array of points. */
  strokePath(path, colour, lineWidth, dashPattern = []) {
    const { context, scale } = this;
    Object.assign(context, { strokeStyle: colour, lineWidth: lineWidth / scale });
    context.setLineDash(dashPattern.map((length) => length / scale));
    if (path instanceof Path2D) return context.stroke(path);
    context.beginPath();
    for (const [x, y] of path) context.lineTo(x, y);
    context.stroke();
  }

  drawDot(point, colour, diameter) {
    this.strokePath([point, [point[0] + 0.01 / this.scale, point[1]]], colour, diameter);
  }

  /** Draw `text` above a point, outlined in `haloColour` for contrast with the image. */
  drawText(text, [x, y], colour, haloColour = "#000c") {
    const { context, scale } = this;
    context.save();
    context.transform(1 / scale, 0, 0, 1 / scale, x, y);
    context.setLineDash([]);
    Object.assign(context, { font: "11.5px system-ui", textAlign: "center", lineWidth: 3 });
    Object.assign(context, { fillStyle: colour, strokeStyle: haloColour });
    context.strokeText(text, 0, -5);
    context.fillText(text, 0, -5);
    context.restore();
  }

  /** Draw a scale bar at the bottom left. One world unit is `unitSize` in `unitName`. */
  drawScaleBar(unitSize, unitName, colour, haloColour) {
    const maxLength = (MAX_SCALE_BAR_WIDTH / this.scale) * unitSize;
    const magnitude = 10 ** Math.floor(Math.log10(maxLength));
    const length = magnitude * [5, 2, 1].find((factor) => factor * magnitude <= maxLength);
    const start = this.toWorld(16, this.element.clientHeight - 14);
    const end = [start[0] + length / unitSize, start[1]];
    this.strokePath([start, end], colour, 2.5);
    const label = `${Number(length.toPrecision(1))} ${unitName}`;
    this.drawText(label, [(start[0] + end[0]) / 2, start[1]], colour, haloColour);
  }

  requestRedraw() {
    if (this.#animationRequestId) return;
    this.#animationRequestId = requestAnimationFrame(() => {
      this.#animationRequestId = 0;
      if (!(this.scale > 0)) return;
      const [[left, top], ratio] = [this.toWorld(0, 0), this.scale * devicePixelRatio];
      this.canvas.width = Math.round(this.element.clientWidth * devicePixelRatio);
      this.canvas.height = Math.round(this.element.clientHeight * devicePixelRatio);
      this.context.setTransform(ratio, 0, 0, ratio, -left * ratio, -top * ratio);
      Object.assign(this.context, { lineJoin: "round", lineCap: "round" });
      this.#handlers.drawContent(this.context);
    });
  }

  #addPointerListeners() {
    const [{ canvas }, handlers] = [this, this.#handlers];
    const getPoint = (event) => this.toWorld(event.offsetX, event.offsetY);
    let drag = null;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      const isPan = !this.isDrawingEnabled || event.shiftKey || event.button !== 0;
      drag = { points: [getPoint(event)], isPan, hasMoved: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      const point = getPoint(event);
      if (!drag) return handlers.onHover?.(point);
      const offset = drag.points[0].map((start, axis) => start - point[axis]);
      drag.hasMoved ||= Math.hypot(...offset) * this.scale > DRAG_THRESHOLD;
      if (!drag.hasMoved) return;
      if (drag.isPan)
        return this.setViewport(this.viewport.map((value, i) => value + (offset[i] ?? 0)));
      drag.points.push(point);
      handlers.onDrag(drag.points, false);
    });
    canvas.addEventListener("pointerup", (event) => {
      if (drag && !drag.hasMoved && event.button === 0) handlers.onClick?.(getPoint(event));
      else if (drag && !drag.isPan) handlers.onDrag(drag.points, true);
      drag = null;
    });
    canvas.addEventListener("pointercancel", () => (drag = null));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    const handleWheel = (event) => {
      event.preventDefault();
      this.zoomViewport(getWheelZoomFactor(event), getPoint(event));
    };
    canvas.addEventListener("wheel", handleWheel, { passive: false });
  }
}
