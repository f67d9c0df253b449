from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsirt.errors import TsirtError, UsageError
from tsirt.text.sampling import Sampler, Sampling, candidates, penalise

LOGITS = np.log(np.array([0.1, 0.4, 0.02, 0.3, 0.18], np.float32))
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
OFF = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "temp": 1.0}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 3, 4, 0, 2]),
        ({"top_k": 2}, [1, 3]),
        ({"top_k": 99}, [1, 3, 4, 0, 2]),
        ({"top_p": 0.75}, [1, 3, 4]),
        ({"top_p": 0.0}, [1]),
        ({"min_p": 0.2}, [1, 3, 4, 0]),
        ({"min_p": 7.0}, [1]),
        # Top-p sees what top-k left, and neither sees the temperature.
        ({"top_k": 3, "top_p": 0.75}, [1, 3]),
        ({"top_p": 0.75, "min_p": 0.3, "temp": 0.01}, [1, 3, 4]),
    ],
    ids=str,
)
def test_filters_and_their_order(options, kept):
    assert candidates(LOGITS, Sampling(**OFF | options))[0].tolist() == kept


def test_draws_follow_the_probabilities_at_the_temperature():
    sampler = Sampler(Sampling(**OFF | {"temp": 0.5}, seed=1))
    counts = Counter(sampler.choose(LOGITS, []) for _ in range(2000))
    odds = np.exp(2 * LOGITS)
    assert [counts[token] / 2000 for token in range(5)] == pytest.approx(
        odds / odds.sum(), abs=0.03
    )


def test_a_seed_repeats_its_draws_and_no_seed_does_not():
    def draws(seed):
        sampler = Sampler(Sampling(**OFF, seed=seed))
        return [sampler.choose(LOGITS, []) for _ in range(60)]

    assert draws(7) == draws(7) != draws(8)
    assert draws(-1) != draws(-1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"repeat_penalty": 2.0}, [2, -8, 2, 4]),
        ({"repeat_penalty": 2.0, "repeat_last_n": 2}, [4, -8, 2, 4]),
        ({"repeat_penalty": 2.0, "repeat_last_n": -1}, [2, -8, 2, 4]),
        ({"repeat_penalty": 2.0, "repeat_last_n": 0}, [4, -4, 4, 4]),
        ({"frequency_penalty": 1.0, "presence_penalty": 0.5}, [2.5, -5.5, 1.5, 4]),
    ],
    ids=str,
)
def test_penalties(options, expected):
    logits = np.array([4, -4, 4, 4], np.float32)
    assert penalise(logits, [0, 2, 1, 2], Sampling(**options)).tolist() == expected
    assert logits.tolist() == [4, -4, 4, 4]


@pytest.mark.filterwarnings("error")
@given(
    st.fixed_dictionaries(
        dict.fromkeys(["temp", "top_p", "min_p", "frequency_penalty", "presence_penalty"], NUMBERS)
        | {"repeat_penalty": st.sampled_from([1e-300, 1.0, 1e300]), "top_k": st.integers()}
    )
)
def test_any_finite_options_choose_some_token(options):
    assert Sampler(Sampling(**options, seed=0)).choose(LOGITS + 1.5, [0, 1, 1, 3]) in range(5)


def test_greedy_choice_comes_after_the_penalties():
    assert Sampler(Sampling(temp=0)).choose(LOGITS, [1]) == 1
    assert Sampler(Sampling(temp=0, repeat_penalty=1.5)).choose(LOGITS, [1]) == 3


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_logits_never_become_text(value):
    with pytest.raises(TsirtError, match="non-finite"):
        Sampler(Sampling(temp=0)).choose(np.array([1, value], np.float32), [])


@pytest.mark.parametrize(
    "options", [{"temp": float("nan")}, {"repeat_penalty": 0.0}, {"repeat_last_n": -2}], ids=str
)
def test_unusable_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Sampling(**options)
