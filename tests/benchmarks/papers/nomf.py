"""NOMF-MVC: its table, BSDS500 val, noise, ablations on images and tables, and its pictures."""

import numpy as np
import skimage.data

import napari_clusterseg as cs
from napari_clusterseg.io.truths import read_truth
from napari_clusterseg.methods.nomf_mvc import NOMFMVC
from napari_clusterseg.metrics import stability_psnr
from napari_clusterseg.metrics.scores import boundary_of, boundary_scores
from napari_clusterseg.prepare import pictures
from napari_clusterseg.workflows.plots import draw_affinity, draw_map, embedding
from tests.benchmarks import datasets
from tests.benchmarks.accuracy_tables import shuffled
from tests.benchmarks.harness import markdown
from tests.benchmarks.papers import page
from tests.benchmarks.papers.measuring import (
    REGION_SCORES,
    compared,
    draw_regions,
    forms,
    means,
    on_photographs,
    percent,
)

COLUMNS = "BR", "F1", "SA", "Boundary IoU", "BDE"
PAPER = {
    ("3063", "reference/3063.jpg", "reference/truth"): (0.413, 0.428, 0.924, 0.122, 6.92),
    ("23025", "images/train/23025.jpg", "truth/train"): (0.398, 0.432, 0.912, 0.129, 7.62),
    ("227092", "images/val/227092.jpg", "truth/val"): (0.342, 0.435, 0.883, 0.108, 5.52),
}
NOISE_MEANS = 0.1, 0.2, 0.3, 0.4, 0.5
N_NOISY_IMAGES = 20
ALONE = "solver alone"  # Merging has cues of its own from each view, and would take the credit.
ABLATED = {page.FORMS[0]: "paper", ALONE: "solver"}
ABLATIONS = {
    "whole": {},
    "equal weights": {"adaptive_weights": False},
    "no spectral blocks": {"spectral_blocks": False},
}
CLAIMS = {
    "Several views beat the best single one": "best single view",
    "Spectral blocks beat averaged embeddings": "no spectral blocks",
    "Learned view weights beat equal ones": "equal weights",
}


def papers_scores(run, truth_folder):
    """The definitions that best fit the sizes of the paper's figures."""
    truths = read_truth(truth_folder / f"{run.image}.mat")
    anyones = np.any([boundary_of(truth) for truth in truths], axis=0)
    found = boundary_of(run.labels.unpacked())
    edges = boundary_scores([(found, anyones)], tolerance=1, steps=(1, 1))
    names = "boundary_recall", "boundary_f1", "boundary_iou", "bde"
    recall, f1, iou, bde = (edges[name] for name in names)
    return recall, f1, run.measures["majority_accuracy"], iou, bde


def three_images(bench):
    rows, folder = [], bench.data / "bsds"
    for (stem, image, truths), figures in PAPER.items():
        rows.append(page.quoted(f"{stem}, paper", figures))
        for run in compared(
            folder / image, folder / truths / f"{stem}.mat", forms("nomf-mvc")
        ).runs:
            scores = papers_scores(run, folder / truths)
            cells = *page.cells(scores[:4], 3), *page.cells(scores[4:])
            rows.append([f"{stem}, {run.variant.title}", *cells])
    return markdown(["Image", *COLUMNS], rows)


def variants():
    yield "default, whole", NOMFMVC()
    for form, preset in ABLATED.items():
        for name, changes in ABLATIONS.items():
            yield f"{form}, {name}", NOMFMVC(preset=preset, **changes)
        for view in NOMFMVC().views:
            yield f"{form}, {view} alone", NOMFMVC(preset=preset, views=(view,))


def table_sets(bench):
    """Yield each set's name, views, truth and settings."""
    yield "ORL", *shuffled(bench.data, "ORL_multiview"), {}
    if not bench.quick:
        (pixels,), truth = shuffled(bench.data, "COIL20")
        squares = pictures.on_one_scale(pixels.reshape(-1, 1, 32, 32).mT, [None] * len(pixels))
        rows = [pictures.describe(square, list(pictures.VIEWS)) for square in squares]
        yield "COIL20", list(map(np.stack, zip(*rows, strict=True))), truth, {"scaling": "none"}


def table_ablations(bench):
    """ACC and NMI by set and form, and then by variant."""
    found = {}
    for name, views, truth, settings in table_sets(bench):
        for form, method in forms("nomf-mvc", **settings).items():
            rows = {title: method.changed(**changes) for title, changes in ABLATIONS.items()}
            found[name, form] = percent(views, truth, rows).T.to_dict("list")
            singles = (percent({"one": view}, truth, method).iloc[0].tolist() for view in views)
            found[name, form]["best single view"] = max(singles)
    return found


def under_noise(bench, method):
    """(n_means, 3): the paper's PSNR, the PSNR of the labels alone, and covering."""
    levels = [0, *({"gaussian_variance": 0.01, "gaussian_mean": mean} for mean in NOISE_MEANS)]
    runs, found = on_photographs(bench, method, N_NOISY_IMAGES, noise=levels).runs, []
    for clean, *others in (runs[at : at + len(levels)] for at in range(0, len(runs), len(levels))):
        image = datasets.read(bench.data / f"bsds/images/val/{clean.image}.jpg")
        for run in others:
            before, after = clean.labels.unpacked(), run.labels.unpacked()
            paints = run.noise.apply(image), image
            psnrs = (stability_psnr(image, before, each, after) for each in paints)
            found.append([*psnrs, run.measures["covering"]])
    return np.reshape(found, (-1, len(NOISE_MEANS), 3)).mean(axis=0)


