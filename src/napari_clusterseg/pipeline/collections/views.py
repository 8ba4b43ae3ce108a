"""Which views describe the objects or images."""

from collections.abc import Collection, Sequence

from napari_clusterseg.methods.multiview.base import MultiViewMethod

LEARNED = "learned"


def chosen_views(
    views: Sequence[str] | None, known: Collection[str], method: MultiViewMethod
) -> tuple[list[str], bool]:
    """The views to measure, and whether to add the learned one."""
    names = list(known) if views is None else [views] if isinstance(views, str) else list(views)
    if not (names or method.learned) or set(names) - {*known, LEARNED}:
        raise ValueError(f"views={views!r:.80} must be some of {', '.join([*known, LEARNED])}.")
    return [name for name in known if name in names], method.learned or LEARNED in names
