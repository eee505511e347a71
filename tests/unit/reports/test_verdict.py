import copy

import pytest

from migan_keras.reports.verdict import format_verdict

NULL_RESULTS = {
    "information": {
        "bits": 0.0,
        "low": -0.01,
        "ceiling": 1.0,
        "pi": 0.5,
        "accuracy": 0.51,
        "accuracy_error": 0.01,
        "extractor": "first features",
    },
    "features": {
        "extractor": "second features",
        "kernel_distance": 0.1,
        "kernel_distance_error": 0.1,
        "coverage_p_value": 0.4,
    },
    "memorisation": {"memorised": False},
    "coin": {"low": 0.0, "high": 1.0},
}


@pytest.mark.parametrize(
    ("metric", "changes", "expected"),
    [
        ("information", {}, "no difference"),
        ("information", {"bits": 0.9, "low": 0.85}, "at least 0.850 of 1.000 bits"),
        ("information", {"accuracy": 0.55}, "accuracy is above chance"),
        ("features", {"kernel_distance": 0.3}, "kernel distance"),
        ("features", {"coverage_p_value": 0.001}, "coverage"),
        ("memorisation", {"memorised": True}, "copy training examples"),
        ("coin", {"high": 0.6}, "the mixture"),
    ],
)
def test_the_verdict_names_each_finding_and_the_features(metric, changes, expected):
    results = copy.deepcopy(NULL_RESULTS)
    results[metric] |= changes
    verdict = format_verdict(results)
    assert expected in verdict and ("no difference" in verdict) == (not changes)
    assert "first features" in verdict and "second features" in verdict
