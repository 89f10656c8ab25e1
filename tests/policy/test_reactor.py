import pytest
import reactor
from policy.exported import needs_gcc


@needs_gcc
def test_the_compiled_controller_holds_the_reactor_as_the_policy_does(tmp_path):
    in_c, in_python, uncontrolled, difference = reactor.main(tmp_path / "run", steps=2500)
    assert difference <= 1e-5 * 60
    assert in_c == pytest.approx(in_python, abs=0.01)
    assert in_c > 2 * uncontrolled
