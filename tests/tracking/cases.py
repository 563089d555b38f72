from shapespace.tracking.masks import trace_mask_frames


def trace_label_image(image, frame=0):
    return trace_mask_frames(lambda _: image, [frame])
