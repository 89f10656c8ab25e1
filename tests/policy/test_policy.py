import pickle
import subprocess
import sys

import numpy as np
import pytest
from probes import probe, train
from safetensors import safe_open
from safetensors.numpy import save_file

import upslope


@pytest.fixture(scope="module")
def policy():
    return train(probe("python", penalty=1, slope=0.5, spread=1), stop_at=500).policy


@pytest.fixture
def file(policy, tmp_path):
    policy.save(tmp_path / "p.safetensors")
    return tmp_path / "p.safetensors"


def test_a_batch_equals_its_members(policy):
    obs = np.linspace(-1, 1, 7)[:, None]
    np.testing.assert_allclose(policy(obs), [policy(one) for one in obs], atol=1e-6)
    np.testing.assert_allclose(policy.q(obs, [0.2]), [policy.q(one, [0.2]) for one in obs], atol=1e-6)
    assert isinstance(policy.value([0.1]), float)


@pytest.mark.parametrize(
    ("obs", "message"), [([1, 2], r"shape \(2,\)"), ([np.nan], "not finite"), ("up", "does not fit")]
)
def test_bad_observations_are_refused(policy, obs, message):
    with pytest.raises(upslope.UpslopeError, match=message):
        policy(obs)


def test_a_policy_runs_without_jax(policy, file):
    code = f"import sys, upslope; print(upslope.load({str(file)!r})([0.5])[0], 'jax' in sys.modules)"
    action, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (np.float32(action), imported) == (policy([0.5])[0], "False")


def rewrite(file, change):
    with safe_open(file, "numpy") as opened:
        arrays, header = opened.get_tensors(), opened.metadata()
    change(arrays, header)
    save_file(arrays, file, header)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, header: header.update(version="2"), "format version 2.*Upgrade"),
        (lambda arrays, header: header.pop("upslope"), "not an upslope policy"),
        (lambda arrays, header: header.update(document=header["document"].replace("Relu", "os.system")), "damaged"),
        (lambda arrays, header: arrays.update({"7": arrays["7"].ravel()[:5].copy()}), "damaged"),
        (lambda arrays, header: arrays.pop("8"), "damaged"),
    ],
    ids=["newer", "foreign", "names code", "wrong shape", "missing array"],
)
def test_altered_files_are_refused(file, change, message):
    rewrite(file, change)
    with pytest.raises(upslope.UpslopeError, match=message):
        upslope.load(file)


def test_a_cut_off_file_is_refused(file):
    whole = file.read_bytes()
    for length in (0, 7, 100, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(upslope.UpslopeError, match="damaged"):
            upslope.load(file)


def test_a_pickle_is_not_executed(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "p").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(upslope.UpslopeError, match="not an upslope policy"):
        upslope.load(tmp_path / "p")
    assert not (tmp_path / "sprung").exists()