def draw_noise(bench):
    curves = {form: under_noise(bench, method) for form, method in forms("nomf-mvc").items()}
    titles = "PSNR as in the paper (dB)", "PSNR of the labels alone (dB)", "Covering"
    with bench.figure("nomf-noise", 10, 2.8) as figure:
        for column, axes in enumerate(figure.subplots(1, 3)):
            for form, curve in curves.items():
                axes.plot(NOISE_MEANS, curve[:, column], marker="o", label=form)
            axes.set(xlabel="Mean of the noise", title=titles[column])
        axes.legend(frameon=False)


def draw_similarity(bench):
    image = skimage.data.coffee()
    with bench.figure("nomf-similarity", 10, 5.4) as figure:
        rows = figure.subplots(2, 3, width_ratios=[1.5, 1, 1])
        for (form, method), row in zip(forms("nomf-mvc").items(), rows, strict=True):
            result = cs.segment(image, method)
            affinity = result.report.affinity
            votes = np.zeros((affinity.shape[0] + 1, result.labels.max() + 1))
            np.add.at(votes, (result.report.superpixels, result.labels), 1)
            labels = votes[1:].argmax(axis=1)
            draw_regions(row[0], image, result.labels, f"{form}: {labels.max()} regions")
            draw_affinity(row[1], affinity, labels)
            draw_map(row[2], embedding(affinity), labels)
            row[1].set_title("fused similarity")
            row[2].set_title("t-SNE of that graph")


def section(bench):
    comparison = on_photographs(bench, dict(variants()))
    table, found = comparison.table(), means(comparison, REGION_SCORES)
    draw_noise(bench)
    draw_similarity(bench)

    tables = table_ablations(bench)

    def whole_beats(form, name):
        if name == "best single view":
            rival = found["covering"].filter(regex=f"^{form}, .* alone$").idxmax()
        else:
            rival = f"{form}, {name}"
        verdict = page.beats(table, f"{form}, whole", rival, "covering")
        return f"{ALONE}: {verdict}" if form == ALONE else verdict

    def whole_row(form):
        runs = (run for run in comparison.runs if run.variant.title == f"{form}, whole")
        own = np.nanmean(
            [papers_scores(run, bench.data / "bsds/truth/val") for run in runs], axis=0
        )
        return [form, *page.cells([*found.loc[f"{form}, whole"], *own], 3)]

    def on_tables(form, name):
        return "; ".join(
            f"{table} {page.beats_once(scores['whole'][0], scores[name][0])}"
            for (table, own), scores in tables.items()
            if own == form
        )

    claims = [
        page.not_comparable("The scores of its table", "it does not define them"),
        *(
            (f"{claim} (covering)", *(whole_beats(form, name) for form in ABLATED))
            for claim, name in CLAIMS.items()
        ),
        *(
            (f"{claim} (ACC)", *(on_tables(form, name) for form in page.FORMS))
            for claim, name in CLAIMS.items()
        ),
        page.not_comparable("Its curve of PSNR under noise", "we have no figures from it"),
    ]
    names = dict.fromkeys(title.partition(", ")[2] for title in found.index)
    return page.Section(
        "NOMF-MVC (Zhang et al., 2023)",
        claims,
        [
            "### Its table",
            page.prose("""
                The paper gives no formulas. The reading that fits the sizes of its figures is used
                here: the union of all people's boundaries, a tolerance of one pixel, and majority
                accuracy for SA. That reading is inferred, so neither a win nor a loss is claimed.
                Lower is better for BDE alone. The default was tuned on the training images, which
                include 23025."""),
            three_images(bench),
            f"### Means over {len(comparison.names)} BSDS500 val images",
            page.prose("""
                Each image counts once. [Accuracy](accuracy.md#photographs) pools covering over the
                people's truths instead, as BSDS500's own benchmark does."""),
            markdown(
                ["Form", *REGION_SCORES.values(), *COLUMNS],
                [whole_row(form) for form in (*ABLATED, "default")],
            ),
            "### Ablations",
            page.prose("""
                PRI / VoI / covering on the same images. The paper shows only bar charts. The solver
                alone is `preset="solver"`: our merging takes cues from every view, so the default
                would credit the solver with them. Neither form splits its clusters into connected
                pieces, and both choose their number by our rule."""),
            markdown(
                ["Variant", *map(str.capitalize, ABLATED)],
                [
                    [name, *(" / ".join(page.cells(found.loc[f"{f}, {name}"], 3)) for f in ABLATED)]
                    for name in names
                ],
            ),
            page.prose("""
                ACC / NMI in percent on the paper's two sets of pictures, from one run on shuffled
                rows. Its views of them are not known. ORL has the four of a published table, and
                COIL20 our four [views of whole images](objects-and-images.md). The best single
                view is picked with the truth in hand."""),
            markdown(
                ["Set", *map(str.capitalize, tables["ORL", "default"])],
                [
                    [", ".join(key), *(" / ".join(page.cells(pair, 1)) for pair in row.values())]
                    for key, row in tables.items()
                ],
            ),
            "### Noise",
            page.prose(f"""
                Gaussian noise of variance 0.01 on the first {N_NOISY_IMAGES} val images. The
                paper's PSNR paints the noisy result with the noisy image's colours, so it mostly
                measures the shift in brightness. Painting both results from the clean image shows
                the change in the labels."""),
            page.picture("nomf-noise", "Stability and covering against the mean of the noise"),
            "### Similarity matrix and t-SNE",
            page.prose("""
                Each row or dot is a superpixel, sorted or coloured by its final region. The map
                shows the solver's graph, and is no evidence of clusters."""),
            page.picture("nomf-similarity", "Regions, fused similarity and t-SNE map"),
        ],
    )
