"""The rules on made-up losses, and the verdict on data whose answer is known."""

import re
from dataclasses import replace

import numpy as np
import pytest

from posenc.study.baselines import BaselineLosses
from posenc.study.decision import decide, still_improving
from posenc.study.results import BaselineScore
from posenc.study.scores import score
from posenc.study.wording import Facts, verdict
from posenc.tasks.exhibits import Curve
from posenc.tasks.forecast.task import Forecast
from posenc.tasks.options import Options
from posenc.tasks.scoring import Tally
from posenc.training.evaluation import Measured
from tests.series import WINDOW, hourly, wave


def arm(loss, test=None, longer=1.0, noise=0.001, seeds=3, blocks=10, curve=(1,) * 8, twice=None):
    rng = np.random.default_rng(int(loss * 1e6))

    def tally(mean):
        wobble = rng.lognormal(0, noise / mean, blocks)
        return Tally(tuple(mean * wobble / wobble.mean()), (1.0,) * blocks)

    learning = Curve(tuple(range(8)), curve)
    return {
        seed: Measured(tally(loss), tally(test or loss), 0, {"2": twice}, longer, learning, None)
        for seed in range(seeds)
    }


def flat(loss, blocks):
    return Tally((loss,) * blocks, (1.0,) * blocks)


def simple(validation, test, blocks=10, constant=False):
    return BaselineLosses((flat(validation, blocks),), flat(test, blocks), constant)


def decided(arms, baseline=9.0, blocks=10, **options):
    return decide(arms, {"last": simple(baseline, baseline, blocks)}, Forecast.metric, **options)


def findings(arms, **baselines):
    facts = Facts(
        task=Forecast,
        decision=decide(arms, baselines, Forecast.metric),
        scores={name: score(seeds, Forecast.metric) for name, seeds in arms.items()},
        baselines={
            name: BaselineScore(b.mean_validation, b.test.mean) for name, b in baselines.items()
        },
        training=Options().training(steps=9, batch=1, dim=8, learning_rate=1),
        code="",
    )
    return verdict(facts).findings


@pytest.mark.parametrize(
    ("arms", "said"),
    [
        (
            {"none": arm(1, test=2), "a": arm(1.001, test=1)},
            "did not show that gain. To be safe, take a.",
        ),
        (
            {"none": arm(2, test=1), "a": arm(1, test=1)},
            "favoured a; none would serve about as well.",
        ),
        ({"none": arm(2), "a": arm(1)}, None),
    ],
)
def test_where_validation_and_test_disagree_the_verdict_says_so(arms, said):
    lines = [line for line in findings(arms, last=simple(9, 9)) if "alone chooses" in line]
    assert lines == ([f"Validation, which alone chooses, {said}"] if said else [])


def test_a_clear_winner_on_validation_wins_whatever_the_test_says():
    found = decided({"none": arm(2), "a": arm(1, test=1.5), "b": arm(1.02, test=0.5, longer=0.1)})
    assert (found.recommended, found.tied) == ("a", ())
    assert found.order.matters
    assert found.beats_baselines


def test_a_close_tie_goes_to_the_one_that_holds_up_at_longer_context():
    arms = {
        "none": arm(9),
        "table": arm(1, longer=None, noise=0.5),
        "close": arm(1.02, longer=1.1, noise=0.5),
        "far": arm(1.1, longer=0.5, noise=0.5),
    }
    found = decided(arms)
    assert (found.recommended, found.tied, found.unranked) == ("close", ("table",), ("far",))


def test_a_tie_is_close_and_a_wide_gap_that_may_be_luck_is_too_noisy_to_rank():
    wild = arm(1.05) | {2: arm(10, seeds=1)[0]}  # one seed of three went astray
    arms = {"none": arm(9), "a": arm(1, noise=0.05), "b": arm(1.01, noise=0.05)}
    assert decided(arms).tied == ("b",)
    found = decided(arms | {"wild": wild})
    assert "wild" in found.unranked
    assert "wild" not in found.tied
    said = findings(arms | {"wild": wild}, last=simple(9, 9))
    assert "wild" not in said[0]
    assert re.match(r"Too noisy to rank .*\(1.000\).* wild \(4.033\)", said[1])


