import numpy as np
import pytest

from byheart.chat.sampler import Sampler
from byheart.errors import InputError, ModelError
from byheart.protocol import Sampling

LOGITS = np.log(np.array([0.1, 0.4, 0.2, 0.3], np.float32))


def draws(count, logits=LOGITS, prompt=(0,), **settings):
    sampler = Sampler(Sampling(**settings), prompt, len(logits))
    return [sampler.choose(np.array(logits, np.float32)) for _ in range(count)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"min_p": 0.45}, [0, 4, 2, 3]),
        ({"logit_bias": {1: -100}}, [1, 0, 2, 3]),
    ],
)
def test_frequencies_follow_the_definitions(settings, weights):
    seen = np.bincount(draws(2000, **{"temperature": 1, "seed": 1, **settings}), minlength=4) / 2000
    assert seen == pytest.approx(np.array(weights) / sum(weights), abs=0.035)
    assert (seen > 0).tolist() == [weight > 0 for weight in weights]


def test_a_seed_repeats():
    assert draws(30, temperature=1, seed=-5) == draws(30, temperature=1, seed=-5) != draws(30, temperature=1, seed=5)


def test_presence_counts_once_and_frequency_each_time():
    assert draws(4, [2.5, 1.8], presence_penalty=1) == [0, 1, 0, 0]
    assert draws(4, [2.5, 1.0], frequency_penalty=1) == [0, 0, 1, 0]


@pytest.mark.parametrize("logits", [[3, 2, -9], [-2, -3, -9]])
def test_the_repeat_penalty_looks_into_the_prompt(logits):
    chosen = [draws(1, logits, [0, 2], repeat_penalty=2, repeat_window=window)[0] for window in (0, 1, 2, -1)]
    assert chosen == [0, 0, 1, 1]


def test_logits_that_are_no_numbers_are_an_error():
    with pytest.raises(ModelError):
        draws(1, [1, np.nan])


@pytest.mark.parametrize(
    "settings", [{"temperature": float("nan")}, {"top_k": 1.5}, {"seed": "1"}, {"top_p": 2}, {"logit_bias": {9: 1}}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        draws(1, **settings)
