"""The parameters of a method, or of the one that is chosen among several."""

from collections.abc import Collection, Sequence

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_clusterseg.methods.base import Method, Task
from napari_clusterseg.widgets.controls import drop_down
from napari_clusterseg.widgets.dock import button, labelled_rows, row
from napari_clusterseg.widgets.form import Form

_SET_ELSEWHERE = ("n_clusters", "per_slice")


class Settings(QWidget):
    """Shows the folded parameters. `main` holds the controls that belong in view."""

    changed = Signal()

    def __init__(
        self,
        methods: Sequence[Method],
        task: Task = "segmenting an image",
        exclude: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._methods = {method.name: method for method in methods}
        self._task: Task = task
        self._excluded = (*_SET_ELSEWHERE, *exclude)
        self._pages: dict[str, tuple[Form, QWidget]] = {}
        self.choice = drop_down([(each.title, each.name) for each in methods], label="Method")
        self._count = Form(type(methods[0]), only=["n_clusters"])
        self.n_clusters = self._count.controls["n_clusters"]
        self.main = [*[self.choice] * (len(methods) > 1), self.n_clusters]
        self._as_printed = button(
            "As in the paper", self._switch_off_additions, "Switch off every addition to the paper."
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(button("Defaults", self._reset), self._as_printed))
        self._count.changed.connect(self._announce)
        self._default_count = methods[0].n_clusters
        self.choice.changed.connect(self._show_page)
        self._show_page()

    @property
    def default(self) -> Method:
        return self._methods[self.choice.value]

    @property
    def form(self) -> Form:
        return self._pages[self.choice.value][0]

    def offers(self, method: Method) -> bool:
        return method.name in self._methods

    def method(self) -> Method:
        return self.default.changed(**self.form.values(), **self._count.values())

    def set_method(self, method: Method) -> None:
        self.choice.value = method.name
        for form in (self.form, self._count):
            form.set_values(dict(method))

    def _show_page(self) -> None:
        method = self.default
        if method.name not in self._pages:
            # What says how an image is treated comes first; the seed matters least.
            form = Form(type(method), exclude={*self._excluded, *method.idle_settings(self._task)})
            names = sorted(form.controls, key=lambda name: name in Method.model_fields)
            self._pages[method.name] = form, labelled_rows(*(form.controls[n] for n in names))
            self.layout().insertWidget(0, self._pages[method.name][1])
            form.changed.connect(self._announce)
        for name, (_, page) in self._pages.items():
            page.setVisible(name == method.name)
        if self.n_clusters.value == self._default_count:  # Untouched, it follows the method.
            self.n_clusters.value = method.n_clusters
        self._default_count = method.n_clusters
        self.choice.tooltip = (type(method).__doc__ or "").partition("\n")[0]
        self._as_printed.setVisible(bool(method.as_printed))
        self._announce()

    def _reset(self) -> None:
        self.form.reset()

    def _switch_off_additions(self) -> None:
        self.form.set_values(self.default.as_printed)

    def _announce(self) -> None:
        self.changed.emit()
