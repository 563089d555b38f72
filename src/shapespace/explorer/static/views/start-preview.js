// Outline preview of the Start view: one frame of an input, and the segmentation settings.
import { postJson } from "../lib/api.js";
import {
  coalesceCalls,
  createElement,
  createErrorState,
  createField,
  createSelect,
  setChildren,
  showSpinner,
} from "../lib/dom.js";
import { createImageOverlay, formatCount } from "../lib/graphics.js";
import { InputLayout } from "./start-layout.js";

const SEGMENTATION_SETTINGS = [
  { name: "spatial_bandwidth", label: "Smoothing radius (px)", min: 1, max: 50, placeholder: "3" },
  {
    name: "range_bandwidth",
    label: "Brightness step (0–100)",
    min: 0,
    max: 100,
    placeholder: "from the noise",
  },
  { name: "edge_level", label: "Edge level (0–1)", min: 0, max: 1, placeholder: "automatic" },
];
const IMAGE_TYPE_LABELS = { auto: "Automatic", raw: "Raw images", labels: "Masks" };
const MODEL_FILE = "model-file"; // the choice for which the user enters a path
const SEGMENTER_LABELS = {
  "": "Fluorescence (mean shift)",
  "phase-contrast": "Phase contrast (network)",
  cellpose: "Cellpose",
  [MODEL_FILE]: "A trained model…",
  "mean-shift": "Mean shift, even if unsuitable",
};
const TRAINING_HINT =
  "Choose another segmenter. If none suits, make the study with the network, then correct one frame and train it under Correct.";
const ZOOM_FACTOR = 4;

/** Create the choice of segmenter. `onChange` receives a name, a model's path, or "". */
function createSegmenterFields(segmenter, onChange) {
  const isPath = !Object.hasOwn(SEGMENTER_LABELS, segmenter);
  const pathInput = createElement("input", {
    value: isPath ? segmenter : "",
    placeholder: "such as models/my-cells.onnx",
    onchange: () => onChange(pathInput.value.trim()),
  });
  const pathField = createField("Model file", pathInput);
  pathField.hidden = !isPath;
  const selectSegmenter = (choice) => {
    pathField.hidden = choice !== MODEL_FILE;
    onChange(pathField.hidden ? choice : pathInput.value.trim());
  };
  const choices = Object.entries(SEGMENTER_LABELS);
  const select = createSelect(choices, isPath ? MODEL_FILE : segmenter, selectSegmenter);
  return createElement(".stack", {}, createField("Segmenter", select), pathField);
}

/** The preview image and its settings form. `showRow` loads an input, also in `layout`. */
export class OutlinePreview {
  row = null;
  #settings;
  #segmentationFields;
  #segmenterFields;
  #warnings = createElement(".stack", { "aria-live": "polite" });
  #response = null;
  #zoomCentre = null; // persists while the settings change
  #imageFrame = createElement(".image-frame.grow", { onclick: (event) => this.#toggleZoom(event) });
  #summary = createElement("p", { role: "status" });
  #frameInput = createElement("input", {
    type: "number",
    min: 0,
    value: 0,
    onchange: () => this.#loadPreview(),
  });

  /** @param {object} settings The study settings, which the form modifies in place. */
  constructor(settings) {
    this.#settings = settings;
    const updateSetting = (name, value) => {
      if (value === "") delete settings[name];
      else settings[name] = value;
      this.#loadPreview();
    };
    this.#segmentationFields = SEGMENTATION_SETTINGS.map(({ name, label, ...properties }) => {
      const onchange = ({ target }) => updateSetting(name, target.value);
      const value = settings[name] ?? "";
      return createField(
        label,
        createElement("input", { type: "number", step: "any", ...properties, value, onchange }),
      );
    });
    this.#segmenterFields = createSegmenterFields(settings.segmenter ?? "", (value) =>
      updateSetting("segmenter", value),
    );
    const imageTypeSelect = createSelect(
      Object.entries(IMAGE_TYPE_LABELS),
      settings.images,
      (value) => updateSetting("images", value),
    );
    const onchange = ({ target }) => updateSetting("stills", target.checked);
    const stillsCheckbox = createElement("input", {
      type: "checkbox",
      checked: settings.stills,
      onchange,
    });
    const controls = createElement(
      ".stack",
      {},
      createElement(
        ".row",
        {},
        createField("Frame", this.#frameInput),
        createField("Images are", imageTypeSelect),
      ),
      this.#segmenterFields,
      this.#warnings,
      this.#segmentationFields,
      createElement("label.row", {}, stillsCheckbox, "Frames are unrelated stills"),
      this.#summary,
    );
    this.layout = new InputLayout(settings, () => this.#loadPreview());
    this.element = createElement(".preview", {}, this.#imageFrame, controls);
  }

  showRow(row) {
    if (row !== this.row) [this.#frameInput.value, this.#zoomCentre] = [0, null];
    this.row = row;
    return this.#loadPreview();
  }

  #toggleZoom({ clientX, clientY }) {
    const image = this.#imageFrame.querySelector("svg");
    if (!image) return;
    const point = new DOMPoint(clientX, clientY).matrixTransform(image.getScreenCTM().inverse());
    this.#zoomCentre = this.#zoomCentre ? null : point;
    this.#renderImage();
  }

  #renderImage() {
    const image = createImageOverlay(this.#response, "Outlines in this frame");
    if (this.#zoomCentre) {
      const { x, y } = this.#zoomCentre;
      const [width, height] = this.#response.size.map((length) => length / ZOOM_FACTOR);
      image.setAttribute("viewBox", [x - width / 2, y - height / 2, width, height].join(" "));
      image.classList.add("zoomed");
    }
    setChildren(this.#imageFrame, image);
  }

  #loadPreview = coalesceCalls(async () => {
    const request = {
      row: this.row,
      frame: this.#frameInput.valueAsNumber || 0,
      settings: this.#settings,
    };
    setChildren(this.#summary);
    this.layout.showRow(this.row);
    setChildren(this.#warnings);
    this.#segmenterFields.hidden = false;
    try {
      this.#response = await showSpinner(this.#imageFrame, postJson("start/preview", request));
      const { is_included, is_segmented, frame_count, warnings } = this.#response;
      const includedCount = is_included.filter(Boolean).length;
      const excludedCount = is_included.length - includedCount;
      this.#renderImage();
      setChildren(
        this.#summary,
        createElement(
          "strong",
          {},
          `${formatCount(includedCount)} ${includedCount === 1 ? "outline" : "outlines"}`,
        ),
        excludedCount > 0 &&
          createElement(
            "span.hint",
            {},
            ` and ${formatCount(excludedCount)} in orange, cut by the edge or faulty`,
          ),
      );
      this.#frameInput.max = frame_count === null ? "" : frame_count - 1;
      const usesMeanShift = (this.#settings.segmenter ?? "mean-shift") === "mean-shift";
      for (const field of this.#segmentationFields) field.hidden = !(is_segmented && usesMeanShift);
      this.#segmenterFields.hidden = !is_segmented;
      setChildren(
        this.#warnings,
        warnings.map((warning) => createElement("p.notice.hint", {}, warning)),
        warnings.length > 0 && is_segmented && createElement("p.hint", {}, TRAINING_HINT),
      );
    } catch (error) {
      setChildren(this.#imageFrame, createErrorState(error));
    }
  });
}
