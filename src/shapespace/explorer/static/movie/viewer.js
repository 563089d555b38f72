// The movie viewer of the Tracks, Correct and Label views, and its frame cache.
import { getJson, sendRequest } from "../lib/api.js";
import {
  coalesceCalls,
  createElement,
  createField,
  createIconButton,
  createSelect,
  setChildren,
  showSpinner,
} from "../lib/dom.js";
import { Player } from "./player.js";
import { bindShortcuts } from "./shortcuts.js";
import { ZoomCanvas } from "./zoom-canvas.js";

export const SELECTED_COLOUR = "#ffe44d";
export const INCLUDED_COLOUR = "#56b4e9";
const PREFETCH_OFFSETS = [1, 2, 3, -1]; // in the direction of playback
const CACHE_RADIUS = 12; // frames on each side of the current one
const HIT_TOLERANCE = 5; // CSS pixels

/** Channel and contrast, shared by all views so that they persist when the view changes. */
export const displayOptions = { channel: null, black_percentile: 1, white_percentile: 99.8 };

/** Return the closed Path2D through `vertices`. */
export function createOutlinePath(vertices) {
  const path = new Path2D();
  for (const [x, y] of vertices) path.lineTo(x, y);
  path.closePath();
  return path;
}

/** Append `element`, `player.element` and `controls`, then call `openMovie` and `seekFrame`. */
export class MovieViewer {
  frame = null;
  outlines = [];
  controls = createElement(".stack");
  #image = null;
  #frameCache = null;
  #note = createElement("p.movie-note", { hidden: true });
  #outlineRoute;
  #handlers;

