// Regions view: preview cluster, grid and SOM partitions of the map, and save their settings.
import { postJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { MUTED_COLOUR, TEXT_COLOUR, getCategoryColour } from "../lib/colours.js";
import {
  coalesceCalls,
  createElement,
  createHint,
  setChildren,
  showSpinner,
  showToast,
} from "../lib/dom.js";
import {
  createProportionBars,
  createShapeIcon,
  createSvgElement,
  drawShape,
  formatCount,
  formatPercentage,
} from "../lib/graphics.js";
import { MapCanvas } from "../lib/map-canvas.js";

const METHODS = {
  clusters: {
    title: "Clusters",
    description:
      "Each shape joins its nearest exemplar, and the tree joins the exemplars into clusters.",
    sliders: [{ name: "clusters", label: "Clusters", max: 30 }],
  },
  grid: {
    title: "Grid",
    description: "Equal slices of the first two coordinates.",
    sliders: [
      { name: "grid_columns", label: "Columns", max: 20 },
      { name: "grid_rows", label: "Rows", max: 20 },
    ],
  },
  som: {
    title: "SOM",
    description: "A self-organising map: regions that follow the data, in all coordinates.",
    sliders: [
      { name: "som_columns", label: "Columns", max: 10 },
      { name: "som_rows", label: "Rows", max: 10 },
    ],
  },
};
const MAX_LABELLED_REGIONS = 40; // above this, the mean shapes overlap on the map
const MAX_COMPARED_GROUPS = 12;
const DENDROGRAM_MARGIN = { side: 20, top: 12, bottom: 62 };
const [MIN_LEAF_SIZE, MAX_LEAF_SIZE] = [24, 36]; // CSS pixels
let selectedMethod = "clusters"; // persists when the view is remounted

/** Render the Regions view into `element`. */
export async function mountView(element) {
  const changedSettings = {};
  let partition = null;
  const map = new MapCanvas({
    drawOverlay: (context) => partition && drawPartition(context, map, partition),
  });
  const methodButtons = createElement(".segments", { role: "group" });
  const sliderPanel = createElement(".stack.sliders");
  const dendrogramPanel = createElement(".dendrogram");
  const cardPanel = createElement("aside.sidebar.wide.cards", { "aria-label": "Average shapes" });
  const saveSettings = async () => {
    if (await app.runJob("update", changedSettings)) showToast("The study now uses these regions.");
  };
  const saveButton = createElement(
    "button.primary",
    { disabled: true, onclick: saveSettings },
    "Use in the study",
  );

  const loadPartition = coalesceCalls(async () => {
    const names = METHODS[selectedMethod].sliders.map(({ name }) => name);
    const settings = Object.fromEntries(
      Object.entries(changedSettings).filter(([name]) => names.includes(name)),
    );
    partition = await showSpinner(cardPanel, postJson(`regions/${selectedMethod}`, settings));
    const palette = partition.names.map((_, index) => getCategoryColour(index));
    map.setColours(palette, partition.codes);
    setChildren(cardPanel, createRegionCards(partition, app.study.shape_count));
    renderDendrogram();
    const clusterSlider = partition.dendrogram && sliderPanel.querySelector("[name=clusters]");
    if (clusterSlider) clusterSlider.max = partition.dendrogram.leaf_clusters.length;
  });
  const renderDendrogram = () => {
    dendrogramPanel.hidden = !partition?.dendrogram;
    if (dendrogramPanel.hidden) return;
    const { clientWidth, clientHeight } = dendrogramPanel;
    setChildren(dendrogramPanel, createDendrogram(partition.dendrogram, clientWidth, clientHeight));
  };
  new ResizeObserver(renderDendrogram).observe(dendrogramPanel);

  const createSlider = ({ name, label, max }) => {
    const savedValue = app.study.settings[name];
    const value = changedSettings[name] ?? savedValue;
    const valueLabel = createElement("strong", {}, value);
    const oninput = ({ target }) => {
      changedSettings[name] = valueLabel.textContent = target.valueAsNumber;
      if (changedSettings[name] === savedValue) delete changedSettings[name];
      saveButton.disabled = !Object.keys(changedSettings).length;
      loadPartition();
    };
    const slider = createElement("input", {
      type: "range",
      name,
      min: 1,
      max: Math.max(max, value),
      value,
      oninput,
      "aria-label": label,
    });
    return createElement(
      "label.field",
      {},
      createElement("span.row", {}, createElement("span.grow", {}, label), valueLabel),
      slider,
    );
  };
  const selectMethod = (method) => {
    selectedMethod = method;
    for (const button of methodButtons.children) button.ariaPressed = button.value === method;
    const { description, sliders } = METHODS[method];
    setChildren(sliderPanel, createHint(description), sliders.map(createSlider));
    return loadPartition();
  };
  for (const [method, { title }] of Object.entries(METHODS)) {
    methodButtons.append(
      createElement("button", { value: method, onclick: () => selectMethod(method) }, title),
    );
  }
  const saveHint = createHint("Until then, the tables and the report stay as they are.");
  element.append(
    createElement(
      "aside.sidebar",
      {},
      createElement("h3", {}, "Divide the map by"),
      methodButtons,
      sliderPanel,
      createElement(".stack", {}, saveButton, saveHint),
    ),
    createElement(".main-panel", {}, map.element, dendrogramPanel),
    cardPanel,
  );
  await Promise.all([map.loadPoints(), selectMethod(selectedMethod)]);
}

function drawPartition(context, map, { grid_edges, mean_outlines, centroids }) {
  if (grid_edges) {
    const [xEdges, yEdges] = grid_edges;
    const strokeLine = (start, end) => {
      map.tracePath(context, [start, end]);
      context.stroke();
    };
    Object.assign(context, { strokeStyle: MUTED_COLOUR, lineWidth: 0.7 });
    for (const x of xEdges) strokeLine([x, yEdges[0]], [x, yEdges.at(-1)]);
    for (const y of yEdges) strokeLine([xEdges[0], y], [xEdges.at(-1), y]);
  }
  if (mean_outlines.filter(Boolean).length > MAX_LABELLED_REGIONS) return;
  Object.assign(context, {
    font: "600 12px system-ui",
    textAlign: "center",
    textBaseline: "middle",
  });
  mean_outlines.forEach((outline, index) => {
    if (!outline) return;
    const centre = map.toScreen(...centroids[index]);
    Object.assign(context, { strokeStyle: TEXT_COLOUR, fillStyle: "#ffffffe8", lineWidth: 1.5 });
    drawShape(context, outline, centre, 64);
    Object.assign(context, { strokeStyle: "#fff", fillStyle: TEXT_COLOUR, lineWidth: 3 });
    context.strokeText(index + 1, ...centre);
    context.fillText(index + 1, ...centre);
  });
}

function createRegionCards(
  { names, shape_counts, mean_outlines, groups, group_counts },
  totalCount,
) {
  const showGroups = groups.names.length > 1 && groups.names.length <= MAX_COMPARED_GROUPS;
  const getMaxFraction = (counts) =>
    Math.max(...counts.map((count, code) => count / groups.counts[code]));
  const maxFraction = showGroups && Math.max(...group_counts.map(getMaxFraction));
  const createCard = (regionName, index) => {
    const [shapeCount, colour] = [shape_counts[index], getCategoryColour(index)];
    if (!shapeCount) return null;
    const proportions = groups.names.map((name, code) => ({
      code,
      name,
      selected_count: group_counts[index][code],
      total_count: groups.counts[code],
    }));
    return createElement(
      ".card",
      {},
      createShapeIcon(mean_outlines[index], colour, `Average shape of ${regionName}`),
      createElement(
        ".grow",
        {},
        createElement("strong", {}, regionName),
        createHint(
          `${formatCount(shapeCount)} shapes · ${formatPercentage(shapeCount, totalCount)}`,
        ),
        showGroups && createProportionBars(proportions, maxFraction),
      ),
    );
  };
  const emptyCount = shape_counts.filter((count) => !count).length;
  return [
    createElement("h3", {}, showGroups ? "Averages and group shares" : "Average shapes"),
    names.map(createCard),
    emptyCount > 0 &&
      createHint(emptyCount > 1 ? `${emptyCount} regions are empty.` : "One region is empty."),
  ];
}

/** Create the SVG dendrogram of the exemplars. `merges` is a SciPy linkage with ordered leaves. */
function createDendrogram({ merges, leaf_clusters, outlines }, width, height) {
  const { side, top, bottom } = DENDROGRAM_MARGIN;
  const leafSpacing = (width - 2 * side) / leaf_clusters.length;
  const [baseline, maxDistance] = [height - bottom, merges.at(-1)?.[2] || 1];
  const nodes = leaf_clusters.map((cluster, i) => ({
    x: side + (i + 0.5) * leafSpacing,
    y: baseline,
    cluster,
  }));
  const branches = merges.map(([leftIndex, rightIndex, distance]) => {
    const [left, right] = [nodes[leftIndex], nodes[rightIndex]];
    const y = baseline - (distance / maxDistance) * (baseline - top);
    const cluster = left.cluster === right.cluster ? left.cluster : null;
    nodes.push({ x: (left.x + right.x) / 2, y, cluster });
    const stroke = cluster === null ? MUTED_COLOUR : getCategoryColour(cluster);
    return createSvgElement("path", {
      d: `M${left.x} ${left.y}V${y}H${right.x}V${right.y}`,
      stroke,
    });
  });
  // Skip exemplars as needed to draw each outline at MIN_LEAF_SIZE or larger.
  const stride = Math.ceil(MIN_LEAF_SIZE / Math.max(leafSpacing, 0.01));
  const size = Math.min(leafSpacing * stride, MAX_LEAF_SIZE);
  const polygons = leaf_clusters.flatMap((cluster, i) => {
    if (i % stride) return [];
    const transform = `translate(${nodes[i].x} ${baseline + 4 + size / 2}) rotate(90) scale(${size})`;
    const colour = getCategoryColour(cluster);
    return createSvgElement("polygon", {
      points: outlines[i],
      transform,
      stroke: colour,
      fill: `${colour}26`,
    });
  });
  const caption = createSvgElement(
    "text",
    { x: side, y: height - 5 },
    `The tree of the ${leaf_clusters.length} exemplars`,
  );
  const attributes = { width, height, role: "img", "aria-label": "Dendrogram" };
  return createSvgElement("svg", attributes, branches, polygons, caption);
}
