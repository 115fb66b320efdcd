"""Fathom's files are valid ONNX, and ONNX Runtime gives the same outputs for them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

SMALL = "base = 'object'\n[input]\nwidth = 64\nheight = 48\n[augment]\nviews = 1\n"


def agrees(fathom, model):
    """Checks a model against ONNX Runtime, and returns the example's tensors."""
    fathom(f"export {model} -o out.onnx --example example.safetensors")
    onnx.checker.check_model("out.onnx", full_check=True)
    example, session = load_file("example.safetensors"), onnxruntime.InferenceSession("out.onnx")
    outputs = session.run(None, {port.name: example[port.name] for port in session.get_inputs()})
    for port, output in zip(session.get_outputs(), outputs, strict=True):
        np.testing.assert_allclose(output, example[port.name], atol=1e-3)
    return example


@pytest.mark.parametrize("model", ["scene", "object", "scene-accurate"])
def test_built_in_models(fathom, model):
    example = agrees(fathom, model)
    assert example["color"].shape == example["depth"].shape
    assert ("scores" in example) == (model != "object")


@pytest.mark.parametrize(
    "backbone",
    [
        "timm/efficientnet_b0.ra_in1k",
        "timm/mobilenetv3_large_100.ra_in1k",
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "timm/resnet18.tv_in1k",
    ],
)
def test_hub_backbones_with_an_elm(fathom, backbone):
    head = "[head]\nkind = 'elm'\ncomponents = 20\nhidden = 200\nlambda = 0.1"
    Path("recipe.toml").write_text(f"{SMALL}[branches]\nbilinear = 2\n{head}")
    fathom(f"fit sim -o model.onnx --recipe recipe.toml --backbone {backbone}")
    assert agrees(fathom, "model.onnx")["scores"].shape == (1, 6)


def save_network(channels, last="Identity", opset=17, **options):
    """A small classifier with a free batch size and one input for each of `channels`."""
    random = np.random.default_rng(0)
    weights = {"filters": (8, sum(channels.values()), 3, 3), "classes": (8, 3)}
    nodes = [
        helper.make_node("Concat", list(channels), ["image"], axis=1),
        helper.make_node("Conv", ["image", "filters"], ["edges"], strides=[2, 2]),
        helper.make_node("Relu", ["edges"], ["features"]),
        helper.make_node("GlobalAveragePool", ["features"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "classes"], ["logits"]),
        helper.make_node(last, ["logits"], ["scores"], name="last"),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", c, 48, 64])
            for n, c in channels.items()
        ],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", 3])],
        [
            numpy_helper.from_array(random.normal(0, 0.3, s).astype("f4"), n)
            for n, s in weights.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, "net.onnx", **options)
    Path("labels.txt").write_text("\ufeffone\r\ntwo\r\nthree\r\n\r\n")


IMPORT = "import net.onnx --labels labels.txt --recipe recipe.toml -o model.onnx"


@pytest.mark.parametrize(
    ("layout", "channels", "last"),
    [
        ("color", {"input": 3}, "Identity"),
        ("depth", {"color": 1}, "Softmax"),
        ("stacked", {"x": 4}, "LogSoftmax"),
        ("both", {"depth_in": 1, "rgb": 3}, "Identity"),
    ],
)
def test_import_keeps_the_classifiers_answers(fathom, layout, channels, last):
    save_network(channels, last, save_as_external_data=True, location="net.data", size_threshold=0)
    depth = "[input.depth]\nencoding = 'metres'\nmean = [1]\nstd = [0.5]"
    Path("recipe.toml").write_text(
        f"[input]\nlayout = '{layout}'\nwidth = 64\nheight = 48\n{depth}"
    )
    fathom(IMPORT)
    example = agrees(fathom, "model.onnx")
    by_channels = {value.shape[1]: value for value in example.values() if value.ndim == 4}
    feed = {name: by_channels[count] for name, count in channels.items()}
    (original,) = onnxruntime.InferenceSession("net.onnx").run(None, feed)
    odds = original if last == "Softmax" else np.exp(original)
    np.testing.assert_allclose(example["scores"], odds / odds.sum(), atol=1e-4)


def test_a_repeated_label_gets_the_sum_of_its_scores(fathom):
    save_network({"x": 3}, "Softmax", opset=11)
    Path("labels.txt").write_text("crane\nother\ncrane")
    Path("recipe.toml").write_text("[input]\nlayout = 'color'\nwidth = 64\nheight = 48")
    fathom(IMPORT)
    example = agrees(fathom, "model.onnx")
    (original,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": example["color"]})
    first, other, last = original[0]
    np.testing.assert_allclose(example["scores"], [[first + last, other]], atol=1e-4)


def test_import_says_what_does_not_fit(fathom):
    recipe = "[input]\nlayout = 'color'\nwidth = 64\nheight = 48"
    Path("recipe.toml").write_text(recipe)
    save_network({"x": 3}, "Frobnicate")
    assert all(word in fathom(IMPORT, 1) for word in ["net.onnx", "Frobnicate", "export"])
    save_network({"x": 4})
    assert "?x4x48x64" in fathom(IMPORT, 1)
    save_network({"x": 3})
    assert "fathom import" in fathom("inspect net.onnx", 1)
    Path("labels.txt").write_text("one\ntwo")
    assert "3 scores for 2 labels" in fathom(IMPORT, 1)
    assert not Path("model.onnx").exists()


@pytest.mark.parametrize("opset", [11, 20])
def test_a_users_own_backbone(fathom, opset):
    save_network({"x": 3}, opset=opset)
    taps = "[branches]\nbilinear = ['edges', 'features']\ncolor = []"
    Path("recipe.toml").write_text(f"{SMALL}[backbone]\nweights = 'net.onnx'\n{taps}")
    fathom("fit sim -o model.onnx --recipe recipe.toml")
    assert agrees(fathom, "model.onnx")["embedding"].shape == (1, 128)


def test_a_fine_tuned_model(fathom):
    try:
        fathom("train sim -o model.onnx --device none", code=2)
    except AssertionError:
        pytest.skip("the command was built without the feature `train`")
    Path("recipe.toml").write_text(
        f"{SMALL}[branches]\nbilinear = ['stage2', 'stage3']\ncolor = []"
    )
    assert "streams of epoch" in fathom(
        "train sim -o model.onnx --recipe recipe.toml --device cpu --epochs 2"
    )
    assert agrees(fathom, "model.onnx")["scores"].shape == (1, 6)
