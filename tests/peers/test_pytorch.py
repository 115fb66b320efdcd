"""Backbones match timm's and transformers', and PyTorch's own exports import.

These need PyTorch, timm and transformers, which are too heavy for CI.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import load_file

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")
torch.set_grad_enabled(False)


def activations(fathom, backbone, taps, size=(160, 126)):
    """An input, and the colour stream's activations for it at each of `taps`.

    The input is in 64 bits, so that PyTorch's own rounding does not count against Fathom.
    """
    Path("recipe.toml").write_text(
        f"[backbone]\n{backbone}\n[input]\ntarget = 'object'\nheight = {size[0]}\nwidth = {size[1]}\n"
        f"[branches]\nbilinear = []\ncolor = {taps}\n[head]\nkind = 'none'"
    )
    fathom("fit sim -o model.onnx --recipe recipe.toml")
    fathom("export model.onnx -o out.onnx --example example.safetensors")
    model, example = onnx.load("model.onnx"), load_file("example.safetensors")
    makers = {node.output[0]: node for node in model.graph.node}
    for index in range(len(taps)):
        name = f"branch{index}"
        while not name.startswith("color/"):
            name = makers[name].input[0]
        model.graph.output.append(onnx.ValueInfoProto(name=name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    embedding, *found = session.run(None, {name: example[name] for name in ["color", "depth"]})
    np.testing.assert_allclose(embedding, example["embedding"], atol=1e-3)
    if any(node.op_type == "Sigmoid" for node in model.graph.node):
        # ONNX Runtime's approximate sigmoid alone is off by 1e-3 in EfficientNet's third stage.
        inputs = {name: example[name] for name in ["color", "depth"]}
        _, *found = ReferenceEvaluator(model).run(None, inputs)
    return torch.from_numpy(example["color"]).double(), found


def check(found, expected):
    errors = [
        np.abs(ours - theirs.numpy()).max() for ours, theirs in zip(found, expected, strict=True)
    ]
    print(f"largest difference {max(errors):.1e}")
    assert max(errors) < 1e-3


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("tf_efficientnet_b0.ns_jft_in1k", 7),
        ("efficientnet_b0.ra_in1k", 7),
        ("mobilenetv3_large_100.ra_in1k", 6),
        ("mobilenetv4_conv_small.e2400_r224_in1k", 4),
    ],
)
def test_mobile_backbones(fathom, name, stages):
    taps = [f"stage{stage + 1}" for stage in range(stages)]
    image, found = activations(fathom, f"weights = 'timm/{name}'", [*taps, "top"])
    net = timm.create_model(name, pretrained=True).eval().double()
    stem = net.bn1(net.conv_stem(image))
    check(
        found,
        [*(net.blocks[: stage + 1](stem) for stage in range(stages)), net.forward_features(image)],
    )


def test_resnet(fathom):
    taps = [f"stage{stage}" for stage in range(1, 6)]
    image, found = activations(fathom, "weights = 'timm/resnet18.tv_in1k'", taps)
    check(
        found,
        timm.create_model("resnet18.tv_in1k", pretrained=True, features_only=True)
        .eval()
        .double()(image),
    )


def test_dinov2(fathom):
    image, found = activations(
        fathom, "weights = 'facebook/dinov2-small'", ["block12", "class"], (98, 126)
    )
    tokens = (
        transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        .double()(image)
        .last_hidden_state.mT
    )
    check(found, [tokens[..., 1:], tokens[..., :1]])


@pytest.mark.parametrize("size", [(224, 224), (96, 160)])
def test_siglip2(fathom, size):
    name = "google/siglip2-base-patch16-224"
    image, found = activations(fathom, f"weights = '{name}'", ["block12", "pooled"], size)
    net = transformers.SiglipVisionModel.from_pretrained(name).double()
    output = net(image, interpolate_pos_encoding=True)
    check(found, [output.last_hidden_state.mT, output.pooler_output[..., None]])


def test_vgg_m_from_a_file(fathom):
    from safetensors.torch import save_file
    from torch import nn

    def shrink():
        return nn.LocalResponseNorm(5, 5e-4, 0.75, 2), nn.MaxPool2d(3, 2, ceil_mode=True)

    features = nn.Sequential(
        *(
            nn.Conv2d(3, 96, 7, 2),
            nn.ReLU(),
            *shrink(),
            nn.Conv2d(96, 256, 5, 2, 1),
            nn.ReLU(),
            *shrink(),
        ),
        *(
            layer
            for width in [256, 512, 512]
            for layer in [nn.Conv2d(width, 512, 3, 1, 1), nn.ReLU()]
        ),
    )
    features[0].weight *= 100  # Large enough for the response norm to matter.
    save_file(features.state_dict(prefix="features."), "vgg.safetensors")
    backbone = "weights = 'vgg.safetensors'\narchitecture = 'vgg-m'"
    image, found = activations(fathom, backbone, [f"stage{stage}" for stage in range(1, 6)])
    check(found, [features[:end].double()(image) for end in [2, 6, 10, 12, 14]])


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenet_v3_small", "efficientnet_b0", "squeezenet1_1"]
)
def test_import_of_pytorch_exports(fathom, name, dynamo):
    import torchvision

    net = torchvision.models.get_model(name, num_classes=3)
    for _ in range(30):  # Gives batch norm real statistics.
        net(torch.randn(2, 3, 64, 64))
    batch = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(
        net.eval(),
        (torch.randn(2, 3, 96, 96),),
        "net.onnx",
        input_names=["x"],
        dynamo=dynamo,
        **batch,
    )
    Path("labels.txt").write_text("a\nb\nc\n")
    Path("recipe.toml").write_text("[input]\nlayout = 'color'\nwidth = 96\nheight = 96")
    fathom("import net.onnx --labels labels.txt --recipe recipe.toml -o model.onnx")
    fathom("export model.onnx -o out.onnx --example example.safetensors")
    example = load_file("example.safetensors")
    (logits,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": example["color"]})
    check([example["scores"]], [torch.from_numpy(logits).softmax(1)])
