"""From input files to tracked detections: reading, segmentation, linking and measurement."""
