// A movie viewer restricted to one track of the results, with movie and track selectors.
import { getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import {
  coalesceCalls,
  createElement,
  createEmptyState,
  createField,
  createSelect,
  setChildren,
} from "../lib/dom.js";
import { bindShortcuts } from "./shortcuts.js";
import { INCLUDED_COLOUR, MovieViewer, SELECTED_COLOUR } from "./viewer.js";

/** Return the names of the movies with tracks. If there are none, show a message in `element`. */
export async function loadTrackedMovies(element) {
  const movies = await getJson("movies", { tracked_only: true });
  const hint = "Its shapes are stills, or none is followed from one frame to the next.";
  if (!movies.length) element.append(createEmptyState("This study has no tracks", hint));
  return movies;
}

/** Append `selectors` and the elements of `viewer`, then call `showInitialTrack`. */
export class TrackViewer {
  /** The server's `TrackPathResponse`. Its frames have gaps where outlines are excluded. */
  path = null;
  /** Index into `path` of the last shape at or before the current frame. */
  shapeIndex = 0;
  selectors = createElement(".stack");
  #movies;
  #tracks = [];
  #options;

  /**
   * @param {string[]} movies
   * @param {object} options
   * @param {(path: object, key: {movie: string, track: number}) => ?Promise} options.onTrackChange
   * @param {() => void} options.onFrameChange
   * @param {(shapeIndex: number) => ?string} [options.getOutlineColour]
   * @param {boolean} [options.keepCentred] Keep the cell at the centre of the viewport.
   */
  constructor(movies, options) {
    [this.#movies, this.#options] = [movies, options];
    this.viewer = new MovieViewer("movies/outlines", {
      drawOverlay: (canvas) => this.#drawOutlines(canvas),
      onFrameChange: () => this.#handleFrameChange(),
      onClick: (point) => {
        const { movie, frame } = this.viewer;
        const track = this.viewer.findOutlineAt(point)?.track ?? this.track;
        if (track !== this.track) this.#selectTrack({ movie, track, frame, keepViewport: true });
      },
    });
    bindShortcuts({ n: () => this.#cycleTrack(1), "Shift+n": () => this.#cycleTrack(-1) });
  }

  /** True if the track has no shape in the current frame. */
  get isInGap() {
    return this.path.frames[this.shapeIndex] !== this.viewer.frame;
  }

  /** Show the track selected in another view, or else the longest track of the first movie. */
  showInitialTrack() {
    const hasSelection = this.#movies.includes(app.selection.movie);
    return this.#selectTrack(hasSelection ? { ...app.selection } : { movie: this.#movies[0] });
  }

  seekShape(shapeIndex) {
    return this.viewer.player.seekFrame(this.path.frames[shapeIndex]);
  }

  #selectTrack = coalesceCalls(async ({ movie, track: requestedTrack, frame, keepViewport }) => {
    const { viewer } = this;
    if (movie !== viewer.movie) {
      this.path = null;
      [this.#tracks] = await Promise.all([getJson("tracks", { movie }), viewer.openMovie(movie)]);
    }
    const { track, first_frame, last_frame } =
      this.#tracks.find((summary) => summary.track === requestedTrack) ?? this.#tracks[0];
    const path = await getJson("tracks/path", { movie, track });
    await this.#options.onTrackChange(path, { movie, track });
    Object.assign(this, { track, path, shapeIndex: 0 });
    this.#renderSelectors();
    viewer.player.setFrameRange(first_frame, last_frame);
    if (this.#options.keepCentred)
      viewer.canvas.centreViewport(path.centroids[0], 2.6 * path.cell_diameter);
    else if (!keepViewport) viewer.canvas.setViewport(path.box);
    await viewer.player.seekFrame(frame ?? first_frame);
  });

  #cycleTrack(offset) {
    const index = this.#tracks.findIndex(({ track }) => track === this.track) + offset;
    const { track } = this.#tracks.at(index % this.#tracks.length);
    this.#selectTrack({ movie: this.viewer.movie, track });
  }

  #renderSelectors() {
    const { movie } = this.viewer;
    const focusedLabel = this.selectors.querySelector(":focus")?.ariaLabel;
    const trackOptions = this.#tracks.map(({ track, first_frame, last_frame }) => [
      track,
      `${track} · frames ${first_frame}–${last_frame}`,
    ]);
    const movieSelect = createSelect(this.#movies, movie, (name) =>
      this.#selectTrack({ movie: name }),
    );
    const trackSelect = createSelect(trackOptions, this.track, (track) =>
      this.#selectTrack({ movie, track: Number(track) }),
    );
    setChildren(
      this.selectors,
      createField("Movie", movieSelect),
      createField("Track, longest first", trackSelect),
    );
    this.selectors.querySelector(`[aria-label="${focusedLabel}"]`)?.focus();
  }

  #handleFrameChange() {
    const { path, viewer } = this;
    if (!path || viewer.frame < path.frames[0] || viewer.frame > path.frames.at(-1)) return;
    this.shapeIndex = path.frames.findLastIndex((frame) => frame <= viewer.frame);
    if (this.#options.keepCentred) viewer.canvas.centreViewport(path.centroids[this.shapeIndex]);
    const shape_id = this.isInGap ? null : path.shape_ids[this.shapeIndex];
    app.updateSelection({ shape_id, movie: viewer.movie, track: this.track, frame: viewer.frame });
    this.#options.onFrameChange();
  }

  #drawOutlines(canvas) {
    if (!this.path) return;
    canvas.strokePath(this.path.centroids.slice(0, this.shapeIndex + 1), "#ffffffb0", 1.2);
    const customColour = this.#options.getOutlineColour?.(this.shapeIndex);
    for (const { path, track } of this.viewer.outlines) {
      if (track !== this.track) canvas.strokePath(path, `${INCLUDED_COLOUR}90`, 1);
      else if (!customColour) canvas.strokePath(path, SELECTED_COLOUR, 2);
      else {
        canvas.strokePath(path, "#fff", 5);
        canvas.strokePath(path, customColour, 3);
      }
    }
  }
}
