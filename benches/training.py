"""Images a second for PyTorch, fine-tuning the network of a Fathom model.

    python benches/training.py MODEL.onnx --device cuda

It builds the model's own graph from PyTorch's operators, with untied streams, a softmax layer on
each branch and the same clipped SGD. Its batch is already on the device, whereas the figure that
`fathom train` prints includes loading and augmenting the images.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

Attributes = dict[str, Any]


def padded(x: Tensor, pads: list[int]) -> tuple[Tensor, list[int]]:
    """The map, and the even padding that is left for its operator."""
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, [left, right, top, bottom]), [0, 0]


def convolve(a: Attributes, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    x, padding = padded(x, a["pads"])
    return functional.conv2d(x, weights, bias, a["strides"], padding, groups=a["group"])


def max_pool(a: Attributes, x: Tensor) -> Tensor:
    x, padding = padded(x, a["pads"])
    return functional.max_pool2d(x, a["kernel_shape"], a["strides"], padding)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": lambda _, x: x.abs(),
    "Add": lambda _, x, y: x + y,
    "Conv": convolve,
    "Div": lambda _, x, y: x / y,
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "MatMul": lambda _, x, y: x @ y,
    "Max": lambda _, x, least: x.clamp_min(least),
    "MaxPool": max_pool,
    "Mul": lambda _, x, y: x * y,
    "ReduceSum": lambda _, x, axes: x.sum(axes, keepdim=True),
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape([side or x.shape[i] for i, side in enumerate(shape)]),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Sign": lambda _, x: x.detach().sign(),
    "Silu": lambda _, x: functional.silu(x),
    "Sqrt": lambda _, x: x.clamp_min(1e-10).sqrt(),
    "Transpose": lambda a, x: x.permute(a["perm"]),
}


class Streams(nn.Module):
    """A model's graph as far as its branches."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        makers = {node.output[0]: node for node in graph.node}
        self.branches = [name for name in makers if name.startswith("branch")]
        self.weights = nn.ParameterList()
        self.steps: list[tuple[str, Attributes, list[Any], str]] = []
        needed = set(self.branches)
        for node in reversed(graph.node):
            if node.output[0] not in needed:
                continue
            kind, names = node.op_type, list(node.input)
            gate = makers.get(names[-1])
            if kind == "Mul" and gate and gate.op_type == "Sigmoid" and gate.input[0] == names[0]:
                kind, names = "Silu", names[:1]
            needed.update(names)
            inputs = [stored.get(name, name) for name in names]
            for place, value in enumerate(inputs):
                if not isinstance(value, str) and kind == "Conv":
                    self.weights.append(nn.Parameter(torch.tensor(value)))
                    inputs[place] = self.weights[-1]
                elif not isinstance(value, str):
                    inputs[place] = value.tolist()
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            self.steps.insert(0, (kind, attributes, inputs, node.output[0]))

    def forward(self, color: Tensor, depth: Tensor) -> list[Tensor]:
        values = {"color": color, "depth": depth}
        for kind, attributes, inputs, output in self.steps:
            found = (values[x] if isinstance(x, str) else x for x in inputs)
            values[output] = OPERATORS[kind](attributes, *found)
        return [values[name].flatten(1) for name in self.branches]


def images_per_second(graph: onnx.GraphProto, device: str, batch: int, seconds: float) -> float:
    shape = [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim]
    classes = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    color, depth = torch.randn(2, batch, *shape[1:], device=device)
    truth = torch.randint(classes, [batch], device=device)
    streams = Streams(graph).to(device)
    heads = nn.ModuleList(nn.Linear(b.shape[1], classes) for b in streams(color, depth)).to(device)
    optimizer = torch.optim.SGD([*streams.parameters(), *heads.parameters()], 1e-6, momentum=0.9)

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            logits = (
                head(branch) for head, branch in zip(heads, streams(color, depth), strict=True)
            )
            loss = torch.stack([functional.cross_entropy(own, truth) for own in logits]).sum()
            loss.backward()
            nn.utils.clip_grad_norm_(streams.parameters(), 5.0)
            optimizer.step()
        loss.item()
        return (time.perf_counter() - start) / steps

    run(2)
    return batch / run(max(2, int(seconds / run(1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model on EfficientNet or ResNet, from `fathom fit`")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    graph = onnx.load(arguments.model).graph
    for tf32 in [True, False] if arguments.device == "cuda" else [False]:
        torch.backends.cudnn.allow_tf32 = tf32
        rate = images_per_second(graph, arguments.device, arguments.batch, arguments.seconds)
        print(f"PyTorch {torch.__version__}, {'TF32' if tf32 else 'f32'}: {rate:.1f} images/s")


if __name__ == "__main__":
    main()
