"""Simulators of which only so many can be open at once."""

import os

import pytest
from probes import DiscretePythonProbe, small, train


class Licensed(DiscretePythonProbe):
    def __init__(self, licence):
        super().__init__(pay=1.0)
        self.licence = licence
        os.mkdir(licence)

    def close(self):
        os.rmdir(self.licence)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_with_one_licence_a_run_is_scored_on_its_training_episodes(workers, tmp_path):
    options = {"steps": 400, "eval_every": 200, "workers": workers, "env_args": {"licence": str(tmp_path / "seat")}}
    run = train(Licensed, small("q-learning"), **options)
    assert (run.steps, run.best_return, run.metrics[-1]["eval_return"]) == (400, 5, None)
    assert not (tmp_path / "seat").exists()


def test_an_eval_env_that_was_asked_for_must_open(tmp_path):
    with pytest.raises(FileExistsError):
        train(DiscretePythonProbe, small("q-learning"), eval_every=200, eval_env=lambda: Licensed(tmp_path))
