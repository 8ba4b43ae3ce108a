"""scikit-learn classes, whose arguments are the methods' own settings.

As in scikit-learn, clusters are numbered from 0 and the seed is called `random_state`.
"""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from napari_clusterseg import methods
from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.pipeline.cluster import IMAGE_SETTINGS, as_views, cluster
from napari_clusterseg.pipeline.result import Result
from napari_clusterseg.pipeline.segment import segment
from napari_clusterseg.solvers.anchors import vote
from napari_clusterseg.solvers.preparation import ViewScale, joined
from napari_clusterseg.solvers.views import View


class MethodEstimator(ClusterMixin, BaseEstimator):
    """A subclass names its method, and gets that method's fields as arguments."""

    _method: ClassVar[Method]
    _settings: ClassVar[tuple[str, ...]]
    _left_out: ClassVar[Collection[str]] = ("connected", "per_slice")
    _own_arguments: ClassVar[Mapping[str, Any]] = {}

    random_state: Any

    def __init_subclass__(cls, method: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if method is None:
            return
        cls._method = methods.resolve(method)
        hidden = {"name", "seed", *cls._left_out}
        defaults = {name: value for name, value in cls._method if name not in hidden}
        cls._settings = tuple(defaults)
        defaults |= {**cls._own_arguments, "random_state": cls._method.seed}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter("self", kind)]
            + [
                inspect.Parameter(
                    name, kind if name == "n_clusters" else kind.KEYWORD_ONLY, default=default
                )
                for name, default in defaults.items()
            ]
        )

        def __init__(self: Any, *values: Any, **named: Any) -> None:
            given = signature.bind(self, *values, **named).arguments
            vars(self).update({name: given.get(name, usual) for name, usual in defaults.items()})

        __init__.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]
        cls.__doc__ = type(cls._method).__doc__

    def _checked_method(self) -> Any:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        settings = {name: getattr(self, name) for name in self._settings}
        return self._method.changed(seed=seed, **settings)


class PixelEstimator(MethodEstimator):
    """A c-means method. Its centres are `cluster_centers_`, in the units of the input."""

    def _segment(self, X: Any, method: Any) -> Result:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        result = self._segment(X, self._checked_method())
        self.recipe_ = result.fitted_recipe
        self.labels_ = self._labels(result)
        self.cluster_centers_ = result.centers
        self.n_iter_ = result.report.n_iterations
        return self

    def predict(self, X: Any) -> Integers:
        """The cluster of each sample or pixel, by the fitted centres."""
        return self._labels(self._apply(X))

    def predict_proba(self, X: Any) -> Floats:
        """Memberships that sum to 1 along a last axis of clusters."""
        result = self._apply(X)
        shares = np.moveaxis(np.asarray(result.memberships), 0, -1)
        return shares.reshape(*self._labels(result).shape, -1)

    def _apply(self, X: Any) -> Result:
        check_is_fitted(self)
        return self._segment(X, self.recipe_)

    def _labels(self, result: Result) -> Integers:
        return np.asarray(result.labels, dtype=np.int64) - 1


class ImageEstimator(PixelEstimator):
    """A method that heeds each pixel's neighbours, so X is one image, with `axes` as in `segment`.

    Pixels that are not finite get -1.
    """

    _left_out = ("connected",)
    _own_arguments: ClassVar[Mapping[str, Any]] = {"axes": None}

    axes: str | None

    def _segment(self, X: Any, method: Any) -> Result:
        return segment(X, method, axes=self.axes)


