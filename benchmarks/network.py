"""Accuracy and speed of the segmentation network. Run with ``python -m benchmarks.network``.

``--train`` adds fine-tuning, which needs PyTorch and takes ``--seconds`` per model.
"""

import argparse
import io
import itertools
import sys
import time
import zipfile
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy import ndimage, stats

import shapespace as ss
from shapespace.segmentation.network import NetworkSegmenter
from shapespace.segmentation.scores import match_cells, score_segmentation
from shapespace.segmentation.training import train_segmenter

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "scripts"))

from training_data import VALIDATION_FIELDS, read_mdamb231, read_usiigaci  # noqa: E402

# The built-in weights are trained on frames before this one.
FIRST_MDAMB231_TEST_FRAME = 20


def read_mef(data_directory):
    """Return each raw mef image with its mask."""
    with zipfile.ZipFile(data_directory / "mef" / "masks.zip") as masks:
        return [
            (
                tifffile.imread(path),
                tifffile.imread(io.BytesIO(masks.read(f"{path.parent.name}/{path.stem}.tiff"))),
            )
            for path in sorted((data_directory / "mef" / "images").glob("*/*.tif"))
        ]


def remove_border_cells(labels):
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return labels * ~np.isin(labels, border)


def report_score(name, segmenter, pairs, *, border_cells=True):
    """Print the score; ``border_cells=False`` is for references that omit border cells."""
    predictions = [segmenter(image) for image, _ in pairs]
    if not border_cells:
        predictions = [remove_border_cells(labels) for labels in predictions]
    score = score_segmentation([labels for _, labels in pairs], predictions)
    print(f"{name}: Jaccard {score.jaccard:.3f}, F1 {score.f1:.3f}, {score.reference_count} cells")


def report_speed(segmenter, image):
    durations = []
    for _ in range(7):
        start = time.perf_counter(), time.process_time()
        segmenter(image)
        durations.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    wall, processor = np.median(durations, axis=0)
    print(f"{image.shape}, {cv2.getNumThreads()} threads: {wall:.3f} s, CPU time {processor:.3f} s")


def report_confidence(segmenter, pairs):
    """Print how well confidence ranks the images, as they are and degraded, by Jaccard index."""
    rng = np.random.default_rng(0)
    confidences, indices = [], []
    for image, labels in pairs:
        noisy = image + rng.normal(0, image.std(), image.shape)
        for variant in (image, cv2.GaussianBlur(image, (0, 0), 3), noisy):
            prediction = segmenter.predict(variant)
            confidences.append(prediction.confidence)
            indices.append(score_segmentation([labels], [prediction.labels]).jaccard)
    correlation = stats.spearmanr(confidences, indices).statistic
    print(f"Confidence against Jaccard, {len(indices)} images: Spearman {correlation:.2f}")


def report_shape_speed(name, segmenter, frames):
    """Print the correlation of frame-to-frame shape distances between matched cells and ROIs."""
    outlines = []
    for image, reference in frames:
        predicted = remove_border_cells(segmenter(image))
        outlines.append(
            {
                track: [trace_outline(reference == track), trace_outline(predicted == cell)]
                for track, cell, jaccard in zip(*match_cells(reference, predicted), strict=True)
                if jaccard > 0.5
            }
        )
    speeds = np.array(
        [
            [
                ss.pairwise_distances(*pair)[0, 0]
                for pair in zip(first[track], second[track], strict=True)
            ]
            for first, second in itertools.pairwise(outlines)
            for track in first.keys() & second.keys()
        ]
    )
    print(f"{name}: shape speed r = {np.corrcoef(speeds.T)[0, 1]:.2f}, {len(speeds)} steps")


def trace_outline(mask):
    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    return ss.Outlines.from_labels(np.pad(mask[box], 4).astype(np.int32))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REPOSITORY.parent / "shared" / "data")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    segmenter = NetworkSegmenter.load()
    fields = read_usiigaci(options.data)
    validation = [fields[number] for number in VALIDATION_FIELDS]
    mef, frames = read_mef(options.data), read_mdamb231(options.data)
    test_frames = frames[FIRST_MDAMB231_TEST_FRAME:]
    report_speed(segmenter, validation[0][0])
    report_score("usiigaci, held-out fields", segmenter, validation)
    report_score("  large cells", segmenter, validation[:3])
    report_score("  small cells", segmenter, validation[3:])
    report_confidence(segmenter, validation)
    report_score("mef, built-in", segmenter, mef, border_cells=False)
    report_score("mdamb231, built-in", segmenter, test_frames, border_cells=False)
    report_shape_speed("mdamb231, built-in", segmenter, test_frames)
    for name, pairs in {"usiigaci": validation, "mdamb231": test_frames, "mef": mef}.items():
        count = sum(segmenter.check_familiarity(image) is not None for image, _ in pairs)
        print(f"{name}: {count} of {len(pairs)} images reported as unfamiliar")
    if not options.train:
        return

    def train_on(pairs):
        images, labels = zip(*pairs, strict=True)
        return train_segmenter(images, labels, max_seconds=options.seconds, device=options.device)

    for index in (1, 4, 6):
        others = mef[:index] + mef[index + 1 :]
        report_score(
            f"mef, trained on image {index}", train_on([mef[index]]), others, border_cells=False
        )
    for frame_count in (1, FIRST_MDAMB231_TEST_FRAME):
        name = f"mdamb231, trained on frames[:{frame_count}]"
        trained = train_on(frames[:frame_count])
        report_score(name, trained, test_frames, border_cells=False)
        report_shape_speed(name, trained, test_frames)


if __name__ == "__main__":
    main()
