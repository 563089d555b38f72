"""User work as data: corrections, state labels and drawn regions; anchors; replay."""
