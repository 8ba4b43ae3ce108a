import sys

from napari_clusterseg.cli import main

sys.exit(main())
