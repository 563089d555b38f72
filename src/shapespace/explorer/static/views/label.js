// Label view: label states along a track, train the state model and inspect its predictions.
import { getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { getStateColour } from "../lib/colours.js";
import {
  coalesceCalls,
  createElement,
  createHint,
  createSection,
  setChildren,
  showToast,
} from "../lib/dom.js";
import { bindShortcuts, preventFocusCapture } from "../movie/shortcuts.js";
import { TrackViewer, loadTrackedMovies } from "../movie/track-viewer.js";
import { Timeline } from "./label-timeline.js";

// These persist when the view is remounted, so that each state keeps its key and colour.
const stateNames = [];
let paperPaletteIndices = {};
let activeState; // a state name, or null to erase

const registerStates = (names) =>
  stateNames.push(...names.filter((name) => !stateNames.includes(name)));
const getColour = (state) => state && getStateColour(state, stateNames, paperPaletteIndices);
const createSwatch = (state) =>
  createElement("i.state-colour", { style: { background: getColour(state) } });

/** Render the Label view into `element`. */
export async function mountView(element) {
  const movies = await loadTrackedMovies(element);
  if (!movies.length) return;
  const [palette, frameTable, modelPanel] = [
    createElement(".stack.palette"),
    createElement("table"),
    createElement(".stack"),
  ];
  const unsavedLabels = new Map(); // state by shape_id
  let [savedLabels, prediction, stateCounts] = [[], null, new Map()];

  const trackViewer = new TrackViewer(movies, {
    keepCentred: true,
    getOutlineColour: (shapeIndex) => getColour(getLabel(shapeIndex)),
    async onTrackChange(_, trackKey) {
      const responses = await Promise.all([
        getJson("labels", trackKey),
        getJson("labels/prediction", trackKey),
      ]);
      storeLabels(responses[0]);
      prediction = responses[1];
      registerStates(prediction.state_names);
      renderPalette();
      setChildren(modelPanel, createModelSummary(prediction, viewer.player));
    },
    onFrameChange: renderLabels,
  });
  const { viewer } = trackViewer;
  const timeline = new Timeline({
    getColour,
    onPaint: labelFrames,
    onSeek: (frame) => viewer.player.seekFrame(frame),
  });

  function getLabel(shapeIndex) {
    const shapeId = trackViewer.path.shape_ids[shapeIndex];
    return unsavedLabels.has(shapeId) ? unsavedLabels.get(shapeId) : savedLabels[shapeIndex];
  }

  function storeLabels({ labels, state_counts, state_palette_indices }) {
    [savedLabels, stateCounts] = [labels, new Map(state_counts)];
    paperPaletteIndices = state_palette_indices;
    registerStates([...stateCounts.keys()]);
    if (activeState === undefined) [activeState] = stateNames;
  }

  const reloadLabels = coalesceCalls(async () => {
    const { path, track } = trackViewer;
    const response = await getJson("labels", { movie: viewer.movie, track });
    if (path !== trackViewer.path) return;
    storeLabels(response);
    renderPalette();
    renderLabels();
  });

  const saveLabels = coalesceCalls(async () => {
    const entries = [...unsavedLabels];
    if (!entries.length) return;
    try {
      await app.submitEdit("labels", { states: Object.fromEntries(entries) });
      await reloadLabels();
      for (const [shapeId, state] of entries) {
        if (unsavedLabels.get(shapeId) === state) unsavedLabels.delete(shapeId);
      }
    } catch (error) {
      unsavedLabels.clear();
      throw error;
    } finally {
      renderLabels();
    }
  });

  /** Assign `activeState` to the track's shapes from `firstFrame` to `lastFrame` inclusive. */
  function labelFrames(firstFrame, lastFrame) {
    if (!trackViewer.path) return;
    const { frames, shape_ids } = trackViewer.path;
    frames.forEach((frame, i) => {
      if (frame >= firstFrame && frame <= lastFrame) unsavedLabels.set(shape_ids[i], activeState);
    });
    renderLabels();
    saveLabels();
  }

  function renderLabels() {
    if (!trackViewer.path) return;
    const { path, shapeIndex, isInGap } = trackViewer;
    const { states, probabilities, events } = prediction;
    const createRow = (title, state, suffix) => {
      const content = state && !isInGap ? [createSwatch(state), state, suffix] : "none";
      return createElement(
        "tr",
        {},
        createElement("th", {}, title),
        createElement("td", {}, content),
      );
    };
    const probability = ` (${Math.round(100 * probabilities[shapeIndex])}%)`;
    setChildren(
      frameTable,
      createRow("Your label", getLabel(shapeIndex)),
      createRow("Model", states[shapeIndex], probability),
    );
    frameTable.ariaBusy = unsavedLabels.size > 0;
    const labels = path.frames.map((_, i) => getLabel(i));
    timeline.setData({ frames: path.frames, currentFrame: viewer.frame, labels, states, events });
    viewer.canvas.requestRedraw();
  }

  function selectState(state) {
    activeState = state;
    renderPalette();
  }

  function renderPalette() {
    const focusIndex = [...palette.children].indexOf(document.activeElement);
    const buttons = [...stateNames, null].map((state, index) => {
      const digit = state === null ? 0 : index + 1;
      const name = state ?? "Erase";
      const count = stateCounts.get(state);
      const countLabel = createElement(
        "span.hint",
        { title: "Frames labelled in the study" },
        count ? ` (${count})` : "",
      );
      return createElement(
        "button",
        {
          onclick: () => selectState(state),
          "aria-pressed": state === activeState,
          "aria-label": name,
        },
        createSwatch(state),
        createElement("span.grow", {}, name, countLabel),
        digit < 10 && createElement("kbd", {}, digit),
      );
    });
    setChildren(palette, buttons);
    buttons[focusIndex]?.focus();
  }

  function handleDigit(digit) {
    if (digit > stateNames.length || !trackViewer.path) return;
    // Use the slider's frame: during key repeat, `viewer.frame` lags and would skip frames.
    const { frame } = viewer.player;
    selectState(digit ? stateNames[digit - 1] : null);
    labelFrames(frame, frame);
    viewer.player.stepFrames(1);
  }
  for (let digit = 0; digit < 10; digit++) bindShortcuts({ [digit]: () => handleDigit(digit) });

  async function trainModel() {
    await saveLabels();
    if (![...stateCounts.values()].some(Boolean)) return showToast("Label some frames first.");
    if (!(await app.runJob("update"))) return;
    const { message, uses_all_labels } = await getJson("labels/training");
    showToast(message, uses_all_labels ? "info" : "warning");
  }

  element.append(
    createElement(
      ".sidebar",
      {},
      trackViewer.selectors,
      viewer.controls,
      createElement(".stack.separated", {}, createElement("h3", {}, "State to paint"), palette),
      createStateForm(selectState),
      createHint("Drag along “Your labels”, or press a number to label this frame and step on."),
    ),
    createElement(".main-panel", {}, viewer.element, timeline.element, viewer.player.element),
    createElement(
      ".sidebar.wide",
      {},
      createSection("This frame", frameTable),
      createElement("button.primary", { onclick: trainModel }, "Train on my labels"),
      modelPanel,
    ),
  );
  preventFocusCapture(element);
  await trackViewer.showInitialTrack();
  app.addListener("edits", () => trackViewer.path && reloadLabels());
}

/** Create the form that adds a custom state. Names are matched case-insensitively. */
function createStateForm(onAdd) {
  const input = createElement("input.grow", {
    placeholder: "Your own state",
    maxLength: 60,
    "aria-label": "New state",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const text = input.value.trim();
    if (!text) return;
    const state = stateNames.find((name) => name.toLowerCase() === text.toLowerCase()) ?? text;
    registerStates([state]);
    onAdd(state);
    input.value = "";
    input.blur();
  };
  return createElement("form.row", { onsubmit }, input, createElement("button", {}, "Add"));
}

function createModelSummary({ summary, notes, events, state_names }, player) {
  const createEventRow = ({ frame, is_turn }) => {
    const link = createElement(
      "button.flat",
      { onclick: () => player.seekFrame(frame) },
      `Frame ${frame}`,
    );
    return createElement(
      "p",
      {},
      is_turn ? "▲" : "△",
      link,
      is_turn ? "the path bends" : "no bend found",
    );
  };
  const eventList = events.length
    ? createElement(".turns", {}, events.map(createEventRow))
    : createHint("None.");
  return [
    createElement("h3", {}, "The model"),
    createElement("p", {}, summary),
    notes.map((note) => createHint(note)),
    state_names.length > 0 &&
      createElement(
        ".stack.separated",
        {},
        createElement("h3", {}, "Predicted turns in this track"),
        eventList,
      ),
  ];
}
