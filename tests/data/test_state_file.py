import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from hrl import InputError, Replay
from hrl.core import state, state_file
from tests.support.rings import rows_at
from tests.support.tools import same


def test_arrays_are_named_by_their_paths_and_the_library_reads_them(tmp_path):
    weights = {"layer.bias": np.arange(3.0), 7: np.int8(2), "7": np.ones((2, 0), bool)}
    tree = {"actor": state.capture(weights), "grid": [np.arange(12, dtype="u2").reshape(3, 4).T]}
    state_file.write(tree, tmp_path / "file")
    arrays = safetensors.numpy.load_file(tmp_path / "file")
    assert set(arrays) == {"actor/layer.bias", "actor/7", "actor/7#2", "grid/0"}
    assert (arrays["grid/0"] == tree["grid"][0]).all()
    assert same(state_file.read(tmp_path / "file"), tree)


def test_a_file_that_was_cut_short_is_refused(tmp_path):
    state_file.write({"x": np.ones(2**18)}, path := tmp_path / "file")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        state_file.read(path)


def resident_file_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * sum(int(x.split()[1]) for x in lines if x.startswith(("RssFile", "RssShmem")))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize("lanes", [1, 16])
def test_saving_and_loading_replay_make_no_second_copy(lanes, tmp_path):
    replay, copy = Replay(200, lanes), Replay(200, lanes)
    steps = rows_at(np.ones((lanes, 2**14), np.float32), np.zeros(lanes, bool))
    for _ in range(128 // lanes):  # 32 MB, in lanes that are not full
        replay.add(steps, np.arange(lanes))
    copy.add(steps, np.arange(lanes))
    before = resident_file_bytes()
    tracemalloc.start()
    state_file.write(state.save(replay), tmp_path / "file")
    state.load(copy, saved := state_file.read(tmp_path / "file"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + resident_file_bytes() - before < 8e6
    assert same(state.save(copy), saved)
