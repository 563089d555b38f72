// Timeline of the Label view: the user's labels, the decoded states and the predicted turns.
import { LIGHT_GREY, MUTED_COLOUR, TEXT_COLOUR } from "../lib/colours.js";
import { createElement } from "../lib/dom.js";

// Lengths are in CSS pixels.
const MARGIN = { left: 124, right: 16 };
const ROWS = {
  labels: { title: "Your labels", top: 6, height: 34 },
  states: { title: "Model's states", top: 46, height: 22 },
  turns: { title: "Predicted turns", top: 74, height: 14 },
};
const UNLABELLED_COLOUR = "#edf1f5";

/** A canvas with one column per frame. Frames in a gap of the track are blank. */
export class Timeline {
  element = createElement("canvas.timeline", {
    role: "img",
    "aria-label": "States along the track",
  });
  #data = null;
  #getColour;

  /**
   * @param {object} handlers
   * @param {(state: string) => string} handlers.getColour
   * @param {(firstFrame: number, lastFrame: number) => void} handlers.onPaint Inclusive range.
   * @param {(frame: number) => void} handlers.onSeek
   */
  constructor({ getColour, onPaint, onSeek }) {
    this.#getColour = getColour;
    new ResizeObserver(() => this.#drawRows()).observe(this.element);
    let drag = null;
    const handleMove = (event) => {
      if (!drag) return;
      const frame = this.#getFrameAt(event.offsetX);
      if (drag.isPainting) onPaint(Math.min(drag.frame, frame), Math.max(drag.frame, frame));
      drag.frame = frame;
      onSeek(frame);
    };
    this.element.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || event.offsetX < MARGIN.left || !this.#data) return;
      this.element.setPointerCapture(event.pointerId);
      drag = {
        frame: this.#getFrameAt(event.offsetX),
        isPainting: event.offsetY < ROWS.states.top,
      };
      handleMove(event);
    });
    this.element.addEventListener("pointermove", handleMove);
    this.element.addEventListener("lostpointercapture", () => (drag = null));
  }

  /** Display {frames, currentFrame, labels, states, events}; labels and states match `frames`. */
  setData(data) {
    this.#data = data;
    this.#drawRows();
  }

  get #plotWidth() {
    return this.element.clientWidth - MARGIN.left - MARGIN.right;
  }

  get #columnWidth() {
    const { frames } = this.#data;
    return this.#plotWidth / (frames.at(-1) - frames[0] + 1);
  }

  #getFrameAt(screenX) {
    const { frames } = this.#data;
    const frame = frames[0] + Math.floor((screenX - MARGIN.left) / this.#columnWidth);
    return Math.min(Math.max(frame, frames[0]), frames.at(-1));
  }

  #drawRows() {
    if (!this.#data) return;
    const { frames, currentFrame, labels, states, events } = this.#data;
    const [{ element }, columnWidth] = [this, this.#columnWidth];
    element.width = element.clientWidth * devicePixelRatio;
    element.height = element.clientHeight * devicePixelRatio;
    const context = element.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const getLeft = (frame) => Math.round(MARGIN.left + (frame - frames[0]) * columnWidth);
    const getWidth = (frame) => getLeft(frame + 1) - getLeft(frame);
    const columnSpacing = columnWidth > 8 ? 1 : 0;
    const drawStates = ({ top, height }, values) =>
      frames.forEach((frame, i) => {
        context.fillStyle = values[i] ? this.#getColour(values[i]) : UNLABELLED_COLOUR;
        context.fillRect(getLeft(frame), top, getWidth(frame) - columnSpacing, height);
      });
    drawStates(ROWS.labels, labels);
    drawStates(ROWS.states, states);

    Object.assign(context, {
      font: "12.5px system-ui",
      textBaseline: "middle",
      fillStyle: MUTED_COLOUR,
    });
    for (const { title, top, height } of Object.values(ROWS)) {
      context.fillText(title, 16, top + height / 2, MARGIN.left - 22);
    }
    context.fillStyle = LIGHT_GREY;
    context.fillRect(MARGIN.left, ROWS.turns.top + 7, this.#plotWidth, 1);
    for (const { frame, is_turn } of events) {
      const triangle = new Path2D(`M${getLeft(frame + 0.5)} ${ROWS.turns.top + 1}l6 12h-12z`);
      Object.assign(context, {
        fillStyle: is_turn ? TEXT_COLOUR : "#fff",
        strokeStyle: TEXT_COLOUR,
      });
      context.fill(triangle);
      context.stroke(triangle);
    }
    Object.assign(context, { strokeStyle: TEXT_COLOUR, lineWidth: 2 });
    const cursorWidth = Math.max(getWidth(currentFrame) - 1, 1);
    context.strokeRect(getLeft(currentFrame), 3, cursorWidth, ROWS.turns.top - 6);
  }
}
