"""Every score's heading, direction and meaning, for tables and plots."""

from dataclasses import dataclass

from napari_clusterseg.metrics.truth import Reading


@dataclass(frozen=True)
class Score:
    name: str
    heading: str
    higher_is_better: bool | None
    """None for a figure that is neither good nor bad."""
    meaning: str

    @property
    def title(self) -> str:
        """The heading, with an arrow that points the better way."""
        return self.heading + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]

    @property
    def explanation(self) -> str:
        direction = {True: " Higher is better.", False: " Lower is better.", None: ""}
        return self.meaning + direction[self.higher_is_better]


def by_name(*rows: tuple[str, str, bool | None, str]) -> dict[str, Score]:
    return {row[0]: Score(*row) for row in rows}


_REGIONS = by_name(
    ("accuracy", "Accuracy", True, "Share of pixels that are right, pairing labels one to one."),
    ("dice", "Dice", True, "Overlap of each true class with its paired label, averaged."),
    ("iou", "IoU", True, "Intersection over union of each true class and its label, averaged."),
    ("ari", "ARI", True, "Adjusted Rand index: 1 is perfect and 0 is chance."),
    ("nmi", "NMI", True, "Normalised mutual information: 1 is perfect and 0 is unrelated."),
    ("pri", "PRI", True, "Rand index: share of pixel pairs rightly put together or apart."),
    ("voi", "VoI", False, "Variation of information between labels and truth, in bits."),
    ("covering", "Covering", True, "Each true region's best IoU with a label, weighted by area."),
    ("pairwise_f", "Pairwise F", True, "F score of the pixel pairs that are put together."),
    (
        "majority_accuracy",
        "Majority accuracy",
        True,
        "Accuracy if each label takes its commonest true class. It rewards cutting finely.",
    ),
)
_FOREGROUND = by_name(
    ("foreground_dice", "Foreground Dice", True, "Overlap of all that is not background."),
)
_OBJECTS = by_name(
    ("object_f1", "Object F1", True, "Harmonic mean of object precision and recall."),
    ("object_precision", "Object precision", True, "Share of found objects that match a true one."),
    ("object_recall", "Object recall", True, "Share of true objects found, at an IoU of 0.5."),
    ("count_error", "Count error", False, "How many objects too many or too few were found."),
)
_BOUNDARIES = by_name(
    ("boundary_f1", "Boundary F1", True, "Harmonic mean of boundary precision and recall."),
    ("boundary_recall", "Boundary recall", True, "Share of the true boundary near a found one."),
    (
        "boundary_precision",
        "Boundary precision",
        True,
        "Share of the found boundary near a true one.",
    ),
    ("boundary_iou", "Boundary IoU", True, "Overlap of the two boundaries, with no tolerance."),
    ("bde", "BDE", False, "Mean distance between the two boundaries, in pixels."),
)
_COUNTS = by_name(
    ("n_scored", "Scored pixels", None, "Pixels that were neither masked nor ignored."),
)

SCORES = _REGIONS | _FOREGROUND | _OBJECTS | _BOUNDARIES | _COUNTS


def shown_first(reading: Reading) -> tuple[str, ...]:
    """The names of the scores for a kind of truth, the most telling first."""
    leading = {
        "mask": _FOREGROUND | _REGIONS,
        "objects": _FOREGROUND | _OBJECTS | _REGIONS,
    }.get(reading, _REGIONS | _FOREGROUND)
    return tuple(leading | _BOUNDARIES | _COUNTS)
