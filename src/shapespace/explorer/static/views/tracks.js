// Tracks view: the movie, the trajectory in real space and the trajectory on the map.
import { downloadFile } from "../lib/api.js";
import { HIGHLIGHT_COLOUR, LIGHT_GREY, MUTED_COLOUR, TEXT_COLOUR } from "../lib/colours.js";
import { createElement, createHint, createSection, setChildren, showSpinner } from "../lib/dom.js";
import { computeDistance } from "../lib/graphics.js";
import { MapCanvas } from "../lib/map-canvas.js";
import { preventFocusCapture } from "../movie/shortcuts.js";
import { TrackViewer, loadTrackedMovies } from "../movie/track-viewer.js";
import { displayOptions } from "../movie/viewer.js";
import { ZoomCanvas } from "../movie/zoom-canvas.js";

const EXPORT_LABELS = { mp4: "Movie (MP4)", gif: "Animation (GIF)", zip: "Vector frames (SVG)" };
const HIGHLIGHTED_STEP_COUNT = 10;

/** Render the Tracks view into `element`. */
export async function mountView(element) {
  const movies = await loadTrackedMovies(element);
  if (!movies.length) return;
  const motionTable = createElement("table");
  const trackViewer = new TrackViewer(movies, {
    onTrackChange({ positions, coordinates, cell_diameter }) {
      const [[left, right], [top, bottom]] = [0, 1].map((axis) => computeRange(positions, axis));
      const minSize = 0.2 * cell_diameter * viewer.metadata.pixel_width;
      const size = Math.max(right - left, bottom - top, minSize);
      trajectoryCanvas.centreViewport([(left + right) / 2, (top + bottom) / 2], 1.3 * size);
      const corners = [0, 1].map((end) => [map.fullExtent[end], map.fullExtent[end + 2]]);
      map.setViewport([0, 1].flatMap((axis) => computeRange([...corners, ...coordinates], axis)));
    },
    onFrameChange() {
      setChildren(motionTable, createMotionRows(trackViewer, viewer.metadata));
      trajectoryCanvas.requestRedraw();
      map.requestRedraw();
    },
  });
  const { viewer } = trackViewer;
  const seekNearest = (points, target) => {
    const distances = points.map((point) => computeDistance(point, target));
    trackViewer.seekShape(distances.indexOf(Math.min(...distances)));
  };
  const trajectoryCanvas = new ZoomCanvas("Path in real space", {
    drawContent: () =>
      trackViewer.path &&
      drawSpatialTrajectory(trajectoryCanvas, trackViewer, viewer.metadata.length_unit),
    onClick: (point) => seekNearest(trackViewer.path.positions, point),
  });
  const map = new MapCanvas({
    drawOverlay: (context) => trackViewer.path && drawMapTrajectory(context, map, trackViewer),
    onClick({ screenPoint }) {
      const screenPoints = trackViewer.path.coordinates.map((point) => map.toScreen(...point));
      seekNearest(screenPoints, screenPoint);
    },
  });

  const hint = createHint("Click a cell to follow it, or a path to go to that moment.");
  const createPanel = (title, content) =>
    createElement("section", {}, createElement("h3", {}, title), content);
  const panels = [
    createPanel("Movie", viewer.element),
    createPanel("Path in real space", trajectoryCanvas.element),
    createPanel("Path on the map", map.element),
  ];
  element.append(
    createElement(
      ".sidebar",
      {},
      trackViewer.selectors,
      hint,
      viewer.controls,
      motionTable,
      createExportPanel(trackViewer),
    ),
    createElement(
      ".main-panel",
      {},
      createElement(".track-panels.grow", {}, panels),
      viewer.player.element,
    ),
  );
  preventFocusCapture(element);
  await map.loadPoints();
  await trackViewer.showInitialTrack();
}

function createExportPanel(trackViewer) {
  const exportTrack = (file_format) => {
    const { viewer, track } = trackViewer;
    const query = { movie: viewer.movie, track, file_format, ...displayOptions };
    panel.inert = true;
    return showSpinner(panel, downloadFile("tracks/export", query)).finally(
      () => (panel.inert = false),
    );
  };
  const buttons = Object.entries(EXPORT_LABELS).map(([fileFormat, label]) =>
    createElement("button", { onclick: () => exportTrack(fileFormat) }, label),
  );
  const panel = createSection("Export this track", buttons);
  return panel;
}

function computeRange(points, axis) {
  return points.reduce(
    ([min, max], point) => [Math.min(min, point[axis]), Math.max(max, point[axis])],
    [Infinity, -Infinity],
  );
}

function createMotionRows({ path, shapeIndex, isInGap }, { length_unit, frame_interval }) {
  const { positions, frames } = path;
  const stepLengths = positions
    .slice(1, shapeIndex + 1)
    .map((point, i) => computeDistance(point, positions[i]));
  const formatQuantity = (value, unit = length_unit) => `${Number(value.toPrecision(3))} ${unit}`;
  let speed = "–";
  if (shapeIndex > 0 && !isInGap) {
    const duration = (frames[shapeIndex] - frames[shapeIndex - 1]) * (frame_interval ?? 1);
    const unit = `${length_unit}/${frame_interval ? "min" : "frame"}`;
    speed = formatQuantity(stepLengths.at(-1) / duration, unit);
  }
  const values = {
    Speed: speed,
    Travelled: formatQuantity(stepLengths.reduce((sum, length) => sum + length, 0)),
    "From start": formatQuantity(computeDistance(positions[0], positions[shapeIndex])),
  };
  return Object.entries(values).map(([name, value]) =>
    createElement("tr", {}, createElement("th", {}, name), createElement("td.number", {}, value)),
  );
}

function drawSpatialTrajectory(canvas, { path: { positions }, shapeIndex }, lengthUnit) {
  canvas.strokePath(positions, LIGHT_GREY, 1.2);
  canvas.strokePath(positions.slice(0, shapeIndex + 1), HIGHLIGHT_COLOUR, 1.8);
  canvas.drawDot(positions[0], MUTED_COLOUR, 6);
  canvas.drawText("start", positions[0], MUTED_COLOUR, "#fff");
  canvas.drawDot(positions[shapeIndex], "#fff", 14);
  canvas.drawDot(positions[shapeIndex], TEXT_COLOUR, 10);
  canvas.drawScaleBar(1, lengthUnit, MUTED_COLOUR, "#fff");
}

function drawMapTrajectory(context, map, { path: { coordinates }, shapeIndex }) {
  const strokeLine = (points, strokeStyle, lineWidth) => {
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" });
    map.tracePath(context, points);
    context.stroke();
  };
  const elapsed = coordinates.slice(0, shapeIndex + 1);
  strokeLine(coordinates, `${MUTED_COLOUR}50`, 1);
  strokeLine(elapsed, `${HIGHLIGHT_COLOUR}80`, 1);
  strokeLine(elapsed.slice(-HIGHLIGHTED_STEP_COUNT - 1), HIGHLIGHT_COLOUR, 2);
  Object.assign(context, { fillStyle: TEXT_COLOUR, strokeStyle: "#fff", lineWidth: 2 });
  map.drawMarker(context, coordinates[shapeIndex], 6);
}
