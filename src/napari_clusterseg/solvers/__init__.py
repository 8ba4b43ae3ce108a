"""The algorithms: arrays in, arrays out. They know nothing of images, files or Qt."""
