from magicgui.widgets import CheckBox, SpinBox

from napari_clusterseg.widgets.parts.dock import Fold, caption_of


def test_a_caption_follows_its_control(qtbot):
    size, spare, tick = SpinBox(label="Size"), SpinBox(visible=False), CheckBox(text="Tick")
    qtbot.addWidget(fold := Fold("More", size, spare, tick))
    fold.show()
    assert not size.visible
    fold.expand()
    assert caption_of(tick) is tick.native
    assert [caption_of(each).isVisible() for each in (size, spare)] == [True, False]

    size.label, size.visible, spare.visible = "Size (µm)", False, True
    assert caption_of(size).text() == "Size (µm)"
    assert [caption_of(each).isVisible() for each in (size, spare)] == [False, True]
