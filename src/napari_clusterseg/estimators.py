"""scikit-learn classes, whose arguments are the methods' own settings.

As in scikit-learn, clusters are numbered from 0 and the seed is called `random_state`.
"""

import inspect
from collections.abc import Collection
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from napari_clusterseg import methods
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.parameters import Parameters, numpydoc
from napari_clusterseg.core.progress import silent
from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.cmeans.baselines import Samples, silhouettes
from napari_clusterseg.methods.cmeans.fitting import warn_if_doubtful
from napari_clusterseg.methods.cmeans.steps import distances, to_memberships
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.anchors import vote
from napari_clusterseg.methods.multiview.problem import View
from napari_clusterseg.methods.multiview.views import ViewScale, joined
from napari_clusterseg.workflows.cluster import as_views, cluster, holds_views, named_tables
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import segment

_EXAMPLE = """>>> X = np.random.default_rng(0).normal(0, 0.1, (40, 8))
>>> X[20:] += 1
>>> np.unique({}(n_clusters=2).fit_predict(X)).tolist()
[0, 1]"""


class _Arguments(Parameters):
    """Those that say what X is, and so belong to no method."""

    axes: str | None = None
    """The image's axes, as in `segment`."""
    view_sizes: tuple[int, ...] | None = None
    """The numbers of columns by which one table is split into views."""


class MethodEstimator(ClusterMixin, BaseEstimator):
    """A subclass names its method, and gets that method's fields as arguments."""

    _method: ClassVar[Method]
    _settings: ClassVar[tuple[str, ...]]
    _left_out: ClassVar[Collection[str]] = ("connected", "per_slice", "follow_exposure")
    _own_arguments: ClassVar[Collection[str]] = ()

    random_state: Any

    def __init_subclass__(cls, method: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if method is None:
            return
        cls._method = methods.resolve(method)
        hidden = {"name", "preset", "seed", "channel", *cls._left_out}
        declared = type(cls._method).model_fields
        fields = {name: field for name, field in declared.items() if name not in hidden}
        cls._settings = tuple(fields)
        fields |= {name: _Arguments.model_fields[name] for name in cls._own_arguments}
        fields["random_state"] = declared["seed"]
        defaults = {name: field.default for name, field in fields.items()}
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
        cls.__doc__ = numpydoc(type(cls._method), fields, _EXAMPLE.format(cls.__name__))

    def _checked_method(self) -> Any:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        settings = {name: getattr(self, name) for name in self._settings}
        return self._method.changed(seed=seed, **settings)


class ImageEstimator(MethodEstimator):
    """A method that heeds each pixel's neighbours, so X is one image, with `axes` as in `segment`.

    Pixels that are not finite get -1.
    """

    _left_out = ("connected",)
    _own_arguments = ("axes",)

    axes: str | None

    def fit(self, X: Any, y: Any = None) -> Self:
        result = segment(X, self._checked_method(), axes=self.axes)
        self.recipe_ = result.fitted_recipe
        self.labels_ = np.asarray(result.labels, dtype=np.int64) - 1
        self.cluster_centers_ = result.centers
        self.n_iter_ = result.report.n_iterations
        return self

    def predict(self, X: Any) -> Integers:
        """The cluster of each pixel, by the fitted centres."""
        return np.asarray(self._segment(X).labels, dtype=np.int64) - 1

    def predict_proba(self, X: Any) -> Floats:
        """Memberships that sum to 1 along a last axis of clusters."""
        return np.moveaxis(np.asarray(self._segment(X).memberships), 0, -1)

    def _segment(self, X: Any) -> Result:
        check_is_fitted(self)
        return segment(X, self.recipe_, axes=self.axes)


class TableEstimator(MethodEstimator):
    """A c-means method that takes each row alone. `tol` is a share of the widest column's range."""

    fuzziness: float

    def fit(self, X: Any, y: Any = None) -> Self:
        method = self._checked_method()
        count = method.n_clusters
        rows = validate_data(self, X, ensure_min_samples=1 if count == "auto" else count)
        self.origin_ = rows.mean(axis=0, dtype=np.float64)
        self.span_ = float(np.ptp(rows - self.origin_, axis=0).max()) or 1.0
        samples = self._samples(rows)
        if count == "auto":
            scores = silhouettes(samples, method.seed, silent)
            count = max(scores, key=scores.__getitem__, default=1)
        self.solution_ = method.solve(samples, method.setup(count, silent)).darkest_first()
        warn_if_doubtful(self.solution_, count)
        self.cluster_centers_ = self.solution_.centers * self.span_ + self.origin_
        self.labels_ = self.predict(X)
        self.n_iter_ = len(self.solution_.objective)
        return self

    def predict(self, X: Any) -> Integers:
        """The cluster of each row, by the fitted centres."""
        return self._costs(X)[0].argmin(axis=0)

    def predict_proba(self, X: Any) -> Floats:
        """(n_samples, n_clusters) memberships that sum to 1."""
        return to_memberships(self._costs(X), self.fuzziness)[0].T

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the centres, as for `KMeans`."""
        labels = self.predict(X)
        misses = validate_data(self, X, reset=False) - self.cluster_centers_[labels]
        return -float(np.square(misses).sum())

    def _samples(self, rows: Floats) -> Samples:
        return Samples.of((rows - self.origin_).T / self.span_)

    def _costs(self, X: Any) -> Floats:
        check_is_fitted(self)
        values, fitted = self._samples(validate_data(self, X, reset=False)).values, self.solution_
        costs = distances(values, fitted.centers, fitted.kernel_width)
        return costs if fitted.scales is None else costs / fitted.scales[:, None]


class MultiViewEstimator(MethodEstimator):
    """X is a list of views, or one table, which `view_sizes` may split by numbers of columns."""

    _left_out = MultiViewMethod.idle_settings("tables")
    _own_arguments = ("view_sizes",)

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
        if not holds_views(X):
            X = self._split(validate_data(self, X, accept_sparse="csr", reset=reset))
        elif self.view_sizes is not None:
            raise ValueError("view_sizes splits one table, but X is already a list of views.")
        views = as_views(X)
        columns = {
            view.name: list(getattr(table, "columns", range(view.features.shape[1])))
            for view, table in zip(views, named_tables(X).values(), strict=True)
        }
        if reset:
            self.columns_ = columns
        elif list(columns.items()) != list(self.columns_.items()):
            raise ValueError(
                f"X has the views and columns {columns!r:.200}. "
                f"Give those that were fitted, in their order: {self.columns_!r:.200}."
            )
        return views

    def _split(self, table: Any) -> list[Any]:
        width = table.shape[1]
        sizes = np.ravel(width if self.view_sizes is None else self.view_sizes)
        if sizes.dtype.kind not in "iu" or sizes.sum() != width or sizes.min() < 1:
            raise ValueError(
                f"view_sizes={self.view_sizes!r} should be counts that add up to {width} columns."
            )
        return [table[:, start:end] for start, end in pairwise([0, *sizes.cumsum()])]

    def _scaled(self, views: list[View]) -> Any:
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
