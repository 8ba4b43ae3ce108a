"""C-KPCM-NLS: three tables of accuracy under noise."""

import numpy as np
import PIL.Image
import skimage.data

import napari_clusterseg as cs
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.methods import resolve
from napari_clusterseg.metrics import fidelity_psnr
from tests.benchmarks import datasets
from tests.benchmarks.accuracy_pixel import median_first
from tests.benchmarks.harness import markdown
from tests.benchmarks.papers import page
from tests.benchmarks.papers.measuring import compared, forms, means

BASELINES = (
    *("fcm", "pcm", "pfcm", "kpcm", "c-pcm", "c-kpcm", "flicm"),
    *("kfcm-s1", "kfcm-s2", "kgfcm-s1", "kgfcm-s2"),
)
# Each level is the share of impulses, then the Gaussian variance.
PHANTOM_LEVELS = (
    *((0.1, 0), (0.2, 0), (0.3, 0), (0, 0.1), (0, 0.15), (0, 0.2)),
    *((0.05, 0.05), (0.1, 0.06), (0.1, 0.1)),
)
PHANTOM_PAPER = {
    "C-KPCM-NLS": (99.87, 99.78, 99.72, 99.93, 99.91, 99.78, 99.99, 99.96, 99.91),
    "FLICM": (99.71, 99.69, 99.62, 99.63, 99.07, 99.41, 99.66, 99.57, 99.43),
    "PFCM": (None, None, None, 81.1, 76.6, 73.5, 89.8, 87.7, 81.0),
    "KFCM_S1": (None, None, None, 99.02, *[None] * 5),
    "KGFCM_S1": (None, None, None, 96.74, *[None] * 5),
    "KFCM_S2 and KGFCM_S2": (None, None, None, 99.54, *[None] * 5),
}
BIRD_LEVELS = (0.1, 0), (0, 0.04), (0.1, 0.1)
BIRD_ACCURACY, BIRD_PSNR = (95.89, 96.70, 96.35), (22.54, 23.18, 22.63)
CAMERA_LEVELS = (0.2, 0), (0, 0.08), (0.05, 0.05)
CAMERA_PSNR = 18.54, 18.50, 18.51
ACCURACY_MARGIN = PSNR_MARGIN = 0.1


def contenders():
    ours = {f"C-KPCM-NLS, {form}": method for form, method in forms("c-kpcm-nls").items()}
    return {**ours, **{resolve(name).title: resolve(name) for name in BASELINES}}


def after_a_median(name):
    return lambda image: cs.segment(median_first(image), name).labels


def measure(clean, truth, levels, n_draws, rows=None):
    """For each row, (n_levels, 2): accuracy in percent and PSNR, as means over the draws."""
    rows = rows or contenders()
    noises = [Noise(salt_pepper=impulses, gaussian_variance=var) for impulses, var in levels]
    comparison = compared(clean, truth, rows, noise=noises, repeats=n_draws)
    found = means(comparison, ["accuracy", "psnr"], by=["row", "noise"]) * [100, 1]
    return {name: found.loc[name].loc[[n.label for n in noises]].to_numpy() for name in rows}


def leads_everywhere(ours, theirs):
    leads = ours - theirs
    if (leads > 0).all():
        return f"{page.HOLDS} (by {leads.min():.2f} or more)"
    ahead = f"ahead at {np.sum(leads > 0)} of {len(leads)}"
    return f"{page.FAILS} ({ahead}; up to {-leads.min():.2f} behind)"


def header(levels):
    return ["S, V", *(f"{impulses}, {variance}" for impulses, variance in levels)]


def photograph(clean, levels, n_draws, paper):
    found = measure(clean, cs.segment(clean, "fcm").labels, levels, n_draws)
    rows = [[name, *(" / ".join(page.cells(at)) for at in each)] for name, each in found.items()]
    return found, markdown(header(levels), [page.quoted("C-KPCM-NLS", paper), *rows])


def best_two_level_psnr(clean):
    return max(fidelity_psnr(clean, clean > level) for level in range(60, 200))


