"""Run several methods on the same images and score them: one engine for every interface."""

from napari_clusterseg.pipeline.compare.api import compare
from napari_clusterseg.pipeline.compare.cases import Case, read_cases
from napari_clusterseg.pipeline.compare.comparison import Comparison
from napari_clusterseg.pipeline.compare.plan import DEFAULT_METHODS, Plan

__all__ = ["DEFAULT_METHODS", "Case", "Comparison", "Plan", "compare", "read_cases"]
