"""Write the network as ONNX, with a byte for each weight: once as finder, once as scout."""

import io
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from training.unet import N_CONDITIONS, UNet


class _Role(nn.Module):
    """One of the network's two outputs. The export leaves out what only the other needs."""

    def __init__(self, network: UNet, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, pictures: Tensor, conditions: Tensor) -> Tensor:
        maps, opinion = self.network(pictures, conditions)
        if self.name == "finder":
            return maps.sigmoid()
        return torch.cat([opinion[:, :1].sigmoid(), opinion[:, 1:]], 1)


def export(network: UNet, folder: Path) -> None:
    network.to(memory_format=torch.contiguous_format)
    for name in ("finder", "scout"):
        written = io.BytesIO()
        torch.onnx.export(
            _Role(network, name).eval(),
            (torch.zeros(1, 1, 64, 64), torch.zeros(1, N_CONDITIONS)),
            written,
            input_names=["pictures", "conditions"],
            output_names=["maps"],
            dynamic_axes={"pictures": {0: "n", 2: "y", 3: "x"}, "maps": {0: "n", 2: "v", 3: "u"}},
            opset_version=17,
            dynamo=False,
        )
        model = onnx.load_from_string(written.getvalue())
        _store_as_bytes(model.graph)
        onnx.save(model, folder / f"{name}.onnx")


def _store_as_bytes(graph: onnx.GraphProto) -> None:
    """Scale each large filter to int8. onnxruntime folds it back to float32 as it loads."""
    for stored in list(graph.initializer):
        name, weights = stored.name, numpy_helper.to_array(stored)
        if weights.size < 5000:
            continue
        scale = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / 127
        stored.CopyFrom(
            numpy_helper.from_array(np.rint(weights / scale).astype(np.int8), f"{name}.bytes")
        )
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.whole", f"{name}.scale"], [name]))
        graph.node.insert(
            0,
            helper.make_node(
                "Cast", [f"{name}.bytes"], [f"{name}.whole"], to=onnx.TensorProto.FLOAT
            ),
        )
