"""Export of a track as an animation of three panels: the cell, its trajectory, and the map."""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from shapespace.core.errors import InputError
from shapespace.explorer.movie_data import MovieFrames, TrackExportRequest, TrackPath
from shapespace.plots.colours import CATEGORY_COLOURS, FAINT, INK
from shapespace.plots.maps import plot_density
from shapespace.plots.style import encode_figure, set_title, style_axes
from shapespace.plots.view import MapView
from shapespace.study.study import Study

_FRAMES_PER_SECOND = 10
_TRACK_COLOUR = CATEGORY_COLOURS[1]

type _FrameReader = Callable[[int], np.ndarray | None]


def export_track(study: Study, images: MovieFrames, request: TrackExportRequest) -> bytes:
    """Return the content of an MP4, GIF or zip file with one image per shape of the track."""

    def read_frame(frame: int) -> np.ndarray | None:
        return images.read_frame(frame, request) if frame in images.frames else None

    path = TrackPath.from_study(study, request.movie, request.track)
    view = MapView.of(study.coordinates, study.space.eigenvalues_)
    encode = {"mp4": _encode_mp4, "gif": _encode_gif, "zip": _encode_svg_zip}[request.file_format]
    return encode(_TrackAnimation(path, view, read_frame))


class _TrackAnimation:
    """One figure, whose animated artists are updated for each shape of a track."""

    def __init__(self, path: TrackPath, view: MapView, read_frame: _FrameReader) -> None:
        self.path, self._read_frame = path, read_frame
        self.figure = Figure(figsize=(12, 4), dpi=100)
        self.canvas = FigureCanvasAgg(self.figure)
        image_ax, trajectory_ax, map_ax = (
            self.figure.add_axes((left, 0.13, width, 0.75))
            for left, width in ((0.015, 0.25), (0.335, 0.25), (0.665, 0.32))
        )
        self._create_image_panel(image_ax)
        self._trajectories = [
            self._create_trajectory_panel(trajectory_ax),
            self._create_map_panel(map_ax, view),
        ]

    def _create_image_panel(self, ax: Axes) -> None:
        first_shape = self.path.shapes.iloc[0]
        left, top, size, _ = self.path.box
        self._image = ax.imshow([[0]], cmap="gray", vmin=0, vmax=255, interpolation="none")
        ax.set(xlim=(left, left + size), ylim=(top + size, top), xticks=[], yticks=[])
        set_title(ax, first_shape["movie"], f"track {first_shape['track']}")
        (self._outline,) = ax.plot([], [], color=_TRACK_COLOUR, linewidth=1.5)
        self._frame_label = ax.text(0.5, -0.08, "", color=INK, ha="center", transform=ax.transAxes)

    def _create_trajectory_panel(self, ax: Axes) -> tuple[Line2D, np.ndarray]:
        first_shape = self.path.shapes.iloc[0]
        length_unit = first_shape["length_unit"]
        style_axes(ax, f"x ({length_unit})", f"y ({length_unit})")
        pixel_size = max(first_shape["pixel_width"], first_shape["pixel_height"])
        positions = self.path.shapes[["x", "y"]].to_numpy()
        x, y = (positions.min(axis=0) + positions.max(axis=0)) / 2
        radius = max(0.6 * np.ptp(positions, axis=0).max(), 0.1 * self.path.box[2] * pixel_size)
        ax.set(xlim=(x - radius, x + radius), ylim=(y + radius, y - radius))
        ax.plot(*positions.T, color=FAINT, linewidth=1)
        set_title(ax, "Path", "in real space")
        return _create_trajectory_line(ax), positions

    def _create_map_panel(self, ax: Axes, view: MapView) -> tuple[Line2D, np.ndarray]:
        plot_density(view, ax=ax)
        points = np.vstack([view.limits.T, self.path.coordinates])
        x_limits, y_limits = np.column_stack([points.min(axis=0), points.max(axis=0)])
        ax.set(xlim=x_limits, ylim=y_limits)
        set_title(ax, "Path", "on the map")
        return _create_trajectory_line(ax), self.path.coordinates

    def show_shape(self, index: int) -> None:
        """Update the animated artists to the track's shape at ``index``."""
        shape, vertices = self.path.shapes.iloc[index], self.path.polygons[index]
        self._outline.set_data(*np.vstack([vertices, vertices[:1]]).T)
        for line, points in self._trajectories:
            line.set_data(*points[: index + 1].T)
        time_text = f", {shape['time']:g} min" if shape["time_unit"] == "min" else ""
        self._frame_label.set_text(f"frame {shape['frame']}{time_text}")
        pixels = self._read_frame(int(shape["frame"]))
        left, top, size, _ = self.path.box
        x, y, crop_size = max(int(left), 0), max(int(top), 0), int(size) + 2
        crop = np.empty(0) if pixels is None else pixels[y : y + crop_size, x : x + crop_size]
        self._image.set_visible(crop.size > 0)
        if crop.size:
            self._image.set_data(crop)
            height, width = crop.shape
            self._image.set_extent((x - 0.5, x + width - 0.5, y + height - 0.5, y - 0.5))

    def render_frames(self) -> Iterator[np.ndarray]:
        """Yield one RGB image per shape. The static background is drawn only once."""
        animated_artists: list[Artist] = [self._image, self._outline, self._frame_label]
        animated_artists += [line for line, _ in self._trajectories]
        for artist in animated_artists:
            artist.set_animated(True)
        self._image.set_visible(False)
        self.canvas.draw()  # type: ignore[no-untyped-call]
        background = self.canvas.copy_from_bbox(self.figure.bbox)  # type: ignore[no-untyped-call]
        for index in range(len(self.path.shapes)):
            self.show_shape(index)
            self.canvas.restore_region(background)  # type: ignore[no-untyped-call]
            for artist in animated_artists:
                self.figure.draw_artist(artist)
            yield np.array(self.canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]


def _create_trajectory_line(ax: Axes) -> Line2D:
    (line,) = ax.plot(
        [], [], "-o", color=_TRACK_COLOUR, linewidth=1.2, markevery=[-1], mec="white", ms=8
    )
    return line


def _encode_mp4(animation: _TrackAnimation) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path, size = Path(directory) / "track.mp4", animation.canvas.get_width_height()
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(path), codec, _FRAMES_PER_SECOND, size)
        if not writer.isOpened():
            raise InputError("This installation of OpenCV cannot write MP4. Choose GIF instead.")
        try:
            for pixels in animation.render_frames():
                writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
        return path.read_bytes()


def _encode_gif(animation: _TrackAnimation) -> bytes:
    first_image, *other_images = (
        Image.fromarray(pixels).quantize(method=Image.Quantize.MAXCOVERAGE)
        for pixels in animation.render_frames()
    )
    buffer, duration_ms = io.BytesIO(), 1000 // _FRAMES_PER_SECOND
    first_image.save(
        buffer, "GIF", save_all=True, append_images=other_images, duration=duration_ms, loop=0
    )
    return buffer.getvalue()


def _encode_svg_zip(animation: _TrackAnimation) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, frame in enumerate(animation.path.shapes["frame"]):
            animation.show_shape(index)
            archive.writestr(f"frame-{frame:05}.svg", encode_figure(animation.figure, "svg"))
    return buffer.getvalue()
