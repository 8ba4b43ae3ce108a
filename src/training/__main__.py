"""Train the network behind `find_objects`, and write its weights into a folder."""

import argparse
import logging
from pathlib import Path

import torch

from training.export import export
from training.loop import train
from training.unet import UNet


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=48000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--float32", action="store_true", help="quicker on a processor that lacks bfloat16"
    )
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)
    network = UNet()
    train(network, options.steps, options.seed, in_bfloat16=not options.float32)
    export(network, options.folder)


if __name__ == "__main__":
    main()
