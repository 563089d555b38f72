// Correct view: the movie with all detections, and the tools that edit outlines and tracks.
import { getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { coalesceCalls, createElement, createField, createSelect, showToast } from "../lib/dom.js";
import { bindShortcuts, preventFocusCapture } from "../movie/shortcuts.js";
import { INCLUDED_COLOUR, MovieViewer, SELECTED_COLOUR } from "../movie/viewer.js";
import {
  createFlagPanel,
  createHistoryPanel,
  createMoviePanel,
  createOutlinePanel,
} from "./correct-panels.js";
import { Toolbar } from "./correct-tools.js";
import { TrainingPanel } from "./correct-training.js";

const FLAGGED_COLOUR = "#ff9a3d";
const EXCLUDED_COLOUR = "#aab2bb";
// Minimum outline sizes, in CSS pixels, at which each label is drawn.
const MIN_SIZE_FOR_TRACK = 15;
const MIN_SIZE_FOR_REASON = 45;

let previousView = null; // restores the viewport when an update remounts the view

/** Render the Correct view into `element`. */
export async function mountView(element) {
  const movies = await getJson("movies");
  const editor = new Editor();
  const { viewer, toolbar } = editor;
  const { movie, frame, shape_id, track } = app.selection;
  const openMovie = coalesceCalls((name) => editor.openMovie(name));
  editor.movieSelect = createSelect(movies, movie, openMovie);
  const createLegendEntry = (borderColor, text) =>
    createElement("span", {}, createElement("i", { style: { borderColor } }), text);
  const legend = [
    createLegendEntry(INCLUDED_COLOUR, "kept"),
    createLegendEntry(FLAGGED_COLOUR, "flagged"),
    createLegendEntry(EXCLUDED_COLOUR, "left out"),
  ];
  element.append(
    createElement(
      ".sidebar",
      {},
      createField("Movie", editor.movieSelect),
      viewer.controls,
      createElement(".outline-legend.hint", {}, legend),
      editor.flagPanel.element,
      editor.moviePanel.element,
    ),
    createElement(".main-panel", {}, toolbar.element, viewer.element, viewer.player.element),
    createElement(
      ".sidebar.wide",
      {},
      editor.outlinePanel.element,
      editor.trainingPanel.element,
      editor.historyPanel.element,
    ),
  );
  preventFocusCapture(element);
  if (movies.includes(movie)) await editor.openMovie(movie, frame, { shape_id, track });
  else await editor.openMovie(movies[0]);
  if (previousView?.movie === viewer.movie && previousView.frame === viewer.frame) {
    viewer.canvas.setViewport(previousView.viewport);
  }
  app.signal.addEventListener("abort", () => {
    previousView = { movie: viewer.movie, frame: viewer.frame, viewport: viewer.canvas.viewport };
  });
  app.addListener("edits", () => editor.reloadData());
}

/** The selection and the edit queue, shared by the toolbar and the panels. */
class Editor {
  /** {shape_id, track} of the last selected outline. The track stays selected across frames. */
  selectionKey = null;
  /** The outline in the current frame that matches `selectionKey`, or null. */
  selectedOutline = null;
  /** The drop-down list of movies. */
  movieSelect = null;
  #hoveredOutline = null;
  #areOutlinesHidden = false;
  #editQueue = Promise.resolve();

  constructor() {
    this.viewer = new MovieViewer("movies/detections", {
      drawOverlay: (canvas) => this.#drawOutlines(canvas),
      onFrameChange: () => {
        this.#resolveSelection();
        this.trainingPanel.showFrame();
      },
      onClick: (point) => this.toolbar.handleClick(point),
      onDrag: (points, isFinished) => this.toolbar.handleDrag(points, isFinished),
      onHover: (point) => this.#setHoveredOutline(this.viewer.findOutlineAt(point)),
    });
    this.toolbar = new Toolbar(this);
    this.outlinePanel = createOutlinePanel(this);
    this.flagPanel = createFlagPanel(this);
    this.historyPanel = createHistoryPanel(this);
    this.moviePanel = createMoviePanel(this);
    this.trainingPanel = new TrainingPanel(this);
    bindShortcuts({ h: () => this.#toggleOutlines() });
  }

  async openMovie(movie, frame, selectionKey = null) {
    await this.viewer.openMovie(movie);
    this.movieSelect.value = movie;
    this.selectionKey = selectionKey;
    this.toolbar.selectTool("select");
    this.moviePanel.render();
    await Promise.all([this.viewer.player.seekFrame(frame ?? 0), this.#loadSummary()]);
  }

  reloadData = coalesceCalls(() =>
    Promise.all([this.viewer.reloadOutlines(), this.#loadSummary()]),
  );

  selectOutline(outline) {
    this.selectionKey = outline;
    this.#resolveSelection();
    this.viewer.canvas.requestRedraw();
  }

  /** Queue a correction. It is sent only if the corrections queued before it succeed. */
  async submitCorrection(action, parameters) {
    this.viewer.player.pausePlayback();
    const sendCorrection = () => app.submitEdit("corrections", { action, ...parameters });
    try {
      await (this.#editQueue = this.#editQueue.then(sendCorrection));
    } catch (error) {
      this.#editQueue = Promise.resolve();
      throw error;
    }
  }

  /** Return the selected outline. If there is none, prompt the user and return null. */
  requireSelection() {
    if (!this.selectedOutline) showToast("Click an outline first.");
    return this.selectedOutline;
  }

  async #loadSummary() {
    const summary = await getJson("corrections/summary", { movie: this.viewer.movie });
    this.flagPanel.render(summary.flag_counts);
    this.historyPanel.render(summary);
    await this.trainingPanel.reloadSummary();
  }

  #resolveSelection() {
    const { outlines, movie, frame } = this.viewer;
    const { shape_id = null, track = null } = this.selectionKey ?? {};
    const trackOutlines = outlines.filter((outline) => track !== null && outline.track === track);
    const exactMatch = outlines.find((outline) => outline.shape_id === String(shape_id));
    this.selectedOutline =
      exactMatch ?? trackOutlines.find(({ reason }) => !reason) ?? trackOutlines[0] ?? null;
    this.selectionKey = this.selectedOutline ?? this.selectionKey;
    this.#hoveredOutline = null;
    app.updateSelection({
      movie,
      frame,
      shape_id: this.selectedOutline?.shape_id ?? null,
      track: this.selectionKey?.track ?? null,
    });
    this.outlinePanel.render();
    this.toolbar.render();
  }

  #toggleOutlines() {
    this.#areOutlinesHidden = !this.#areOutlinesHidden;
    this.viewer.canvas.requestRedraw();
  }

  #setHoveredOutline(outline) {
    if (outline === this.#hoveredOutline) return;
    this.#hoveredOutline = outline;
    this.viewer.canvas.requestRedraw();
  }

  #drawOutlines(canvas) {
    const isHidden = this.#areOutlinesHidden || this.trainingPanel.hidesCurrentOutlines;
    for (const outline of isHidden ? [] : this.viewer.outlines) {
      const { path, reason, flags, track, box } = outline;
      const statusColour = reason
        ? EXCLUDED_COLOUR
        : flags.length
          ? FLAGGED_COLOUR
          : INCLUDED_COLOUR;
      const colour = outline === this.selectedOutline ? SELECTED_COLOUR : statusColour;
      const isHighlighted = outline === this.selectedOutline || outline === this.#hoveredOutline;
      canvas.strokePath(path, colour, isHighlighted ? 2.5 : 1.3, reason ? [4, 4] : []);
      const screenSize = Math.max(box[2], box[3]) * canvas.scale;
      if (!isHighlighted && screenSize <= MIN_SIZE_FOR_TRACK) continue;
      const status = isHighlighted
        ? reason || flags.join(", ")
        : screenSize > MIN_SIZE_FOR_REASON && reason;
      const label = [track?.toString(), status].filter(Boolean).join(" · ");
      canvas.drawText(label, [box[0] + box[2] / 2, box[1]], colour);
    }
    if (!this.#areOutlinesHidden) this.trainingPanel.drawOverlay(canvas);
    this.toolbar.drawPendingPath(canvas);
  }
}