@pytest.mark.parametrize(("twice", "warned"), [(2.5, True), (1.5, False), (None, False)])
def test_a_pick_that_is_worse_than_none_at_twice_the_context_is_flagged(twice, warned):
    said = findings({"none": arm(2, twice=2), "a": arm(1, twice=twice)}, last=simple(9, 9))
    assert any("a is worse than none (2.500 against 2.000)" in line for line in said) == warned
    assert any("twice the context" in line for line in said) == warned


def test_where_no_tie_holds_up_the_best_is_taken():
    arms = {"none": arm(9), "a": arm(1, longer=3, noise=0.5), "b": arm(1.02, longer=2, noise=0.5)}
    assert decided(arms).recommended == "a"


def test_none_is_recommended_when_nothing_helps():
    found = decided({"none": arm(1.005, noise=0.05), "a": arm(1, longer=0.1, noise=0.05)})
    assert (found.recommended, found.order.matters, found.order.unsure) == ("none", False, False)


def test_a_sure_but_tiny_gain_is_not_order_mattering():
    assert not decided({"none": arm(1.005, noise=1e-6), "a": arm(1, noise=1e-6)}).order.matters


def test_a_large_but_unsure_gain_leaves_the_question_open():
    found = decided({"none": arm(1.3, noise=2), "a": arm(1, noise=2)})
    assert (found.order.matters, found.order.unsure) == (False, True)


@pytest.mark.parametrize("little", [{"seeds": 1}, {"blocks": 3}])
def test_too_little_data_claims_nothing(little):
    found = decided({"none": arm(2, **little), "a": arm(1, **little)}, 9, little.get("blocks", 10))
    assert (found.recommended, found.tied, found.unranked) == ("a", (), ("none",))
    assert not any((found.enough_data, found.order.matters, found.beats_baselines))


def short_test(rng, factor, hardness):
    """Four periods of validation and one of test, each with a luck of its own for this arm."""
    losses = factor * hardness * rng.lognormal(0, 0.15, 5) * rng.lognormal(0, 0.05, (3, 5))
    like = arm(1)[0]
    return {
        seed: replace(like, validation=Tally(tuple(row[:4]), (1.0,) * 4), test=flat(row[4], 1))
        for seed, row in enumerate(losses)
    }


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 0.05), (10, 0.6, 1)])
def test_with_folds_a_test_of_one_block_can_show_that_order_matters(factor, least, most):
    rng, found = np.random.default_rng(0), []
    baselines = {"last": BaselineLosses((flat(9, 4),), flat(9, 1))}
    for _ in range(200):
        hardness = rng.lognormal(0, 0.15, 5)
        arms = {"none": short_test(rng, factor, hardness), "a": short_test(rng, 1, hardness)}
        found.append(decide(arms, baselines, Forecast.metric, rolling=True).order.matters)
    assert least <= np.mean(found) <= most
    assert not decide(arms, baselines, Forecast.metric).order.matters


def test_models_far_behind_a_baseline_do_not_show_that_order_is_useless():
    found = decided({"none": arm(1), "a": arm(1.001)}, baseline=0.02)
    assert (found.order.matters, found.order.outdone_by) == (False, "last")


@pytest.mark.parametrize(
    ("ridge", "last", "said"),
    [
        (3, 2, "It beats every simple baseline: ridge regression scores 3.000 against 1.000."),
        (0.9, 0.5, "does as well or better: ridge regression scores 0.900 against 1.000."),
        (3, 0.5, "not shown to beat every one: repeating the last value scores 0.500."),
    ],
)
def test_validation_picks_the_best_baseline_and_every_one_must_be_beaten(ridge, last, said):
    arms = {"none": arm(5), "a": arm(1)}
    baselines = {"last": simple(8, last), "ridge": simple(2, ridge)}
    assert any(line.endswith(said) for line in findings(arms, **baselines))
    assert decide(arms, baselines, Forecast.metric).beats_baselines == (min(ridge, last) > 1)


