"""Real weights from Hugging Face. Each test downloads a model, and is skipped with no network."""

import numpy as np
import pytest
import torch

import hrl
from hrl.core.spaces import EncoderConfig, Leaf
from hrl.nets import frozen
from tests.support.models import DINO, MINI_LM, RESNET, downloaded
from tests.support.rooms import CORRIDOR, pictures
from tests.support.tools import train

IMAGE, TEXT = Leaf(shape=(8, 8, 3), dtype="uint8"), Leaf(shape=(), dtype="str")


def features(raw, values, **config):
    return frozen.encode(frozen.encoded(raw, EncoderConfig(**config)), values)


@pytest.mark.parametrize("name", [DINO, RESNET])
def test_a_downloaded_image_model_gives_what_its_library_does(name):
    library, image = downloaded(name), pictures([0.3, -0.5])["top"]
    inputs = library.AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt")
    with torch.no_grad():
        expected = library.AutoModel.from_pretrained(name)(**inputs).pooler_output.flatten()
    assert features(IMAGE, [image], model=name)[0] == pytest.approx(expected.numpy(), abs=1e-3)
    regions = features(IMAGE, [image], model=name, size=56, grid=2)
    assert regions.shape == (1, 4 * len(expected))
    planes = Leaf(shape=(3, 8, 8), dtype="uint8"), [image.transpose(2, 0, 1)]
    assert features(*planes, model=name, size=56, grid=2) == pytest.approx(regions)


def test_a_downloaded_sentence_model_puts_paraphrases_together():
    downloaded(MINI_LM)
    sentences = ["go to the kitchen", "head for the room where we cook", "go to the garden", ""]
    kitchen, cooking, garden, nothing = features(TEXT, sentences, model=MINI_LM)
    assert np.linalg.norm(kitchen) == pytest.approx(1) and not nothing.any()
    assert cooking @ kitchen > cooking @ garden + 0.1
    with pytest.raises(hrl.InputError, match="not a model of images"):
        features(IMAGE, [], model=MINI_LM)


def test_a_downloaded_model_works_from_a_folder_but_never_from_a_pickle(tmp_path):
    library = downloaded(MINI_LM)
    model = library.AutoModel.from_pretrained(MINI_LM)
    for part in (model, library.AutoTokenizer.from_pretrained(MINI_LM)):
        part.save_pretrained("model")
    train("language-her", CORRIDOR, 10, task__encoders__text="model")
    assert hrl.load_policy("run")({"cell": 3, "order": "a sentence that it never saw"}) in (0, 1)
    assert sum(x.stat().st_size for x in (tmp_path / "run").rglob("*")) < 5e6
    (tmp_path / "model").rename("old")
    (tmp_path / "old/model.safetensors").unlink()
    torch.save(model.state_dict(), "old/pytorch_model.bin")
    with pytest.raises(hrl.InputError, match="safetensors"):
        features(TEXT, [], model="old")
