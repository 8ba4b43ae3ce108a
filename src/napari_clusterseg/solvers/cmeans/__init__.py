"""The c-means family.

Samples are (n_channels, n_samples) float32 in about 0..1, and centres (n_clusters, n_channels).
Whatever has a value for each cluster is (n_rows, n_clusters, width), so that a strip of an image's
rows is contiguous; plain samples are one row.
"""
