"""Export the transformers that benches/network.py is run on, as a user of PyTorch would.

    python benches/transformers_nets.py FOLDER [NAME...]    # needs torch, transformers and onnx

SAM's decoder gets its inputs in a file beside it. They are made from the images in FOLDER/images.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers

SAM = "facebook/sam2.1-hiera-tiny"
SAM_SIDE = 512
PROMPTS = 32
SAMPLES = 8


class Call(torch.nn.Module):  # type: ignore[misc]
    """One function of a network, as a module that can be exported."""

    def __init__(self, network: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network.eval(), call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.network, *inputs)


def export(module: Call, inputs: tuple[Any, ...], path: Path) -> None:
    names = [f"input{index}" for index in range(len(inputs))]
    torch.onnx.export(
        module.eval(), inputs, path, input_names=names, opset_version=17, dynamo=False
    )


def image_network(network: Any, field: str, path: Path) -> None:
    module = Call(network, lambda own, image: getattr(own(image), field))
    export(module, (torch.zeros(1, 3, 224, 224),), path)


def sam() -> Any:
    config = transformers.Sam2Config.from_pretrained(SAM)
    config.prompt_encoder_config.image_size = SAM_SIDE
    config.vision_config.backbone_feature_sizes = [[SAM_SIDE // n] * 2 for n in (4, 8, 16)]
    return transformers.Sam2Model.from_pretrained(SAM, config=config)


def sam_encoder(path: Path) -> None:
    network = sam()
    # Left as it is, this is exported with control flow, which `fathom import` refuses.
    backbone = network.vision_encoder.backbone
    positions = backbone._get_pos_embed((SAM_SIDE // 4, SAM_SIDE // 4))
    backbone._get_pos_embed = lambda _: positions
    module = Call(network, lambda own, image: tuple(own.get_image_embeddings(image)))
    export(module, (torch.zeros(1, 3, SAM_SIDE, SAM_SIDE),), path)


def decode(network: Any, fine: Any, middle: Any, coarse: Any, prompts: Any) -> Any:
    blank = network.prompt_encoder.no_mask_embed.weight.reshape(1, -1, 1, 1)
    masks, quality, *_ = network.mask_decoder(
        image_embeddings=coarse,
        image_positional_embeddings=network.get_image_wide_positional_embeddings(),
        sparse_prompt_embeddings=prompts,
        dense_prompt_embeddings=blank,
        multimask_output=True,
        high_resolution_features=[fine, middle],
    )
    return quality, masks


def sam_decoder(path: Path) -> None:
    network, samples = sam(), []
    for file in sorted(path.with_name("images").glob("*color*"))[:SAMPLES]:
        pixels = cv2.resize(np.asarray(cv2.imread(str(file))), (SAM_SIDE, SAM_SIDE))[..., ::-1]
        pixels = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        image = torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32)
        points = SAM_SIDE * (0.2 + 0.6 * torch.rand(1, PROMPTS, 1, 2))
        prompts = network.get_prompt_embeddings(points, torch.ones(1, PROMPTS, 1).long())[0]
        samples.append((*network.get_image_embeddings(image), prompts))
    export(Call(network, decode), samples[0], path)
    inputs = {
        f"input{i}": torch.stack(own).numpy() for i, own in enumerate(zip(*samples, strict=True))
    }
    np.savez(path.with_suffix(".npz"), **inputs)  # type: ignore[arg-type]


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    image_networks = {
        "dinov2-small": ("AutoModel", "facebook/dinov2-small", "last_hidden_state"),
        "siglip2": ("SiglipVisionModel", "google/siglip2-base-patch16-224", "pooler_output"),
        "vit-base": ("ViTForImageClassification", "google/vit-base-patch16-224", "logits"),
    }
    others = {"sam-encoder": sam_encoder, "sam-decoder": sam_decoder}
    for name in sys.argv[2:] or [*image_networks, *others]:
        path = folder / f"{name}.onnx"
        if name in others:
            others[name](path)
        else:
            kind, weights, field = image_networks[name]
            image_network(getattr(transformers, kind).from_pretrained(weights), field, path)


if __name__ == "__main__":
    main()
