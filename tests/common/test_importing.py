"""What `import upslope` gives, and what it leaves unimported."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import upslope


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, upslope",
        "import upslope; assert 'gymnasium' not in sys.modules; find_spec('gymnasium'); import gymnasium",
    ],
    ids=["gymnasium first", "upslope first"],
)
def test_our_ids_are_registered_in_either_order_whatever_the_program_is_called(imports):
    script = f"""
import sys
from importlib.util import find_spec
sys.argv = ["upslope"]
{imports}
assert gymnasium.spec("upslope/Pendulum-v1").max_episode_steps == 200
assert gymnasium.__spec__.loader is gymnasium.__loader__
assert "class Env" in gymnasium.__loader__.get_data(gymnasium.core.__file__).decode()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_type_checkers_see_the_names_that_programs_do():
    module = ast.parse(Path(upslope.__file__).read_text("utf-8"))
    (branch,) = (node for node in module.body if isinstance(node, ast.If))
    typed = {alias.name: node.module for node in branch.body for alias in node.names}
    assert typed.pop("tabular") == "upslope"
    assert typed == {name: getattr(upslope, name).__module__ for name in upslope.__all__}
    with pytest.raises(AttributeError, match="no attribute 'trian'"):
        _ = upslope.trian
