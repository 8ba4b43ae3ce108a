"""One viewer's steps, to undo and redo. What another viewer does meanwhile is not among them."""

from typing import NamedTuple

from napari_clusterseg.workflows.projects.records import Action
from napari_clusterseg.workflows.projects.store import Store


class _Step(NamedTuple):
    """Changing an answer both adds an action and withdraws one."""

    added: Action | None
    withdrawn: Action | None = None


class UndoStack:
    """It starts with all that was done before the project was opened."""

    def __init__(self, store: Store) -> None:
        self._store = store
        actions, replaced = set(store.contents().history), store.replaced()
        for new in sorted(replaced, reverse=True):  # An answer may have been changed several times.
            if new in actions:
                actions.add(replaced[new])
        self._done = [_Step(action, replaced.get(action)) for action in sorted(actions)]
        self._undone: list[_Step] = []

    def push(self, added: Action | None, withdrawn: Action | None = None) -> None:
        self._done.append(_Step(added, withdrawn))
        self._undone.clear()

    def undo(self, action: Action | None) -> Action | None:
        if (step := _Step(action) if action else self._last_in_force()) is None:
            return None
        self._store.exchange(step.added, step.withdrawn)
        self._done = [each for each in self._done if each is not step]
        self._undone.append(step)
        return step.added or step.withdrawn

    def redo(self) -> Action | None:
        if not self._undone:
            return None
        step = self._undone[-1]
        self._store.exchange(step.withdrawn, step.added)
        self._done.append(self._undone.pop())
        return step.added or step.withdrawn

    def _last_in_force(self) -> _Step | None:
        """A step may have been undone out of turn, or by another viewer."""
        history = set(self._store.contents().history)
        for step in reversed(self._done):
            if (step.added is None or step.added in history) and step.withdrawn not in history:
                return step
        return None
