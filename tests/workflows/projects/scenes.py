"""Small pictures of sky, grass and a ball, and a user who knows which is which."""

import numpy as np
import PIL.Image

CLASSES = ["sky", "grass", "ball"]
SHAPE = 40, 56
_COLOURS = np.array([[0, 0, 0], [120, 170, 240], [50, 140, 60], [220, 60, 40]])


def truth(seed, shape=SHAPE):
    y, x = np.ogrid[0 : 1 : 1j * shape[0], 0 : 1 : 1j * shape[1]]
    horizon, row, column = np.random.default_rng(seed).uniform(0.3, 0.7, 3)
    return np.where(np.hypot(y - row, x - column) < 0.22, 3, 1 + (y > horizon)).astype(np.uint8)


def picture(seed, shape=SHAPE):
    noise = np.random.default_rng(seed).integers(-6, 7, (*shape, 3))
    return (_COLOURS[truth(seed, shape)] + noise).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)


def answer(project, truths, count):
    for _ in range(count):
        question = project.question()
        project.answer(question, np.bincount(truths[question.image][question.region]).argmax())


def stroke(window, class_id, shape=SHAPE):
    strokes = np.zeros(shape, int)
    strokes[window] = class_id
    return strokes
