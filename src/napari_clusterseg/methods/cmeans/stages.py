"""The stages of fitting C-KPCM-NLS to an image: prepare, cluster, finish."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Floats, quantiles
from napari_clusterseg.core.image import Block
from napari_clusterseg.finish import potts
from napari_clusterseg.methods.base import Fit, Report
from napari_clusterseg.methods.cmeans import solver
from napari_clusterseg.methods.cmeans.baselines import FuzzySetup, Samples
from napari_clusterseg.methods.cmeans.fitting import PixelFitting
from napari_clusterseg.methods.cmeans.models import NlsModel
from napari_clusterseg.methods.cmeans.preparation import NlsPreparation
from napari_clusterseg.methods.cmeans.steps import gap, printed_kernel_width, separations
from napari_clusterseg.numerics.filters import local_mean
from napari_clusterseg.numerics.lattice import Lattice
from napari_clusterseg.prepare import bias_field, detection
from napari_clusterseg.prepare.denoising import (
    MedianUse,
    Preprocessing,
    Versions,
    has_impulses,
    noise_level,
)
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.margins import LEAST_ROUND_FIELD, Padding
from napari_clusterseg.prepare.pixel_samples import PatchMosaic, sample_pixels, sample_places
from napari_clusterseg.prepare.projection import MANY_CHANNELS
from napari_clusterseg.prepare.survey import ObjectSurvey, SurveyedObjects

_FULL_NOISE = 0.4  # gaps; from this much noise on, the neighbours' votes have their full weight
_DRIFT = 0.05  # of the distance to the next centre
_LEAST_ROUNDS = 4  # the typicalities start at 0, so the first steps say little
_CALMING_REACH = (0, 3, 3)
_DISTINCT = 0.2  # the contrast of objects in a lit field, over that of the field itself
_LEVELS = 0.03, 0.7  # the quantiles of a well's surround and of its field
_BLURRED_RIM = 7  # pixels; JPEG and resampling carry a margin's edge this far
_DILUTED = 0.7  # of a field's noise; if its blank margins left less, it is denoised again
_LEVELLED_START = np.array([[-1.0], [1.0]])


class NlsStages:
    """Call the stages in the order in which they stand here. It starts by denoising."""

    def __init__(self, pixels: PixelFitting, median: MedianUse, search: int, **means: Any) -> None:
        self.pixels, self.whole_blocks = pixels, pixels.blocks
        self._filters: Callable[..., tuple[Preprocessing, list[Versions]]] = partial(
            Preprocessing.fit,
            median=median,
            search_radius=search,
            progress=pixels.progress,
            **means,
        )
        self._denoise(pixels.scale)
        self._outside: list[tuple[Versions, Block]] = []  # the background beyond an excerpt
        self.objects: SurveyedObjects | None = None
        self._surround: Padding | None = None
        self.unused: dict[str, str] = {}

    def _denoise(self, scale: IntensityScale, noise: float = 0) -> None:
        filters, self.filtered = self._filters(blocks=self.whole_blocks, scale=scale, noise=noise)
        self.pixels.scale = filters.scale
        vars(self).pop("_margins", None)  # Their colour is on the scale.
        self.prepare = NlsPreparation(projection=self.pixels.projection, filters=filters)

    @cached_property
    def _margins(self) -> list[Padding]:
        return Padding.blank([each.raw for each in self.filtered], self.pixels.scale)

    @property
    def _denoised(self) -> list[Floats]:
        return [each.denoised for each in self.filtered]

    @property
    def is_excerpt(self) -> bool:
        return bool(self._outside)

    def _unseen(self) -> tuple[list[Floats], list[Block]]:
        """The denoised background beyond the excerpt, and the blocks that are masked to it."""
        images = [self.prepare.without_bias(*each).denoised for each in self._outside]
        return images, [block for _, block in self._outside]

    def detect(self) -> bool:
        """Whether the field holds anything. If it holds little, the fit keeps to that part."""
        fields, samples = self._field_of_view()
        (raws, images, _), scale = zip(*self.filtered, strict=True), self.pixels.scale
        steps = detection.rounding_steps(raws, fields, scale)
        # An only channel is never idle.
        beside_light = bias_field.beside_light(*samples) if len(steps) > 1 else np.ones(1)
        blocks, idle = detection.occupied(images, fields, scale, steps, beside_light)
        if idle:
            self._denoise(self.pixels.scale.flattened(idle))
            return self.detect()
        if blocks and blocks[0] is not fields[0]:
            outside = list(map(detection.beyond, fields, blocks))
            self._outside = list(zip(self.filtered, outside, strict=True))
            kept = [not block.is_empty for block in blocks]
            self.pixels.blocks = list(compress(blocks, kept))
            self.whole_blocks = list(compress(self.whole_blocks, kept))
            self.filtered = list(compress(self.filtered, kept))
        return bool(blocks)

    def _field_of_view(self) -> tuple[list[Block], tuple[Floats, Floats]]:
        """The blocks within any blank margins, or within a well that spans them; and samples."""
        samples = sample_places(self._denoised, self.whole_blocks)
        levels = np.array([quantiles(samples[0], share) for share in _LEVELS])
        self._surround = self._find_surround(samples, levels)
        cleaned = [each.cleaned for each in self.filtered]
        for padding in filter(None, [self._surround, *self._margins]):
            fields = self._within(padding, _BLURRED_RIM)
            # Without noise, what lies on a blank ground was drawn.
            if not (noise := noise_level(cleaned, [field.valid for field in fields])):
                continue
            if padding.leaves_a_field(fields, sample_places(self._denoised, fields)[1]):
                if padding.level is None and self.prepare.filters.noise < _DILUTED * noise:
                    self._denoise(self.pixels.scale, noise)
                return fields, sample_places(self._denoised, fields)
        return self.whole_blocks, samples

    def empty_field(self, unused: Sequence[str]) -> Fit:
        notices.warn(
            "Nothing stands out from the noise, so all of the image is background. "
            "To cluster it regardless, set detect_empty=False."
        )
        level = sample_pixels(self._denoised, self.pixels.valid).mean(axis=1)
        model = self._model(level[None], background_label=1)
        reasons = self._idle_settings() | dict.fromkeys(unused, "the field is empty")
        return Fit(model, Report(form=model.form, unused=reasons))

    def start(self, setup: FuzzySetup, safeguards: bool) -> None:
        """FCM on the denoised image. On a noisy one, it would split the background."""
        self.setup, self.safeguards = setup, safeguards
        self.mosaic = PatchMosaic.of(self.filtered, self.pixels.valid)

        def fcm(values: Floats) -> Floats:
            return setup.start(Samples.of(values).condensed()).centers

        self.centers = fcm(self.mosaic.values(self.mosaic.layers[-1]))
        if separations(self.centers).min() < self.prepare.filters.noise:
            # Two centres may share the noise of one large class, while small classes go without.
            calm = [local_mean(each, _CALMING_REACH) for each in self._denoised]
            self.centers = fcm(sample_pixels(calm, self.pixels.valid))
        if not self.is_excerpt:
            self._samples = sample_places(self._denoised, self.whole_blocks)
            self._surround = self._find_surround(self._samples, self.centers)

    @property
    def _side(self) -> int:
        return min((self.whole_blocks[0].frame_shape or self.whole_blocks[0].shape)[1:])

    def _find_surround(self, samples: tuple[Floats, Floats], centers: Floats) -> Padding | None:
        """The dark surround of a lit well."""
        if len(centers) != 2 or self._side < LEAST_ROUND_FIELD:
            return None
        return Padding.around(*samples, centers, self._side)

    def _within(self, padding: Padding, rim: int = 0) -> list[Block]:
        parts = zip(self.pixels.blocks, self.filtered, strict=True)
        return [padding.field(b, v.raw, v.denoised, self.pixels.scale, rim) for b, v in parts]

    def _bias(self) -> Floats | None:
        if len(self.centers) == 1:
            return None
        if self.is_excerpt:  # It spans too little of the frame, and all the rest is background.
            return bias_field.fit_background(*sample_places(*self._unseen()))
        return bias_field.fit(*self._samples, self.centers)

    def correct_bias(self) -> None:
        if (bias := self._bias()) is not None:
            self.prepare = self.prepare.model_copy(update={"bias": bias})
            self.filtered = list(map(self.prepare.without_bias, self.filtered, self.whole_blocks))
            self.start(self.setup, self.safeguards)

    def level(self, shading: bool, stains: bool, generosity: float, adaptation: float) -> None:
        """Look for objects, and level them unless they and their background are flat already."""
        self.objects, padding = self._survey(shading, stains, generosity, adaptation)
        if self.objects:  # Where they are sparse, FCM splits the background instead.
            self.centers = self.objects.centers
        if self.objects and (padding or not self.objects.are_even):
            steps = {"levelling": self.objects.levelling, "padding": padding}
            self.prepare = self.prepare.model_copy(update=steps)
        else:
            why = "the image needs no levelling"
            self.unused |= dict.fromkeys(("generosity", "adaptation"), why)
        if self.objects and self.objects.levelling.signal.dark:
            self.unused["generosity"] = "the objects are dark"
        if not self.pixels.blocks[0].rgb:
            self.unused["read_stains"] = "the image is not RGB"

    def note_moot(
        self, changed: Collection[str], shading: bool, outline: bool, *levelling: Any
    ) -> None:
        """Note which of the `changed` steps the image has no call for, be they on or off."""
        raws, scale = (each.raw for each in self.filtered), self.pixels.scale
        is_checked = "median" in changed and not self.prepare.projection  # Mixing hides impulses.
        if is_checked and not any(has_impulses(raw, scale, 0) for raw in raws):
            self.unused["median"] = "the image has no impulses"
        if self.prepare.first_filters.n_channels < MANY_CHANNELS:
            self.unused["reduce_channels"] = "the image has few channels"
        if "outline_objects" in changed and not (
            self.objects if outline else self._survey(shading, *levelling)[0]
        ):
            self.unused["outline_objects"] = "the image shows no objects"
        if (
            "correct_shading" in changed
            and (self.prepare.bias if shading else self._bias()) is None
        ):
            objects = self._survey(True, *levelling)[0] if outline and not shading else self.objects
            if not (objects and objects.levelling.shaded):
                self.unused["correct_shading"] = "the light is even"

    def _survey(
        self, shading: bool, stains: bool, generosity: float, adaptation: float
    ) -> tuple[SurveyedObjects | None, Padding | None]:
        """The objects, and the blank margins that they lie within, if any."""
        if not len(self.centers) == self.setup.n_clusters == 2:
            return None, None
        settings = shading, stains and self.pixels.blocks[0].rgb, generosity, adaptation
        unseen = detection.background_range(*self._unseen()) if self.is_excerpt else 0
        survey = ObjectSurvey(*settings, self.prepare.filters.noise, self.pixels.progress, unseen)
        for padding in filter(None, [*self._margins, self._surround]):
            fields = self._within(padding)
            found = None if all(f.is_empty for f in fields) else survey.find(self._denoised, fields)
            if found and self._lie_within(found, padding):
                return found, padding
        return survey.find(self._denoised, self.pixels.blocks), None

    def _lie_within(self, objects: SurveyedObjects, padding: Padding) -> bool:
        """Beside bright objects, white is one that saturated, and mere dark is their background."""
        if padding.level is None:
            return padding.colour != "white" or objects.levelling.signal.dark
        is_distinct = gap(objects.centers) > _DISTINCT * gap(self.centers)
        return objects.levelling.signal.dark and is_distinct

    def solve(self, strength: float | None, radius: int, cut: float, penalty: float) -> None:
        valid, is_levelled = self.pixels.valid, self.prepare.levelling is not None
        if strength is None:  # Votes weigh what the filters removed, so clean thin lines stay.
            raw, _, denoised = self.mosaic.layers
            removed = np.square(self.mosaic.values(raw - denoised)).sum(axis=0).mean()
            strength = min(1, float(np.sqrt(removed)) / (_FULL_NOISE * gap(self.centers)))
        if is_levelled:
            images = map(self.prepare.levelled, self.filtered, self.whole_blocks)
            self.mosaic = PatchMosaic.of([[each.denoised] for each in images], valid)
            self.mosaic = self.mosaic._replace(layers=self.mosaic.layers * 3)
        mosaic, (raw, cleaned, denoised) = self.mosaic, self.mosaic.layers
        spacing = self.pixels.blocks[0].spacing
        self.lattice = Lattice.of(mosaic.shape, spacing, radius).scaled(strength)
        start = _LEVELLED_START if is_levelled else self.centers
        # `tol` is a share of the range, and a levelled image spans 2.
        stopping = self.setup.stopping
        stopping = stopping._replace(tol=stopping.tol * (1 + is_levelled), min_iter=_LEAST_ROUNDS)
        if self.safeguards:  # Where classes are no clear modes, centres drift to the largest one.
            width, stopping = gap(start) / 2, stopping._replace(leash=_DRIFT * separations(start))
        else:
            width = printed_kernel_width(mosaic.values(raw))
        constants = solver.NlsConstants(width, cut, self.setup.fuzziness, penalty)
        self.solution = solver.fit_centers(
            cleaned, denoised, mosaic.weights, self.lattice, start, constants, stopping
        ).darkest_first()
        self.model = self._model(
            self.centers if is_levelled else self.solution.centers,
            levelled_centers=self.solution.centers if is_levelled else None,
            background_label=self._background(),
            radius=radius,
            strength=strength,
            safeguards=self.safeguards,
            **constants._asdict(),
        )

    def _background(self) -> int | None:
        if self.objects:
            return 2 if self.objects.levelling.signal.dark else 1
        return self.pixels.background(self.centers)

    def _model(self, levels: Floats, **fields: Any) -> NlsModel:
        n_channels = self.prepare.first_filters.n_channels
        shared = {"n_channels": n_channels, "scale": self.pixels.scale, "levels": levels}
        return NlsModel(**shared, prepare=self.prepare, **fields)

    def smooth(self, coupling: float | None) -> None:
        """Learn what Potts smoothing needs from the solver's labels."""
        model, mosaic, versions = self.model, self.mosaic, Versions(*self.mosaic.layers)
        costs = model.solver_costs(versions, self.lattice)
        labels = self.lattice.labels(model.n_labels, costs).reshape(mosaic.shape)
        raw, counted = mosaic.values(versions.raw), labels[mosaic.counted]
        prior = max(0, 1 - model.strength)  # In heavy noise, a prior would wear small classes away.
        centers, noise = self.solution.centers, self.prepare.filters.noise
        if self.is_excerpt and not self.prepare.levelling:
            # It is too small to show the tails of the background's noise, which would be specks.
            outside = map(detection.beyond, self.whole_blocks, self.pixels.blocks)
            rest = sample_pixels([each.raw for each in self.filtered], [b.valid for b in outside])
            ground = np.linalg.norm(centers - np.median(rest, axis=1), axis=1).argmin()
            raw, counted = np.hstack([raw, rest]), np.r_[counted, np.full(rest.shape[1], ground)]
        evidence = potts.learn_evidence(raw, self.prepare.limits, counted, centers, noise, prior)
        if coupling is None:  # Clear evidence outweighs the neighbours, so thin lines survive.
            coupling = max(model.strength, potts.coarseness(labels, mosaic.counted))
        self.model = model.model_copy(update={"evidence": evidence, "coupling": coupling})

    def concluded(self) -> Fit:
        noise = self.prepare.filters.noise
        return self.pixels.concluded(self.model, self.solution, noise, unused=self._idle_settings())

    def _idle_settings(self) -> dict[str, str]:
        idle = () if self.prepare.filters.averages else ("search_radius", "patch_weights")
        return dict.fromkeys(idle, "the image has no noise") | self.unused
