"""Object F1 at IoU 0.5 of the default method and `split_objects`, beside Otsu and a watershed."""

import warnings

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.morphology import remove_small_objects
from skimage.segmentation import watershed

import napari_clusterseg as cs
from tests.benchmarks import datasets, harness

SETS = (
    "dsb2018_fluorescence",
    "stardist_2d",
    "ctc_sim_timelapse",
    "dsb2018_histology",
    "stardist_3d",
)
OTHER_SHAPES = (
    "bbbc010_worms",
    "deepcell_ecoli",
    "emps_particles",
    "usiigaci_phase",
    "msc_cytoplasm",
)
PEAK_DISTANCES = (3, 5, 7, 10, 15, 20)


def cases(folder, name):
    for _, image, truth in datasets.microscopy(folder, name):
        yield from zip(image, truth, strict=True) if "timelapse" in name else [(image, truth)]


def otsu_mask(image, is_dark):
    grey = image[..., :3].mean(axis=-1) if image.shape[-1] == 4 else image
    mask = (grey > threshold_otsu(grey)) != is_dark
    return remove_small_objects(ndimage.binary_fill_holes(mask), max_size=15)


def watersheds(mask):
    """The usual recipe, at each least distance between peaks."""
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    for gap in PEAK_DISTANCES:
        peaks = peak_local_max(distance, gap, exclude_border=False, labels=mask.astype(int))
        markers = np.zeros(mask.shape, int)
        markers[*peaks.T] = np.arange(1, len(peaks) + 1)
        yield watershed(-distance, markers, mask=mask)


def f1(objects, truth):
    return cs.evaluate(objects, truth, reading="objects", boundaries=False)["object_f1"]


def row(folder, name):
    is_dark, ours, peers = "histology" in name, [], []
    for image, truth in cases(folder, name):
        otsu = otsu_mask(image, is_dark)
        masks = cs.segment(image).labels == (1 if is_dark else 2), otsu, truth > 0
        ours.append([f1(cs.split_objects(mask), truth) for mask in masks])
        peers.append([f1(objects, truth) for objects in watersheds(otsu)])
    default, *on_other_masks = (f"{score:.3f}" for score in np.mean(ours, axis=0))
    peer = f"{np.mean(peers, axis=0).max():.3f}"
    return f"{name} ({len(ours)})", default, peer, *on_other_masks


def true_mask_row(folder, name):
    scores = [
        [f1(objects, truth) for objects in (cs.split_objects(truth > 0), ndimage.label(truth)[0])]
        for _, truth in cases(folder, name)
    ]
    return f"{name} ({len(scores)})", *(f"{score:.3f}" for score in np.mean(scores, axis=0))


def main():
    warnings.filterwarnings("ignore", "Dropped .* speck")
    folder = harness.parser(__doc__).parse_args().data
    header = ["Set (images)", "Default + objects", "Otsu + watershed"]
    header += ["Otsu + objects", "True mask + objects"]
    print(harness.markdown(header, (row(folder, name) for name in SETS)))
    header = ["Set (images)", "True mask + objects", "Connected components"]
    print(harness.markdown(header, (true_mask_row(folder, name) for name in OTHER_SHAPES)))


if __name__ == "__main__":
    main()
