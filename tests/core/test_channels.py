import numpy as np
import pytest

from napari_clusterseg.core.channels import channel_indices, distinct_names
from napari_clusterseg.core.image import Image


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], ("0", "1", "2")),
        (["DAPI", "", " Alexa\n488 "], ("DAPI", "1", "Alexa 488")),
        (["GFP", "RFP", "gfp"], ("GFP 0", "RFP", "gfp 2")),
        (["1", "2", "3"], ("0", "1", "2")),
        (["405", "488", "0"], ("405", "488", "2")),
    ],
)
def test_names_are_made_distinct(given, expected):
    assert distinct_names(given, 3) == expected


def test_each_name_and_each_index_picks_its_own_channel():
    rng = np.random.default_rng(0)
    words = ["", "a", "A", "a 0", "a 1", "0", "1", "2", "7", "488"]
    for _ in range(300):
        names = distinct_names(rng.choice(words, 4).tolist(), 4)
        assert channel_indices(tuple(name.upper() for name in names), names) == (0, 1, 2, 3)
        assert channel_indices((3, 2, 1, 0), names) == (3, 2, 1, 0)


@pytest.mark.parametrize(
    ("names", "choices"),
    [(["DAPI", ""], r"0 \(DAPI\), 1\."), (None, "channels 0 to 1, without names")],
)
@pytest.mark.parametrize("channel", [2, "GFP", (0, "GFP")])
def test_a_missing_channel_names_the_choices(names, choices, channel):
    image = Image.from_array(np.zeros((2, 5, 6)), axes="CYX", channel_names=names)
    with pytest.raises(ValueError, match=f"There is no channel .* The image has {choices}"):
        image.only(channel)


def test_colours_are_channels_with_names():
    pixels = np.arange(60).reshape(4, 5, 3)
    chosen = Image.from_array(pixels).only(("Blue", 0))
    assert (chosen.channel_names, chosen.rgb) == (("blue", "red"), False)
    assert np.array_equal(chosen.data[0, :, 0], [pixels[..., 2], pixels[..., 0]])


def test_names_must_fit_the_channels():
    with pytest.raises(ValueError, match="2 channel names, and 1 channel"):
        Image.from_array(np.zeros((2, 5, 6)), channel_names=["a", "b"])
