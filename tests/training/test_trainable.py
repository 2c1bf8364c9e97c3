import sys

import pytest

from sagemaker_rl.training.trials.trainable import Trial


@pytest.mark.parametrize(("error", "is_shown"), [(SystemExit, False), (ValueError, True)])
def test_an_exit_in_a_finaliser_is_not_shown_once_the_trial_has_ended(
    monkeypatch, capsys, error, is_shown
):
    class Doomed:
        def __del__(self):
            raise error

    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    trial = Trial.__new__(Trial)
    trial._trainer = None
    trial.cleanup()
    Doomed()
    assert ("Traceback" in capsys.readouterr().err) == is_shown
