"""Export the backbones that benches/network.py is run on, as a user of PyTorch would.

    python benches/backbones.py FOLDER    # needs torch, timm and onnx

All but VGG-M, which is not on the hub, have their published weights.
"""

import sys
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
from torch import nn

BACKBONES = {
    "efficientnet-b0": ("efficientnet_b0.ra_in1k", 224, 224),
    "mobilenetv3-l": ("mobilenetv3_large_100.ra_in1k", 224, 224),
    "mobilenetv4-s": ("mobilenetv4_conv_small.e2400_r224_in1k", 224, 224),
    "resnet-18": ("resnet18.tv_in1k", 224, 224),
    "mobilenetv2-200x264": ("mobilenetv2_100.ra_in1k", 200, 264),
    "efficientnet-b2-250x190": ("efficientnet_b2.ra_in1k", 250, 190),
    "resnet-50-160x160": ("resnet50.tv_in1k", 160, 160),
}


def export(network: Any, path: Path, height: int, width: int) -> None:
    image = torch.zeros(1, 3, height, width)
    torch.onnx.export(network.eval(), (image,), path, opset_version=17, dynamo=False)


def export_vgg_m(path: Path) -> None:
    """PyTorch has no export for LRN, so a Tanh holds its place."""
    layers: list[nn.Module] = []
    for shape in [(3, 96, 7, 2, 0), (96, 256, 5, 2, 1)]:
        layers += [nn.Conv2d(*shape), nn.ReLU(), nn.Tanh(), nn.MaxPool2d(3, 2, ceil_mode=True)]
    for channels in [256, 512, 512]:
        layers += [nn.Conv2d(channels, 512, 3, padding=1), nn.ReLU()]
    export(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), path, 224, 224)
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "Tanh":
            lrn = onnx.helper.make_node(
                "LRN", node.input, node.output, size=5, alpha=5e-4, bias=2.0
            )
            node.CopyFrom(lrn)
    onnx.save(model, path)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    export_vgg_m(folder / "vgg-m.onnx")
    for name, (weights, height, width) in BACKBONES.items():
        export(timm.create_model(weights, pretrained=True), folder / f"{name}.onnx", height, width)


if __name__ == "__main__":
    main()
