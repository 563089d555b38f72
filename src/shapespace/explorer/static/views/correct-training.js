// Training panel of the Correct view: verify frames, train, compare the models and apply the new one.
import { getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import {
  coalesceCalls,
  createElement,
  createField,
  createHint,
  createSelect,
  setChildren,
  showSpinner,
  showToast,
} from "../lib/dom.js";
import { formatCount } from "../lib/graphics.js";
import { bindShortcuts } from "../movie/shortcuts.js";
import { createOutlinePath } from "../movie/viewer.js";
import { createRectanglePath } from "./correct-tools.js";

const VERIFIED_COLOUR = "#2ee6a0";
const CANDIDATE_COLOUR = "#ff5ce1";
const COMPARISON_LABELS = {
  before: "Before: the current outlines",
  after: "After: the new model (magenta)",
  both: "Both",
};

// The form state, which persists when an update remounts the view.
const preferences = { isOpen: true, minutes: 3, comparison: "before" };

/** The panel's `element`, and its overlay on the movie. */
export class TrainingPanel {
  #editor;
  #summary = null; // the server's `TrainingSummary`
  #prediction = null; // {key, paths}: the candidate model's outlines of one frame
  #content = createElement(".stack");
  #comparisonSelect = createSelect(Object.entries(COMPARISON_LABELS), null, (comparison) =>
    this.#setComparison(comparison),
  );
  #refitCheckbox = createElement("input", { type: "checkbox" });

  /** @param {Editor} editor */
  constructor(editor) {
    this.#editor = editor;
    this.element = createElement(
      "details.training.separated",
      {
        open: preferences.isOpen,
        hidden: true,
        ontoggle: () => (preferences.isOpen = this.element.open),
      },
      createElement("summary", {}, "Train the segmenter"),
      this.#content,
    );
    bindShortcuts({
      t: () => this.#setComparison(preferences.comparison === "before" ? "after" : "before"),
    });
    // A job may have been started by another tab, or before the view was mounted.
    let jobState = `${app.job?.id} ${app.job?.status}`;
    app.addListener("state", () => {
      const previousState = jobState;
      jobState = `${app.job?.id} ${app.job?.status}`;
      if (jobState !== previousState) this.reloadSummary();
    });
  }

  get hidesCurrentOutlines() {
    return this.#isComparing && preferences.comparison === "after";
  }

  reloadSummary = coalesceCalls(async () => {
    const previousName = this.#summary?.candidate?.name;
    this.#summary = await getJson("training");
    const { candidate, is_map_in_use } = this.#summary;
    if (!candidate) preferences.comparison = "before";
    if (candidate?.name !== previousName) this.#refitCheckbox.checked = !is_map_in_use;
    this.#render();
    this.showFrame();
  });

  /** Load the candidate model's outlines of the displayed frame, if they are shown. */
  showFrame = coalesceCalls(async () => {
    const { viewer } = this.#editor;
    const [{ movie, frame }, key] = [viewer, this.#predictionKey];
    viewer.canvas.requestRedraw();
    if (!this.#isComparing || key === this.#prediction?.key) return;
    if (!viewer.metadata?.image_frames.includes(frame)) return;
    const request = getJson("training/outlines", { movie, frame });
    const outlines = await showSpinner(viewer.element, request);
    this.#prediction = { key, paths: outlines.map(createOutlinePath) };
    viewer.canvas.requestRedraw();
  });

  drawOverlay(canvas) {
    const { movie, frame, metadata } = this.#editor.viewer;
    const [left, top, width, height] = metadata.box;
    const verified = this.#summary?.verified_frames.find(
      (other) => other.movie === movie && other.frame === frame,
    );
    for (const rectangle of verified?.rectangles ?? []) {
      const bounds = rectangle ?? [left, top, left + width, top + height];
      canvas.strokePath(createRectanglePath(bounds), VERIFIED_COLOUR, rectangle ? 2 : 5);
      canvas.drawText("verified", [(bounds[0] + bounds[2]) / 2, bounds[3]], VERIFIED_COLOUR);
    }
    if (!this.#isComparing || this.#prediction?.key !== this.#predictionKey) return;
    for (const path of this.#prediction.paths) canvas.strokePath(path, CANDIDATE_COLOUR, 1.3);
  }

  get #isComparing() {
    return Boolean(this.#summary?.candidate) && preferences.comparison !== "before";
  }

  get #predictionKey() {
    const { movie, frame } = this.#editor.viewer;
    return JSON.stringify([this.#summary?.candidate?.name, movie, frame]);
  }

  #setComparison(comparison) {
    if (!this.#summary?.candidate) return;
    preferences.comparison = this.#comparisonSelect.value = comparison;
    this.showFrame();
  }

  #render() {
    const { verified_frames, suggestions, candidate, install_hint } = this.#summary;
    const { viewer } = this.#editor;
    const verifyFrame = () =>
      this.#editor.submitCorrection("verify", { movie: viewer.movie, frame: viewer.frame });
    const minutesInput = createElement("input", {
      type: "number",
      min: 0.01,
      max: 600,
      step: "any",
      required: true,
      value: preferences.minutes,
      "aria-label": "Training time in minutes",
      oninput: () => (preferences.minutes = minutesInput.valueAsNumber),
    });
    const canTrain = verified_frames.length > 0 && !install_hint;
    const formatConfidence = ({ confidence }) => `Confidence ${confidence.toFixed(2)}`;
    this.element.hidden = !viewer.metadata?.image_frames.length;
    setChildren(
      this.#content,
      createElement(
        ".row",
        {},
        this.#createJobButton("Suggest frames", () => app.runJob("training/suggest")),
        this.#createJobButton("Verify this frame", verifyFrame),
      ),
      suggestions.length > 0 && [
        createHint("The network is least sure of:"),
        this.#createFrameLinks(suggestions, formatConfidence),
      ],
      verified_frames.length
        ? [createHint("Verified:"), this.#createFrameLinks(verified_frames)]
        : createHint("Correct every cell of a frame or a rectangle, then verify it."),
      createElement(
        "form.row",
        { onsubmit: (event) => this.#submitTraining(event) },
        createElement("button.grow", { disabled: !canTrain || isJobRunning() }, "Train"),
        "for",
        minutesInput,
        "min",
      ),
      install_hint && createElement("p.notice", {}, install_hint),
      candidate && this.#createCandidateControls(),
    );
  }

  #createJobButton(label, onclick, selector = "button.grow") {
    return createElement(selector, { onclick, disabled: isJobRunning() }, label);
  }

  #createFrameLinks(frames, formatTitle) {
    const editor = this.#editor;
    const createLink = (item) => {
      const { movie, frame } = item;
      const isDisplayed = movie === editor.viewer.movie;
      const onclick = () =>
        isDisplayed ? editor.viewer.player.seekFrame(frame) : editor.openMovie(movie, frame);
      const label = isDisplayed ? `frame ${frame}` : `${movie}, frame ${frame}`;
      return createElement("button.flat", { onclick, title: formatTitle?.(item) }, label);
    };
    return createElement(".frame-links", {}, frames.map(createLink));
  }

  #createCandidateControls() {
    const { candidate, can_apply } = this.#summary;
    const { name, initial_score: before, validation_score: after } = candidate;
    const formatChange = (measure) => `${before[measure].toFixed(2)} → ${after[measure].toFixed(2)}`;
    const hasScores = before && after;
    const scoreText = hasScores
      ? `On ${formatCount(after.reference_count)} held-out cells: ` +
        `Jaccard index ${formatChange("jaccard")}, F1 ${formatChange("f1")}.`
      : "The new model has no score: there were too few cells to hold some out.";
    const applyModel = async () => {
      const request = { model: name, refit: this.#refitCheckbox.checked };
      if (await app.runJob("training/apply", request)) showToast("All movies use the new model.");
    };
    this.#comparisonSelect.value = preferences.comparison;
    const refitTitle = "A new map makes drawn regions and an imported state model stale.";
    return [
      createElement("p.hint.model-score", { title: name }, scoreText),
      createField("Compare (T switches)", this.#comparisonSelect),
      can_apply
        ? [
            createElement("label.row", { title: refitTitle }, this.#refitCheckbox, "Fit a new map"),
            this.#createJobButton("Apply to all movies", applyModel, "button.primary"),
          ]
        : createHint(`This study's outlines come from files. The model is saved in it as ${name}.`),
    ];
  }

  async #submitTraining(event) {
    event.preventDefault();
    if (!(await app.runJob("training/start", { max_seconds: 60 * preferences.minutes }))) return;
    await this.reloadSummary();
    this.#setComparison("both");
  }
}

function isJobRunning() {
  return app.job?.status === "running";
}