class TableEstimator(PixelEstimator):
    """A method that takes each row alone, as a pixel. `predict` clips to the fitted range."""

    def fit(self, X: Any, y: Any = None) -> Self:
        method = self._checked_method()
        fewest = 1 if method.n_clusters == "auto" else method.n_clusters
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=fewest)
        # An image's channels share one scale, on which far-apart columns would lose their detail.
        self.origin_ = rows.mean(axis=0)
        super().fit(X)
        self.cluster_centers_ = self.cluster_centers_ + self.origin_
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the centres, as for `KMeans`."""
        centers = self.cluster_centers_[self.predict(X)]
        return -float(np.square(validate_data(self, X, reset=False) - centers).sum())

    def _segment(self, X: Any, method: Any) -> Result:
        rows = validate_data(self, X, dtype=np.float64, reset=False) - self.origin_
        return segment(rows[None], method, axes="YXC", rgb=False)

    def _labels(self, result: Result) -> Integers:
        return super()._labels(result)[0]


class MultiViewEstimator(MethodEstimator):
    """X is a list of views, or one table, which `view_sizes` may split by numbers of columns."""

    _left_out = IMAGE_SETTINGS
    _own_arguments: ClassVar[Mapping[str, Any]] = {"view_sizes": None}

    view_sizes: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        method: MultiViewMethod = self._checked_method()
        views = self._views(X, reset=True)
        clustering = cluster({view.name: view.features for view in views}, method)
        self.labels_ = clustering.labels.astype(np.int64) - 1
        self.affinity_matrix_ = clustering.affinity
        self.n_iter_ = clustering.report.n_iterations
        self.scales_ = [ViewScale.measure(view.features, method.scaling) for view in views]
        self.samples_ = self._scaled(views)
        return self

    def predict(self, X: Any) -> Integers:
        """The vote of each sample's nearest fitted ones."""
        check_is_fitted(self)
        points = self._scaled(self._views(X, reset=False))
        return vote(points, self.samples_, self.labels_, self.labels_.max() + 1).argmax(axis=1)

    def _views(self, X: Any, *, reset: bool) -> list[View]:
        is_several = isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2
        if is_several or (isinstance(X, Mapping) and not issparse(X)):
            return as_views(X)
        table = validate_data(self, X, accept_sparse="csr", reset=reset)
        sizes = [table.shape[1]] if self.view_sizes is None else self.view_sizes
        if sum(sizes) != table.shape[1]:
            raise ValueError(f"view_sizes={sizes} must add up to X's {table.shape[1]} columns.")
        ends = np.cumsum(sizes)
        return as_views([table[:, end - size : end] for size, end in zip(sizes, ends, strict=True)])

    def _scaled(self, views: list[View]) -> Any:
        found = [view.features.shape[1] for view in views]
        if found != (fitted := [len(scale.offset) for scale in self.scales_]):
            raise ValueError(f"The views have {found} columns, but the fitted ones had {fitted}.")
        pairs = zip(views, self.scales_, strict=True)
        return joined([View(view.name, scale.apply(view.features)) for view, scale in pairs])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class FuzzyCMeans(TableEstimator, method="fcm"): ...


class PossibilisticFuzzyCMeans(TableEstimator, method="pfcm"): ...


class PossibilisticCMeans(TableEstimator, method="pcm"): ...


class KernelPossibilisticCMeans(TableEstimator, method="kpcm"): ...


class CutSetPossibilisticCMeans(TableEstimator, method="c-pcm"): ...


class CutSetKernelPossibilisticCMeans(TableEstimator, method="c-kpcm"): ...


class CKPCMNLS(ImageEstimator, method="c-kpcm-nls"): ...


class FLICM(ImageEstimator, method="flicm"): ...


class KFCMS1(ImageEstimator, method="kfcm-s1"): ...


class KFCMS2(ImageEstimator, method="kfcm-s2"): ...


class KGFCMS1(ImageEstimator, method="kgfcm-s1"): ...


class KGFCMS2(ImageEstimator, method="kgfcm-s2"): ...


class NOMFMVC(MultiViewEstimator, method="nomf-mvc"): ...


class KLRMC(MultiViewEstimator, method="k-lrmc"): ...


class LKHR(MultiViewEstimator, method="lkhr"): ...
