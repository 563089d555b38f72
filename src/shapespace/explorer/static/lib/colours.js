// The report's palette, with a darker yellow that is visible as single points.

export const TEXT_COLOUR = "#1c2733";
export const MUTED_COLOUR = "#5b6876";
export const LIGHT_GREY = "#c3cbd4";
export const ACCENT_COLOUR = "#0072b2";
export const HIGHLIGHT_COLOUR = "#d55e00";
export const MARKER_COLOUR = "#f0e442";
const OKABE_ITO = [
  ACCENT_COLOUR,
  HIGHLIGHT_COLOUR,
  "#009e73",
  "#cc79a7",
  "#e69f00",
  "#56b4e9",
  "#333333",
  "#b3a400",
];
const GOLDEN_ANGLE = 2.39996; // radians

function formatHexColour(channels) {
  return `#${channels.map((value) => Math.round(value).toString(16).padStart(2, "0")).join("")}`;
}

/** Convert "#rrggbb" to [red, green, blue], each from 0 to 255. */
export function parseHexColour(colour) {
  return [1, 3, 5].map((offset) => parseInt(colour.slice(offset, offset + 2), 16));
}

/** Return the colour of the zero-based category `index`. Hues past the palette are generated. */
export function getCategoryColour(index) {
  if (index < OKABE_ITO.length) return OKABE_ITO[index];
  const computeChannel = (channel) =>
    120 + 30 * (index % 2) + 85 * Math.cos(index * GOLDEN_ANGLE + (channel * 2 * Math.PI) / 3);
  return formatHexColour([0, 1, 2].map(computeChannel));
}

/**
 * Return the colour of a state. Custom states take the palette entries that the paper's do not.
 * @param {string} state
 * @param {string[]} allStates All state names, in a fixed order.
 * @param {Object<string, number>} paperIndices Palette index of each of the paper's states.
 */
export function getStateColour(state, allStates, paperIndices) {
  if (Object.hasOwn(paperIndices, state)) return getCategoryColour(paperIndices[state]);
  let index = allStates.filter((name) => !Object.hasOwn(paperIndices, name)).indexOf(state);
  for (const reservedIndex of Object.values(paperIndices).sort((a, b) => a - b)) {
    if (reservedIndex <= index) index++;
  }
  return getCategoryColour(index);
}
