"""Every planted fault is caught by the right check, and no healthy model fails."""

import pytest

import posenc
from tests.auditing.faulty import FAULTY
from tests.auditing.healthy import HEALTHY

# One fault, two true findings: an encoding that misses the time axis also leaves the model blind.
ALSO_FAILS = {
    "rotary_along_the_heads": {"positions", "causal"},  # it has a cache, and no mask
    "time_first_table_on_batch_first_input": {"order"},
    "lstm_across_the_rows": {"order"},
}


def checks_with(status, report):
    return {check for check, finding in report.findings.items() if finding.status == status}


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_fails_its_own_check_and_no_other(name):
    check, build = FAULTY[name]
    report = posenc.audit(*build(), max_length=2200 if "_float16_" in name else 400)
    assert checks_with("fail", report) == {check, *ALSO_FAILS.get(name, ())}, report
    assert report.findings[check].advice
    with pytest.raises(AssertionError, match=check):
        report.raise_for_failures()


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_is_only_warned_of_its_limits(name):
    limits, build = HEALTHY[name]
    model, example, *options = build()
    report = posenc.audit(model, example, max_length=400, **(options[0] if options else {}))
    report.raise_for_failures()
    assert checks_with("warn", report) == limits, report
    assert not checks_with("skip", report) & {"order", "batch", "direction", "cache"}, report


def test_a_busy_machine_does_not_hide_a_fault_between_calls(monkeypatch):
    monkeypatch.setattr("posenc.auditing.checks.cache._EARLIER_SECONDS", 0)
    _, build = FAULTY["rescaled_for_good_by_a_long_input"]
    assert checks_with("fail", posenc.audit(*build(), max_length=400)) == {"cache"}
