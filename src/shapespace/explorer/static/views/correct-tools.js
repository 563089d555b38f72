// Pointer tools of the Correct view. Each tool but "select" submits the correction of its name.
import { createElement, setChildren, showToast } from "../lib/dom.js";
import { computeDistance } from "../lib/graphics.js";
import { bindShortcuts } from "../movie/shortcuts.js";
import { SELECTED_COLOUR } from "../movie/viewer.js";

const DRAW_HINT = "Drag around the cell, or click its corners and press Enter.";
const TOOLS = {
  select: { label: "Select", key: "v", hint: "Click an outline. Drag to pan, and scroll to zoom." },
  draw: { label: "Draw", key: "d", hint: DRAW_HINT },
  redraw: { label: "Redraw", key: "e", hint: DRAW_HINT },
  cut: { label: "Cut", key: "c", hint: "Drag a line right across the outline." },
  merge: { label: "Merge", key: "m", hint: "Click both fragments, or drag a bridge between them." },
  join: {
    label: "Join",
    key: "j",
    hint: "Click a cell, step to where its track should go on, and click it there.",
  },
  verify: {
    label: "Verify",
    key: "b",
    hint: "Drag a rectangle in which every cell has a correct outline.",
  },
};
const CLOSE_RADIUS = 8; // CSS pixels from the first vertex within which a click closes the polygon
const LINE_SAMPLE_SPACING = 4; // CSS pixels

/** Return the Path2D of a rectangle [x_start, y_start, x_stop, y_stop]. */
export function createRectanglePath([xStart, yStart, xStop, yStop]) {
  const path = new Path2D();
  path.rect(xStart, yStart, xStop - xStart, yStop - yStart);
  return path;
}

