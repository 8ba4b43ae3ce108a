"""Keep users' text as it was typed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def show_as_typed(figure: "Figure") -> None:
    """Call once a figure is filled, or matplotlib reads what lies between dollars as a formula.

    Its own setting would not do: that is shared by all threads, and ticks are made when drawn.
    """
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)
