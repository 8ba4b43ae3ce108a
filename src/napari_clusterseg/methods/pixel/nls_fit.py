"""The course of fitting C-KPCM-NLS."""

from dataclasses import replace

import numpy as np

from napari_clusterseg.features.denoising import Denoiser, Versions
from napari_clusterseg.features.pixel_samples import Mosaic
from napari_clusterseg.features.survey import Survey
from napari_clusterseg.methods.pixel.base import Job
from napari_clusterseg.methods.pixel.nls import CKPCMNLS
from napari_clusterseg.methods.pixel.nls_model import N_PASSES, NlsModel
from napari_clusterseg.solvers.cmeans import potts
from napari_clusterseg.solvers.cmeans.iteration import Solution, gap, separations
from napari_clusterseg.solvers.cmeans.pointwise import Samples
from napari_clusterseg.solvers.cmeans.spatial import CutKernel, Lattice, nls


def fit_nls(method: CKPCMNLS, job: Job) -> tuple[NlsModel, Solution]:
    denoiser, filtered = Denoiser.fit(
        job.blocks, job.scale, method.median, method.search_radius, job.progress
    )
    mosaic = Mosaic.of(filtered, job.valid)
    versions = Versions(*mosaic.layers)
    raw, cleaned, denoised = (planes[:, mosaic.counted] for planes in versions)
    first = Samples.of(denoised if method.safeguards else cleaned).condensed()
    solution = start = method.start(first, job)
    objects = None
    if method.outline_objects and len(start.centers) == job.n_clusters == 2:
        survey = Survey(
            method.correct_shading,
            method.read_stains,
            method.generosity,
            method.adaptation,
            job.progress,
        )
        objects = survey.find([each.denoised for each in filtered], job.blocks, denoiser.noise)
    if objects:  # Where they are sparse, FCM splits the background instead.
        solution = start = replace(start, centers=objects.centers)
    strength = method.spatial_strength
    if strength is None:
        removed = np.sqrt(np.square(raw - denoised).sum(axis=0).mean())
        strength = min(1, float(removed) / (0.4 * gap(start.centers)))
    width = gap(start.centers) / 2
    if not method.safeguards:
        spread = np.linalg.norm(cleaned - cleaned.mean(axis=1, keepdims=True), axis=0).std()
        width = max(float(spread), 1e-6)
    lattice = Lattice.of(mosaic.shape, job.blocks[0].spacing, method.radius).scaled(strength)
    if not method.freeze_centers:
        stopping = method.stopping(job)._replace(min_iterations=N_PASSES)
        stopping = stopping._replace(tolerance=20 * stopping.tolerance * gap(start.centers))
        constants = CutKernel(width, method.cut, method.fuzziness)
        solution = nls(*versions[1:], mosaic.weights, lattice, start.centers, constants, stopping)
        closest, at_first = (separations(each.centers).min() for each in (solution, start))
        if method.safeguards and closest < 0.2 * at_first:
            solution = replace(solution, centers=start.centers)
    solution = solution.darkest_first()
    model = NlsModel.of(
        method, job, solution, denoiser=denoiser, kernel_width=width, strength=strength
    )
    if objects and not objects.are_even:
        model = model.model_copy(update={"outline": objects.outline})
    elif method.tidy:
        labels = model.cluster_labels(versions, lattice).reshape(mosaic.shape)[mosaic.counted]
        evidence = potts.learn_evidence(raw, job.scale.limits, labels, model.n_labels)
        model = model.model_copy(update={"evidence": evidence})
    return model, solution
