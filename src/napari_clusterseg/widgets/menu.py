"""The names in the menu. Free of Qt, so that the manifest can be generated anywhere."""

from napari_clusterseg.methods import METHODS
from napari_clusterseg.methods.base import Method

FIND_OBJECTS = "Find and measure objects"
EDIT_CLUSTERS, PROCESS_FOLDER = "Edit clusters", "Process a folder"
CLUSTER_OBJECTS, COMPARE = "Cluster objects or images", "Compare methods"
METHOD_WIDGETS: dict[str, tuple[Method, ...]] = {
    **{method.name.replace("-", "_"): (method,) for method in METHODS if method.purpose},
    "more_methods": tuple(method for method in METHODS if not method.purpose),
}


def menu_name(method: Method) -> str:
    return f"{method.purpose} ({method.title})" if method.purpose else "More c-means methods"
