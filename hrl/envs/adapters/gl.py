"""Choosing MuJoCo's OpenGL back end. A broken one can abort Python, so each is tried in a child."""

import functools
import os
import subprocess
import sys

HOW_TO_GET_GL = (
    "On Debian or Ubuntu, `apt-get install libegl1 libgl1-mesa-dri` gives OpenGL with no display "
    "and no GPU."
)
_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string(
    '<mujoco><worldbody><light pos="0 0 3"/><geom size="1"/></worldbody></mujoco>'
)
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 32, 32) as renderer:
    renderer.update_scene(data)
    assert renderer.render().any()
"""


@functools.cache
def choose_backend() -> str | None:
    """Set `MUJOCO_GL` to a working back end and return it, or None. The user's is tried first."""
    usual = ["egl", "osmesa", "glfw"] if sys.platform == "linux" else ["glfw"]
    asked = os.environ.get("MUJOCO_GL", "").lower()
    if asked in ("disable", "disabled", "off"):
        return None
    for backend in dict.fromkeys([asked, *usual] if asked else usual):
        environment = {**os.environ, "MUJOCO_GL": backend}
        if backend != asked:
            environment.pop("PYOPENGL_PLATFORM", None)
        if _works(environment):
            os.environ["MUJOCO_GL"] = backend
            if backend != asked:
                os.environ.pop("PYOPENGL_PLATFORM", None)
            return backend
    os.environ["MUJOCO_GL"] = "disable"
    return None


def _works(environment: dict[str, str]) -> bool:
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        child = subprocess.run(command, env=environment, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return child.returncode == 0