  /**
   * @param {string} outlineRoute API route that returns the outlines of one frame.
   * @param {object} handlers The pointer handlers of ZoomCanvas, and:
   * @param {(canvas: ZoomCanvas) => void} handlers.drawOverlay
   * @param {() => void} handlers.onFrameChange Called after `frame` and `outlines` are updated.
   */
  constructor(outlineRoute, handlers) {
    [this.#outlineRoute, this.#handlers] = [outlineRoute, handlers];
    this.canvas = new ZoomCanvas("Movie", {
      ...handlers,
      drawContent: (context) => this.#drawFrame(context),
    });
    this.player = new Player(coalesceCalls(() => showSpinner(this.element, this.#showFrame())));
    this.element = this.canvas.element;
    const zoomIn = () => this.canvas.zoomViewport(1.5);
    const zoomOut = () => this.canvas.zoomViewport(1 / 1.5);
    const resetViewport = () => this.canvas.setViewport(this.metadata.box);
    const zoomButtons = [
      createIconButton("+", "Zoom in", zoomIn),
      createIconButton("−", "Zoom out", zoomOut),
      createIconButton("Fit", "Show the whole frame", resetViewport),
    ];
    this.element.append(this.#note, createElement(".zoom", {}, zoomButtons));
    bindShortcuts({ "+": zoomIn, "=": zoomIn, "-": zoomOut, f: resetViewport });
  }

  async openMovie(movie) {
    const metadata = await showSpinner(this.element, getJson("movies/metadata", { movie }));
    if (!metadata.channels.includes(displayOptions.channel)) displayOptions.channel = null;
    this.#frameCache = new FrameCache(movie, metadata, this.#outlineRoute);
    this.#image = null;
    Object.assign(this, { movie, metadata, outlines: [] });
    setChildren(this.controls, metadata.image_frames.length > 0 && this.#createDisplayControls());
    this.player.setFrameRange(metadata.first_frame, metadata.last_frame);
    this.canvas.setViewport(metadata.box);
  }

  reloadOutlines() {
    this.#frameCache.outlines.clear();
    return this.player.seekFrame(this.player.frame);
  }

  /** Return the smallest outline that contains `point`, else the smallest near it, else null. */
  findOutlineAt(point) {
    const { context, scale } = this.canvas;
    context.save();
    context.resetTransform();
    context.setLineDash([]);
    context.lineWidth = (2 * HIT_TOLERANCE) / scale;
    const containing = this.outlines.filter(({ path }) => context.isPointInPath(path, ...point));
    const adjacent = this.outlines.filter(({ path }) => context.isPointInStroke(path, ...point));
    context.restore();
    const getBoxArea = ({ box }) => box[2] * box[3];
    const candidates = containing.length ? containing : adjacent;
    return candidates.sort((a, b) => getBoxArea(a) - getBoxArea(b))[0] ?? null;
  }

  async #showFrame() {
    const [{ metadata, player }, frameCache] = [this, this.#frameCache];
    const { frame } = player;
    const [image, outlines] = await frameCache.loadFrame(frame);
    if (frameCache !== this.#frameCache) return;
    this.#image = image;
    Object.assign(this, { frame, outlines });
    const minutes = metadata.frame_interval && Number((frame * metadata.frame_interval).toFixed(2));
    player.frameLabel.textContent = `Frame ${frame}${minutes === null ? "" : ` · ${minutes} min`}`;
    setChildren(this.#note, metadata.note || "This frame has no image.").hidden = image !== null;
    this.#handlers.onFrameChange();
    this.canvas.requestRedraw();
  }

  #drawFrame(context) {
    if (!this.metadata) return;
    context.imageSmoothingEnabled = this.canvas.scale < 6;
    if (this.#image) context.drawImage(this.#image, -0.5, -0.5);
    this.#handlers.drawOverlay(this.canvas);
    this.canvas.drawScaleBar(this.metadata.pixel_width, this.metadata.length_unit, "#fff");
  }

  #createDisplayControls() {
    const setOption = (name, value) => {
      displayOptions[name] = value;
      this.#frameCache.images.clear();
      this.player.seekFrame(this.player.frame);
    };
    const createSlider = (range, onInput) =>
      createElement("input", {
        type: "range",
        step: "any",
        ...range,
        oninput: ({ target }) => onInput(target.valueAsNumber),
      });
    // The slider is logarithmic in the percentage of saturated pixels.
    const brightnessSlider = createSlider(
      { min: -3, max: 1.5, value: Math.log10(100 - displayOptions.white_percentile) },
      (exponent) => setOption("white_percentile", 100 - 10 ** exponent),
    );
    const blackLevelSlider = createSlider(
      { min: 0, max: 95, value: displayOptions.black_percentile },
      (percentile) => setOption("black_percentile", percentile),
    );
    const { channels } = this.metadata;
    const channelSelect = createSelect(
      [["", "As analysed"], ...channels],
      displayOptions.channel ?? "",
      (channel) => setOption("channel", channel || null),
    );
    return [
      channels.length > 1 && createField("Channel", channelSelect),
      createElement(
        ".row",
        {},
        createField("Black level", blackLevelSlider),
        createField("Brightness", brightnessSlider),
      ),
    ];
  }
}

/** Promises of the images and outlines near the current frame, keyed by frame number. */
class FrameCache {
  images = new Map();
  outlines = new Map();
  #currentFrame = null;

  constructor(movie, metadata, outlineRoute) {
    Object.assign(this, { movie, metadata, outlineRoute });
    this.imageFrames = new Set(metadata.image_frames);
  }

  /** Resolve to [image or null, outlines], prefetch the next frames and evict distant ones. */
  async loadFrame(frame) {
    const direction = frame < this.#currentFrame ? -1 : 1;
    this.#currentFrame = frame;
    const content = await this.#fetchFrame(frame);
    for (const nextFrame of PREFETCH_OFFSETS.map((offset) => frame + direction * offset)) {
      if (nextFrame < this.metadata.first_frame || nextFrame > this.metadata.last_frame) continue;
      // A prefetch error is reported when that frame is requested.
      this.#fetchFrame(nextFrame).catch(() => {});
    }
    for (const cache of [this.images, this.outlines]) {
      for (const cachedFrame of cache.keys()) {
        if (Math.abs(cachedFrame - frame) > CACHE_RADIUS) cache.delete(cachedFrame);
      }
    }
    return content;
  }

  #fetchFrame(frame) {
    const query = { movie: this.movie, frame };
    const fetchImage = async () => {
      if (!this.imageFrames.has(frame)) return null;
      const response = await sendRequest("movies/image", {
        query: { ...query, ...displayOptions },
      });
      return createImageBitmap(await response.blob());
    };
    const fetchOutlines = async () =>
      (await getJson(this.outlineRoute, query)).map((outline) => ({
        ...outline,
        path: createOutlinePath(outline.vertices),
      }));
    return Promise.all([
      getOrFetch(this.images, frame, fetchImage),
      getOrFetch(this.outlines, frame, fetchOutlines),
    ]);
  }
}

/** Return the cached promise for `key`, calling `fetchValue` on a miss. Failures are not cached. */
function getOrFetch(cache, key, fetchValue) {
  if (!cache.has(key)) {
    const promise = fetchValue();
    cache.set(key, promise);
    promise.catch(() => cache.delete(key));
  }
  return cache.get(key);
}
