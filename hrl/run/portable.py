"""What a policy's folder holds so that it plays without its run: its env, and the user's code."""

from pathlib import Path

from hrl.config.run import RunConfig
from hrl.core import secrets
from hrl.envs.contract.contract import Contract
from hrl.run import code_files
from hrl.store import code_copies, files, formats, trust
from hrl.store.folder import RunFolder

ENV_KEYS = (
    "env", "env_kwargs", "wrappers", "reset_options", "task", "imports", "seed", "num_envs", "eval",
    "video",
)  # fmt: skip
"""The config keys that evaluation and video read."""


class Portable:
    """Reads the files that the agent and the env name, as they are when a run is launched.

    A script that only calls `hrl.train` is not among them, since nothing could import it.
    """

    def __init__(self, config: RunConfig, contract: Contract) -> None:
        data = config.to_data()
        env = {key: data[key] for key in ENV_KEYS}
        self._env = {"format": formats.VERSIONS["config"], **secrets.mask(env)}
        named = env | {"agent": data["agent"], "contract": contract.model_dump(mode="json")}
        roots = {source: code_files.of_source(source) for source in trust.sources(named)}
        paths = code_files.with_imports(x for found in roots.values() for x in found)
        self._copies = {name: path.read_bytes() for name, path in paths.items()}
        names = {path: name for name, path in paths.items()}
        self.copy_names = [
            (source, names[found[0][1]])
            for source, found in roots.items()
            if found and source.endswith(".py")
        ]
        """Each file that the config names by its path, with the name of its copy."""

    def write(self, policy: Path, run: RunFolder) -> None:
        policy.mkdir(exist_ok=True)
        files.write_json(policy / "env.json", self._env)
        code_copies.write(policy, self._copies)
        trust.allow_copies(run, self._copies)
