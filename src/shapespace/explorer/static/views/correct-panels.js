// Sidebar panels of the Correct view. Each factory takes the Editor and returns {element, render}.
import { getJson } from "../lib/api.js";
import {
  coalesceCalls,
  createElement,
  createField,
  createHint,
  createSelect,
  setChildren,
  showToast,
} from "../lib/dom.js";
import { formatCount } from "../lib/graphics.js";
import { bindShortcuts } from "../movie/shortcuts.js";

// `modifier` is combined with the action's key. A scope without one has no shortcut.
const SCOPES = {
  outline: { label: "This outline", modifier: "" },
  onward: { label: "From here on", modifier: "Shift+" },
  track: { label: "Whole track" },
};
const EXCLUSION_ACTIONS = {
  exclude: { label: "Exclude", key: "x" },
  restore: { label: "Restore", key: "r" },
};
const SHORTCUT_HELP = {
  "← →": "step",
  Space: "play",
  "+ − F": "zoom, fit",
  H: "hide outlines",
  "Shift+drag": "pan with any tool",
  "Shift+X": "exclude from here on",
  Esc: "cancel",
};
const MAX_HISTORY_ENTRIES = 200;
const ANY_FLAG = "any flag";

/** Create the panel that describes and edits the selected outline. */
export function createOutlinePanel(editor) {
  const editSelection = (action, parameters) =>
    editor.requireSelection() &&
    editor.submitCorrection(action, { shape_id: editor.selectedOutline.shape_id, ...parameters });
  const splitTrack = () => editSelection("split");
  bindShortcuts({ s: splitTrack });

  const exclusionFields = Object.entries(EXCLUSION_ACTIONS).map(
    ([action, { label: verb, key }]) => {
      const buttons = Object.entries(SCOPES).map(([scope, { label, modifier }]) => {
        const onclick = () => editSelection(action, { scope });
        const title = modifier === undefined ? null : modifier + key.toUpperCase();
        if (title) bindShortcuts({ [modifier + key]: onclick });
        return createElement(
          `button.${scope}`,
          { onclick, title, "aria-label": `${verb} ${label.toLowerCase()}` },
          label,
        );
      });
      const heading = createElement(
        "span",
        {},
        `${verb} `,
        createElement("kbd", {}, key.toUpperCase()),
      );
      return createElement(".field", {}, heading, createElement(".row.scopes", {}, buttons));
    },
  );
  const trackInput = createElement("input.grow", {
    type: "number",
    min: 0,
    required: true,
    placeholder: "no.",
    "aria-label": "New track number",
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    await editSelection("rename", { track: trackInput.valueAsNumber });
    trackInput.value = "";
    trackInput.blur();
  };
  const splitButton = createElement(
    "button",
    { type: "button", onclick: splitTrack, "aria-label": "Split track here" },
    "Split here",
    createElement("kbd", {}, "S"),
  );
  const trackForm = createElement(
    "form.row",
    { onsubmit },
    splitButton,
    trackInput,
    createElement("button", {}, "Rename"),
  );
  const details = createElement(".selected-outline");
  const actions = createElement(
    ".stack",
    {},
    exclusionFields,
    createElement(".field", {}, createElement("span", {}, "Track"), trackForm),
  );

  function render() {
    const { selectedOutline: outline, selectionKey, viewer } = editor;
    for (const control of actions.querySelectorAll("button, input")) {
      control.disabled = !outline || (outline.track === null && !control.matches(".outline"));
    }
    if (outline) return setChildren(details, createOutlineDetails(outline, viewer));
    const missingTrackHint =
      Number.isInteger(selectionKey?.track) && `Track ${selectionKey.track} is not in this frame. `;
    setChildren(
      details,
      createElement("h2", {}, "No outline chosen"),
      createHint(missingTrackHint, "Click one to correct it."),
    );
  }
  return { element: createElement(".stack", {}, details, actions), render };
}

function createOutlineDetails(
  { shape_id, track, frame_range, area, reason, flags },
  { metadata, player },
) {
  const createFrameLink = (frame) =>
    createElement("button.flat", { onclick: () => player.seekFrame(frame) }, String(frame));
  const frameLinks = frame_range && [
    " · frames",
    createFrameLink(frame_range[0]),
    "to",
    createFrameLink(frame_range[1]),
  ];
  const areaText = `${Number(area.toPrecision(4)).toLocaleString("en")} ${metadata.length_unit}²`;
  return [
    createElement(
      "h2",
      {},
      track === null ? `Outline ${shape_id}` : `Track ${track}, outline ${shape_id}`,
    ),
    createHint(areaText, frameLinks),
    createElement("p", {}, reason ? `Left out: ${reason}` : ["Kept", ...flags].join(" · ")),
  ];
}

/** Create the panel that jumps between flagged outlines. `render` takes the count per flag. */
export function createFlagPanel(editor) {
  const { viewer } = editor;
  const [flagField, positionLabel] = [
    createElement("div"),
    createElement("p.hint", { role: "status" }),
  ];
  let flag = ANY_FLAG;

  const jumpToFlagged = coalesceCalls(async (reverse) => {
    viewer.player.pausePlayback();
    const origin = {
      movie: viewer.movie,
      frame: viewer.frame,
      shape_id: editor.selectedOutline?.shape_id,
    };
    const match = await getJson("corrections/next-flagged", { ...origin, flag, reverse });
    if (!match) return showToast("This movie has no such outline.");
    editor.selectionKey = match;
    await viewer.player.seekFrame(match.frame);
    positionLabel.textContent = `${formatCount(match.index + 1)} of ${formatCount(match.total_count)}`;
    if (!editor.selectedOutline) return;
    const { centroid, box } = editor.selectedOutline;
    viewer.canvas.centreViewport(centroid, 5 * Math.max(box[2], box[3]));
  });
  bindShortcuts({ n: () => jumpToFlagged(false), "Shift+n": () => jumpToFlagged(true) });

  function render(flagCounts) {
    const options = Object.entries({ [ANY_FLAG]: 0, [flag]: 0, ...flagCounts }).map(
      ([name, count]) => [name, `${name} (${formatCount(count)})`],
    );
    const select = createSelect(options, flag, (value) => (flag = value));
    positionLabel.textContent = "";
    setChildren(flagField, createField("Jump to outlines", select));
  }
  const buttons = [
    createElement(
      "button.grow",
      { onclick: () => jumpToFlagged(true), title: "Shift+N" },
      "Previous",
    ),
    createElement(
      "button.grow",
      { onclick: () => jumpToFlagged(false), "aria-label": "Next flagged outline" },
      "Next",
      createElement("kbd", {}, "N"),
    ),
  ];
  return {
    element: createElement(
      ".stack",
      {},
      flagField,
      createElement(".row", {}, buttons),
      positionLabel,
    ),
    render,
  };
}

/**
 * Create the panel with the edit history, undo and redo. `render` takes a `CorrectionSummary`.
 * The history holds corrections, state labels, drawn regions and imported state models.
 */
export function createHistoryPanel(editor) {
  const undoEdit = () => editor.submitCorrection("undo");
  const redoEdit = () => editor.submitCorrection("redo");
  const undoButton = createElement("button", { title: "Ctrl+Z", onclick: undoEdit }, "Undo");
  const redoButton = createElement("button", { title: "Ctrl+Shift+Z", onclick: redoEdit }, "Redo");
  bindShortcuts({ "Ctrl+z": undoEdit, "Ctrl+Shift+z": redoEdit, "Ctrl+y": redoEdit });
  const log = createElement(".stack", { role: "log" });

  function createHistoryItem({ movie, description, is_undone }) {
    const suffix = movie === null || movie === editor.viewer.movie ? "" : ` (${movie})`;
    return createElement(is_undone ? "li.undone" : "li", {}, description + suffix);
  }

  function render({ history, orphans }) {
    undoButton.disabled = history.every(({ is_undone }) => is_undone);
    redoButton.disabled = !history.some(({ is_undone }) => is_undone);
    const items = history.slice(-MAX_HISTORY_ENTRIES).reverse().map(createHistoryItem);
    setChildren(
      log,
      orphans.length > 0 && createOrphanNotice(orphans),
      items.length
        ? createElement("ol.history", { reversed: true, start: history.length }, items)
        : createHint("No edits yet. Each is saved as you make it, and can be undone."),
    );
  }
  const header = createElement(
    ".row",
    {},
    createElement("h3.grow", {}, "Saved edits"),
    undoButton,
    redoButton,
  );
  return { element: createElement(".stack.separated", {}, header, log), render };
}

function createOrphanNotice(orphans) {
  const createItem = ({ number, movie, track, frames, description }) => {
    const frameText =
      frames.length > 1 ? `frames ${frames[0]}–${frames.at(-1)}` : `frame ${frames[0]}`;
    const location = [movie, track !== null && `track ${track}`, frames.length > 0 && frameText];
    const text = `${description} (${location.filter(Boolean).join(", ")})`;
    return createElement("li", { value: number }, text);
  };
  const omittedCount = orphans.length - MAX_HISTORY_ENTRIES;
  return createElement(
    ".notice.orphans",
    {},
    "At the last update, these edits did not find all their outlines:",
    createElement("ol.history", {}, orphans.slice(0, MAX_HISTORY_ENTRIES).map(createItem)),
    omittedCount > 0 && createHint(`and ${formatCount(omittedCount)} more`),
  );
}

/** Create the panel with the size and duration filter, the resets and the shortcut list. */
export function createMoviePanel(editor) {
  const { viewer } = editor;
  const createLimitInput = (name, step) =>
    createElement("input", { type: "number", name, min: 0, step });
  const limitInputs = [
    createLimitInput("min_area", "any"),
    createLimitInput("max_area", "any"),
    createLimitInput("min_frames", 1),
  ];
  const scopeSelect = createSelect(["This movie", "All movies"], "This movie");
  const onsubmit = async (event) => {
    event.preventDefault();
    const limits = limitInputs
      .filter(({ value }) => value)
      .map(({ name, value }) => [name, Number(value)]);
    if (!limits.length) return showToast("Fill in at least one limit.");
    const movie = scopeSelect.selectedIndex ? null : viewer.movie;
    await editor.submitCorrection("filter", { movie, ...Object.fromEntries(limits) });
  };
  const filterForm = createElement("form.stack", { onsubmit });
  const resetEdits = (frame) => editor.submitCorrection("reset", { movie: viewer.movie, frame });
  const resetControls = [
    createHint("Go back to the automatic result."),
    createElement("button", { onclick: () => resetEdits(viewer.frame) }, "Reset this frame"),
    createElement("button", { onclick: () => resetEdits(null) }, "Reset this movie"),
  ];
  const shortcuts = Object.entries(SHORTCUT_HELP).map(([key, effect]) =>
    createHint(createElement("kbd", {}, key), ` ${effect}`),
  );
  const createDetails = (title, content) =>
    createElement("details", {}, createElement("summary", {}, title), content);

  function render() {
    const [minAreaInput, maxAreaInput, minFramesInput] = limitInputs;
    const unit = `${viewer.metadata.length_unit}²`;
    setChildren(
      filterForm,
      createElement(
        ".row",
        {},
        createField(`Min. area, ${unit}`, minAreaInput),
        createField(`Max. area, ${unit}`, maxAreaInput),
      ),
      createField("Min. frames in a track", minFramesInput),
      createField("Apply to", scopeSelect),
      createElement("button", {}, "Leave out the rest"),
    );
  }
  const sections = [
    createDetails("Filter by size or lifespan", filterForm),
    createDetails("Reset", createElement(".stack", {}, resetControls)),
    createDetails("Keys", createElement(".stack", {}, shortcuts)),
  ];
  return { element: createElement(".stack.separated", {}, sections), render };
}