def section(bench):
    n_draws = 1 if bench.quick else 3
    image, truth = (datasets.read(bench.data / f"phantom/{n}.png") for n in ("image", "truth"))
    phantom = {k: v[:, 0] for k, v in measure(image, truth, PHANTOM_LEVELS, n_draws).items()}
    rows = [page.quoted(name, values) for name, values in PHANTOM_PAPER.items()]
    rows += [[name, *page.cells(values)] for name, values in phantom.items()]

    with PIL.Image.open(bench.data / "bsds/images/val/42049.jpg") as stored:
        grey = np.asarray(stored.convert("L"))
    pairs = [f"{a:.2f} / {b:.2f}" for a, b in zip(BIRD_ACCURACY, BIRD_PSNR, strict=True)]
    bird, bird_table = photograph(grey, BIRD_LEVELS, n_draws, pairs)
    halved = np.asarray(PIL.Image.fromarray(skimage.data.camera()).reduce(2))
    _, camera_table = photograph(
        halved, CAMERA_LEVELS, n_draws, [f"- / {x:.2f}" for x in CAMERA_PSNR]
    )

    ours = [f"C-KPCM-NLS, {form}" for form in page.FORMS]

    def best_baseline(found):
        return np.max([values for name, values in found.items() if name not in ours], axis=0)

    helped = {name: after_a_median(name) for name in BASELINES}
    filtered = best_baseline(measure(image, truth, PHANTOM_LEVELS, n_draws, helped))[:, 0]
    rows.append(["The best baseline after a 3 x 3 median", *page.cells(filtered)])
    claims = [
        (
            f"The synthetic image's nine accuracies (margin {ACCURACY_MARGIN})",
            *(page.reaches(phantom[n], PHANTOM_PAPER["C-KPCM-NLS"], ACCURACY_MARGIN) for n in ours),
        ),
        (
            "It is more accurate there than the best baseline at each level",
            *(leads_everywhere(phantom[name], best_baseline(phantom)) for name in ours),
        ),
        (
            "The same, if each baseline may start with a 3 x 3 median",
            *(
                leads_everywhere(phantom[name], np.fmax(best_baseline(phantom), filtered))
                for name in ours
            ),
        ),
        (
            f"The three accuracies on image 42049 (margin {ACCURACY_MARGIN}; our truth differs)",
            *(page.reaches(bird[name][:, 0], BIRD_ACCURACY, ACCURACY_MARGIN) for name in ours),
        ),
        (
            f"The three PSNRs on image 42049 (margin {PSNR_MARGIN} dB)",
            *(page.reaches(bird[name][:, 1], BIRD_PSNR, PSNR_MARGIN) for name in ours),
        ),
        page.not_comparable("The PSNRs on the cameraman", "our photograph is another"),
    ]
    return page.Section(
        "C-KPCM-NLS (Fan et al., 2020)",
        claims,
        [
            page.prose(f"""
                S is the share of impulses and V the Gaussian variance. Our figures are means over
                {n_draws} draws of noise, with two clusters. The baselines have their default
                settings, since the paper only names most of them; those that look at neighbours
                have the same 3 x 3 window as C-KPCM-NLS."""),
            "### Table 1: a two-level image",
            page.prose("""
                Accuracy in percent. The paper's image is not published. Ours holds four shapes, at
                grey levels that give the paper's PFCM figures under Gaussian noise. Scores depend
                on how much border an image has, so a shortfall here is weak evidence. Only
                some of the paper's baseline figures are quoted."""),
            markdown(header(PHANTOM_LEVELS), rows),
            "### Table 2: BSDS500 image 42049, in grey",
            page.prose(f"""
                Accuracy in percent / PSNR in dB. The paper's truth is not published, so the truth
                is FCM on the clean image. PSNR sets the clean image against its mean in each class.
                No two-level picture of it exceeds {best_two_level_psnr(grey):.2f} dB."""),
            bird_table,
            "### Table 3: a cameraman",
            page.prose("""
                As above, on scikit-image's cameraman halved to 256 x 256. It is not the photograph
                of the paper."""),
            camera_table,
        ],
    )
