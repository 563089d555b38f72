// The frame slider, with playback and step controls.
import { app } from "../lib/app.js";
import { createElement, createIconButton } from "../lib/dom.js";
import { bindShortcuts } from "./shortcuts.js";

const FRAME_DURATION_MS = 100;

/** Playback controls for a range of frames. Call `setFrameRange` before use. */
export class Player {
  frameLabel = createElement("span.frame-label");
  #signal = app.signal;
  #playbackToken = null;
  #showFrame;
  #slider = createElement("input.frame-slider.grow", {
    type: "range",
    "aria-label": "Frame",
    oninput: () => this.seekFrame(this.frame),
  });
  #playButton = createElement(
    "button.play",
    { title: "Space", onclick: () => this.togglePlayback() },
    "Play",
  );

  /** @param {(frame: number) => Promise<void>} showFrame Playback waits for each call. */
  constructor(showFrame) {
    this.#showFrame = showFrame;
    const stepButtons = [
      createIconButton("←", "Previous frame", () => this.stepFrames(-1)),
      createIconButton("→", "Next frame", () => this.stepFrames(1)),
    ];
    this.element = createElement(
      ".toolbar.player",
      {},
      this.#playButton,
      stepButtons,
      this.#slider,
      this.frameLabel,
    );
    bindShortcuts({
      " ": () => this.togglePlayback(),
      ArrowLeft: () => this.stepFrames(-1),
      ArrowRight: () => this.stepFrames(1),
      PageUp: () => this.stepFrames(-10),
      PageDown: () => this.stepFrames(10),
      Home: () => this.stepFrames(-Infinity),
      End: () => this.stepFrames(Infinity),
    });
  }

  get frame() {
    return this.#slider.valueAsNumber;
  }

  setFrameRange(firstFrame, lastFrame) {
    this.pausePlayback();
    Object.assign(this, { firstFrame, lastFrame });
    Object.assign(this.#slider, { min: firstFrame, max: lastFrame });
    for (const control of this.element.children) control.disabled = firstFrame === lastFrame;
  }

  seekFrame(frame) {
    this.#slider.value = Math.min(Math.max(frame, this.firstFrame), this.lastFrame);
    return this.#showFrame(this.frame);
  }

  stepFrames(offset) {
    this.pausePlayback();
    return this.seekFrame(this.frame + offset);
  }

  pausePlayback() {
    this.#playbackToken = null;
    this.#playButton.textContent = "Play";
  }

  async togglePlayback() {
    if (this.#playbackToken) return this.pausePlayback();
    const token = (this.#playbackToken = Symbol("playback"));
    this.#playButton.textContent = "Pause";
    try {
      while (this.#playbackToken === token && !this.#signal.aborted) {
        const delay = new Promise((resolve) => setTimeout(resolve, FRAME_DURATION_MS));
        const nextFrame = this.frame < this.lastFrame ? this.frame + 1 : this.firstFrame;
        await Promise.all([this.seekFrame(nextFrame), delay]);
      }
    } finally {
      if (this.#playbackToken === token) this.pausePlayback();
    }
  }
}