function getDraggedRectangle(points) {
  const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

/** The tool buttons, and the state of the gesture in progress. */
export class Toolbar {
  #editor;
  #buttons;
  #tool = "select";
  #clickedVertices = [];
  #dragPoints = [];
  #firstOutline = null; // of the pair to merge or join
  #hint = createElement("span.hint.grow");
  #onwardCheckbox = createElement("input", { type: "checkbox", checked: true });
  #addToTrackCheckbox = createElement("input", { type: "checkbox" });
  #optionLabel = createElement("label.row.hint");

  /** @param {Editor} editor */
  constructor(editor) {
    this.#editor = editor;
    this.#buttons = Object.entries(TOOLS).map(([name, { label, key }]) => {
      const onclick = () => this.selectTool(name);
      bindShortcuts({ [key]: onclick });
      return createElement(
        "button",
        { name, "aria-label": label, onclick },
        label,
        createElement("kbd", {}, key.toUpperCase()),
      );
    });
    const instructions = createElement(".row.instructions", {}, this.#hint, this.#optionLabel);
    this.element = createElement(".toolbar.tools", {}, this.#buttons, instructions);
    bindShortcuts({
      Escape: () =>
        this.#tool === "select" ? editor.selectOutline(null) : this.selectTool("select"),
      Enter: () => this.#clickedVertices.length && this.#finishGesture(this.#clickedVertices),
      Backspace: () => this.#clickedVertices.pop() && editor.viewer.canvas.requestRedraw(),
    });
  }

  selectTool(tool) {
    const { viewer, selectedOutline } = this.#editor;
    if (tool === "redraw" && !this.#editor.requireSelection()) return;
    this.#tool = tool;
    [this.#clickedVertices, this.#dragPoints] = [[], []];
    this.#firstOutline = ["merge", "join"].includes(tool) ? selectedOutline : null;
    viewer.canvas.isDrawingEnabled = !["select", "join"].includes(tool);
    viewer.element.classList.toggle("drawing", tool !== "select");
    viewer.canvas.requestRedraw();
    this.render();
  }

  render() {
    const tool = this.#tool;
    for (const button of this.#buttons) button.ariaPressed = button.name === tool;
    if (tool === "merge" && !this.#editor.viewer.outlines.includes(this.#firstOutline))
      this.#firstOutline = null;
    const secondStepHints = {
      merge: "Now click the other fragment, or drag a bridge to it.",
      join: `Step to where track ${this.#firstOutline?.track} should go on, and click the cell there.`,
    };
    this.#hint.textContent = this.#firstOutline ? secondStepHints[tool] : TOOLS[tool].hint;
    const options = {
      merge: [this.#onwardCheckbox, "Also in later frames"],
      draw: this.#missingTrack !== null && [
        this.#addToTrackCheckbox,
        `Add to track ${this.#missingTrack}`,
      ],
    };
    setChildren(this.#optionLabel, options[tool]);
  }

  handleClick(point) {
    const [tool, first] = [this.#tool, this.#firstOutline];
    if (tool === "draw" || tool === "redraw") return this.#addVertex(point);
    const outline = this.#editor.viewer.findOutlineAt(point);
    if (!first || !outline || outline.shape_id === first.shape_id) {
      if (tool === "merge" || tool === "join") this.#firstOutline = outline ?? first;
      return this.#editor.selectOutline(outline ?? first);
    }
    const pair = { first: first.shape_id, second: outline.shape_id };
    return this.#submitCorrection(
      tool === "merge" ? { ...pair, onward: this.#onwardCheckbox.checked } : pair,
    );
  }

  handleDrag(points, isFinished) {
    const { viewer } = this.#editor;
    viewer.player.pausePlayback();
    this.#dragPoints = isFinished ? [] : points;
    viewer.canvas.requestRedraw();
    if (isFinished && this.#clickedVertices.length) this.#clickedVertices.push(...points);
    else if (isFinished) this.#finishGesture(points);
  }

  drawPendingPath(canvas) {
    const vertices = this.#clickedVertices;
    const isRectangle = this.#tool === "verify" && this.#dragPoints.length > 0;
    const path = isRectangle
      ? createRectanglePath(getDraggedRectangle(this.#dragPoints))
      : [...vertices, ...this.#dragPoints];
    canvas.strokePath(path, SELECTED_COLOUR, 1.8);
    if (vertices.length) canvas.drawDot(vertices[0], SELECTED_COLOUR, CLOSE_RADIUS);
  }

  /** The selected track if it has no included outline in this frame, else null. */
  get #missingTrack() {
    const { selectedOutline, selectionKey } = this.#editor;
    return selectedOutline && !selectedOutline.reason ? null : (selectionKey?.track ?? null);
  }

  #addVertex(point) {
    const [{ canvas }, vertices] = [this.#editor.viewer, this.#clickedVertices];
    if (vertices.length > 2 && computeDistance(vertices[0], point) * canvas.scale < CLOSE_RADIUS) {
      return this.#finishGesture(vertices);
    }
    vertices.push(point);
    canvas.requestRedraw();
  }

  #finishGesture(points) {
    const tool = this.#tool;
    const { movie, frame } = this.#editor.viewer;
    if (tool === "draw") {
      const track = this.#addToTrackCheckbox.checked ? this.#missingTrack : null;
      return this.#submitCorrection({ movie, frame, vertices: points, track });
    }
    if (tool === "redraw") {
      const outline = this.#editor.requireSelection();
      return outline && this.#submitCorrection({ shape_id: outline.shape_id, vertices: points });
    }
    if (tool === "verify") {
      return this.#submitCorrection({ movie, frame, rectangle: getDraggedRectangle(points) });
    }
    const hits = this.#findOutlinesAlong(points);
    if (tool === "cut" && hits.length) {
      const countHits = (outline) => hits.filter((other) => other === outline).length;
      const target = hits.reduce((best, other) =>
        countHits(other) > countHits(best) ? other : best,
      );
      return this.#submitCorrection({ shape_id: target.shape_id, line: points });
    }
    if (tool === "merge" && hits[0] !== hits.at(-1)) {
      const pair = { first: hits[0].shape_id, second: hits.at(-1).shape_id };
      return this.#submitCorrection({
        ...pair,
        line: points,
        onward: this.#onwardCheckbox.checked,
      });
    }
    showToast(TOOLS[tool].hint);
  }

  /** Return the outline under each sample of the polyline `points`, in order, with repeats. */
  #findOutlinesAlong(points) {
    const { viewer } = this.#editor;
    const samples = points.slice(1).flatMap((end, i) => {
      const start = points[i];
      const length = Math.ceil(
        (computeDistance(start, end) * viewer.canvas.scale) / LINE_SAMPLE_SPACING,
      );
      const interpolatePoint = (fraction) =>
        start.map((value, axis) => value + (end[axis] - value) * fraction);
      return Array.from({ length }, (_, step) => interpolatePoint((step + 1) / length));
    });
    return samples.map((point) => viewer.findOutlineAt(point)).filter(Boolean);
  }

  async #submitCorrection(parameters) {
    const tool = this.#tool;
    // Draw and Cut stay selected, because they are usually repeated in the next frame.
    this.selectTool(tool === "draw" || tool === "cut" ? tool : "select");
    await this.#editor.submitCorrection(tool, parameters);
  }
}
