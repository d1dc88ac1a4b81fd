"""The pretrained models that tests download."""

import pytest

DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


def downloaded(*names):
    """Return `transformers`, once these models' weights are on this machine, or skip the test."""
    library = pytest.importorskip("transformers", reason="it needs the extra `pretrained`")
    for name in names:
        try:
            library.utils.cached_file(name, "model.safetensors")
        except OSError:
            pytest.skip(f"it needs a network, to download {name}")
    return library
