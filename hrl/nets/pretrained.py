"""Pretrained models of images and text from Hugging Face, through `transformers`.

Weights are read from safetensors only, and no code from a model's repository is run.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core import machine
from hrl.core.errors import InputError
from hrl.core.spaces import Array, EncoderConfig, Leaf


def text_model(config: EncoderConfig, device: torch.device) -> Callable[[Sequence[str]], Tensor]:
    """Return a function from N sentences to embeddings of length 1, [N, width].

    It averages the tokens, unless a Sentence Transformers model asks for its first token.
    """
    library, source, model, _ = _load(config, "text_model", device)
    if model.main_input_name != "input_ids":
        raise InputError("it is not a model of text")
    tokenizer = library.AutoTokenizer.from_pretrained(config.model, **source)
    pooling = library.utils.cached_file(
        config.model,
        "1_Pooling/config.json",
        revision=config.revision,
        _raise_exceptions_for_missing_entries=False,
    )
    takes_first = pooling and json.loads(Path(pooling).read_text()).get("pooling_mode_cls_token")
    model = model.get_encoder() if model.config.is_encoder_decoder else model

    def embed(sentence: str) -> Tensor:
        inputs = tokenizer(sentence, truncation=True, return_tensors="pt").to(device)
        tokens = model(**inputs).last_hidden_state[0]
        return tokens[0] if takes_first else tokens.mean(0)

    return lambda sentences: F.normalize(torch.stack([embed(x) for x in sentences]), dim=1)


def image_model(config: EncoderConfig, raw: Leaf, device: torch.device) -> Callable[[Array], Any]:
    """Return a function from N images like `raw` to their features, [N, width]."""
    if not raw.is_bytes or raw.planes(np.zeros((1, raw.size))).shape[1] not in (1, 3):
        raise InputError(
            f"it takes uint8 images with 1 or 3 channels, and this is {raw.dtype} {list(raw.shape)}"
        )
    library, source, model, has_pooler = _load(config, "vision_model", device)
    if model.main_input_name != "pixel_values":
        raise InputError("it is not a model of images")
    processor = library.AutoImageProcessor.from_pretrained(config.model, **source)
    any_size = {"interpolate_pos_encoding"} & inspect.signature(model.forward).parameters.keys()

    def embed(images: Array) -> Tensor:
        planes, steps = raw.planes(images).transpose(0, 2, 3, 1), {}
        pictures = [PIL.Image.fromarray(x.repeat(3 // x.shape[2], 2)) for x in planes]
        if config.size:
            pictures = [x.resize((config.size, config.size)) for x in pictures]
            steps = {"do_resize": False} | (
                {"do_center_crop": False} if getattr(processor, "do_center_crop", None) else {}
            )
        pixels = processor(images=pictures, return_tensors="pt", **steps)["pixel_values"]
        result = model(pixels.to(device), **dict.fromkeys(any_size, True))
        if not config.grid and has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        if (patches := result.last_hidden_state).ndim == 3:  # class tokens, and then patches
            if not config.grid:
                return patches[:, 0]
            rows, columns = (side // model.config.patch_size for side in pixels.shape[2:])
            patches = patches[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return F.adaptive_avg_pool2d(patches, config.grid or 1).flatten(1)

    return embed


def _load(config: EncoderConfig, tower: str, device: torch.device) -> tuple[Any, Any, Any, bool]:
    """Return `transformers`, its loaders' arguments, the model, and whether its pooler is trained.

    Of a model of both images and text, such as CLIP, only `tower` is kept.
    """
    library = machine.extra("pretrained", "transformers", "a pretrained model")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    source = {"revision": config.revision, "trust_remote_code": False}
    model, report = library.AutoModel.from_pretrained(
        config.model,
        **source,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",  # a model's config could name a kernel to download
        output_loading_info=True,
    )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"its file lacks weights, such as {missing[0]}")
    model = getattr(model, tower, model).requires_grad_(False).to(device).eval()
    return library, source, model, not report["missing_keys"]
