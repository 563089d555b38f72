// Number formatting and small graphics: outline icons, image overlays and proportion bars.
import { ACCENT_COLOUR, HIGHLIGHT_COLOUR, MARKER_COLOUR, getCategoryColour } from "./colours.js";
import { createElement } from "./dom.js";

/** Format `count` with thousands separators. */
export function formatCount(count) {
  return count.toLocaleString("en");
}

/** Format `count / totalCount` as a percentage, with one decimal below 10%. */
export function formatPercentage(count, totalCount) {
  const percentage = (100 * count) / (totalCount || 1);
  if (percentage > 0 && percentage < 0.1) return "<0.1%";
  return `${percentage.toFixed(percentage && percentage < 9.95 ? 1 : 0)}%`;
}

/** Return the Euclidean distance between two [x, y] points. */
export function computeDistance(first, second) {
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}

/** Create the SVG element `tag` with `attributes` and `children`. */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

/** Create an SVG icon of `outline`: null, or [x, y] vertices within 0.5 of the origin. */
export function createShapeIcon(outline, colour = ACCENT_COLOUR, label = "Outline") {
  const polygon = createSvgElement("polygon", {
    points: outline ?? [],
    stroke: colour,
    fill: `${colour}26`,
  });
  const attributes = {
    class: "shape",
    viewBox: "-.52 -.42 1.04 .84",
    role: "img",
    "aria-label": label,
  };
  return createSvgElement("svg", attributes, polygon);
}

/** Draw `outline`, scaled by `size` and centred at [left, top], in the context's current style. */
export function drawShape(context, outline, [left, top], size) {
  context.beginPath();
  for (const [x, y] of outline) context.lineTo(left + x * size, top + y * size);
  context.closePath();
  context.fill();
  context.stroke();
}

/** Create a grid of outline buttons. A click calls `onSelect` with the shape's row. */
export function createGallery({ rows, outlines }, onSelect) {
  const createButton = (row, i) =>
    createElement(
      "button",
      { title: "Show this cell", onclick: () => onSelect(row) },
      createShapeIcon(outlines[i]),
    );
  return createElement(".gallery", {}, rows.map(createButton));
}

/** Create an SVG of `outlines`, in pixels, over the image at `url`. Excluded ones are orange. */
export function createImageOverlay({ url, size: [width, height], outlines, is_included }, label) {
  const polygons = outlines.map((points, i) =>
    createSvgElement("polygon", {
      points,
      stroke: is_included?.[i] === false ? HIGHLIGHT_COLOUR : MARKER_COLOUR,
    }),
  );
  // The origin of outline coordinates is the centre of the first pixel.
  const image = url
    ? [createSvgElement("image", { href: url, x: -0.5, y: -0.5, width, height })]
    : [];
  const attributes = {
    class: "outlined",
    viewBox: `-.5 -.5 ${width} ${height}`,
    role: "img",
    "aria-label": label,
  };
  return createSvgElement("svg", attributes, image, polygons);
}

/**
 * Create a bar chart of the selected fraction of each group.
 * @param {{code: number, name: string, selected_count: number, total_count: number}[]} groups
 * @param {number} maxFraction The fraction that fills the full width.
 */
export function createProportionBars(groups, maxFraction) {
  const createBar = ({ code, name, selected_count, total_count }) => {
    const width = `${(100 * selected_count) / total_count / (maxFraction || 1)}%`;
    const title = `${name}: ${formatCount(selected_count)} of ${formatCount(total_count)} shapes`;
    return [
      createElement("span.name", { title }, name),
      createElement(
        "span.bar",
        { title },
        createElement("i", { style: { width, background: getCategoryColour(code) } }),
      ),
      createElement("span.number", {}, formatPercentage(selected_count, total_count)),
    ];
  };
  return createElement(".proportions", {}, groups.map(createBar));
}