@pytest.mark.parametrize(("constant", "outdone_by"), [(False, None), (True, "lucky")])
def test_a_baseline_that_only_the_test_favours_counts_if_it_is_constant(constant, outdone_by):
    baselines = {"lucky": simple(9, 0.02, constant=constant), "best": simple(2, 2)}
    found = decide({"none": arm(1), "a": arm(1.001)}, baselines, Forecast.metric)
    assert found.order.outdone_by == outdone_by


def test_with_patches_the_verdict_speaks_of_order_between_tokens(compare):
    frame = hourly(np.random.default_rng(0).normal(size=2000))
    assert "between tokens" in compare(frame, steps=60, patch=4, **WINDOW).verdict.text


def test_knowing_the_hour_is_not_taken_for_a_sense_of_order():
    arms = {"none": arm(2), "a": arm(2.001), "a+calendar": arm(1)}
    found = decided(arms, informed=["a+calendar"])
    assert (found.recommended, found.order.matters) == ("a+calendar", False)


def test_an_encoding_that_lost_a_seed_is_not_recommended():
    assert decided({"none": arm(3), "a": arm(2), "lucky": arm(1, seeds=2)}).recommended == "a"


@pytest.mark.parametrize(("by_row", "helps"), [(1.5, True), (0.5, False), (1.000001, False)])
def test_real_time_is_judged_against_the_twin(by_row, helps):
    assert decided({"none": arm(3), "a": arm(1), "a@index": arm(by_row)}).real_time.helps is helps


def test_a_curve_that_still_falls_is_flagged():
    assert still_improving(arm(1, curve=(9, 8, 7, 6, 5, 4, 3, 2)))
    assert not still_improving(arm(1, curve=(9, 5, 3, 2.2, 2.1, 2.02, 2, 2)))


def test_in_white_noise_order_does_not_matter(compare):
    run = compare(hourly(np.random.default_rng(0).normal(size=2000)), steps=60, **WINDOW)
    assert not run.verdict.order_matters
    assert "Order does not matter here" in run.verdict.text


def test_on_a_random_walk_the_baseline_is_not_beaten(compare):
    run = compare(hourly(np.random.default_rng(0).normal(size=2000).cumsum()), steps=60, **WINDOW)
    assert not run.verdict.beats_baselines
    assert "A simple baseline does as well" in run.verdict.text


def test_a_short_series_is_too_little_to_tell(compare):
    assert "Too little data to tell" in compare(hourly(wave(60)), **WINDOW).verdict.text


def test_on_uneven_times_both_kinds_of_position_run_and_a_table_is_reported(compare):
    frame = hourly(wave(900, noise=0.02)).sample(frac=0.6, random_state=0).sort_index()
    run = compare(frame, ["sinusoidal", "learned"], steps=120, learning_rate=0.03, **WINDOW)
    scores = run["encodings"]
    assert list(scores) == ["none", "sinusoidal", "sinusoidal@index", "learned@index"]
    assert run["failed"]["learned"].startswith("cannot take these positions")
    assert scores["sinusoidal"]["test"] < scores["sinusoidal@index"]["test"]
    assert "eal time" in run.verdict.text


def test_the_calendar_is_an_add_on_and_counts_as_added_information(compare):
    run = compare(hourly(wave()), ["rotary", "+calendar"], **WINDOW)
    assert list(run["encodings"]) == ["none", "rotary", "rotary+calendar"]
    assert run["encodings"]["rotary"]["test"] != run["encodings"]["rotary+calendar"]["test"]
    assert "Only rotary+calendar knew the date and hour" in run.verdict.text
