"""Summarizes every significance test in a report's results."""

from typing import Any

Results = dict[str, Any]

# Several tests share one verdict, so all but the information estimate are one-sided at 1%.
_SIGNIFICANCE_LEVEL = 0.01
_NORMAL_CRITICAL_VALUE = 2.326
_KERNEL_CRITICAL_VALUE = 2.821  # Student's t for ten blocks, the kernel distance's minimum


def _list_differences(results: Results) -> list[str]:
    """Returns a clause for each metric, other than the lower bound, that detects a difference."""
    information, features = results["information"], results["features"]
    differences = []
    if information["low"] <= 0:  # Otherwise these two only repeat the lower bound.
        chance = max(information["pi"], 1 - information["pi"])
        margin = _NORMAL_CRITICAL_VALUE * information["accuracy_error"] + 1e-9
        if information["accuracy"] > chance + margin:
            differences.append("the classifier's accuracy is above chance")
        if (mixture := results.get("coin")) and (mixture["low"] > 0 or mixture["high"] < 1):
            differences.append("the classifier for the mixture separates them")
    if features["kernel_distance"] > _KERNEL_CRITICAL_VALUE * features["kernel_distance_error"]:
        differences.append("the kernel distance is significantly above 0")
    if features["coverage_p_value"] <= _SIGNIFICANCE_LEVEL:
        differences.append("coverage is significantly low")
    if results.get("memorisation", {}).get("memorised"):
        differences.append("samples copy training examples")
    return differences


def _describe_bound(information: Results) -> str:
    fraction = information["bits"] / information["ceiling"]
    frequency = "nearly always" if fraction > 0.8 else "often" if fraction > 0.2 else "occasionally"
    return (
        f"The mutual information is at least {information['low']:.3f} of "
        f"{information['ceiling']:.3f} bits: the classifier {frequency} separates the sets."
    )


def describe_features(results: Results) -> str:
    """Returns a sentence that names the features of the classifier and of the distances."""
    extractor = results["information"]["extractor"]
    classifier_input = f"{extractor} and the raw examples" if extractor else "the raw examples"
    return (
        f"Features: {classifier_input} for the classifier; "
        f"{results['features']['extractor']} for the distances."
    )


def list_findings(results: Results) -> list[str]:
    """Returns one line each for the differences, the skipped metrics, and biased features."""
    information, differences = results["information"], "; ".join(_list_differences(results))
    if information["low"] > 0:
        lines = [_describe_bound(information), *([f"Also, {differences}."] if differences else [])]
    elif differences:
        lines = [f"The sets differ: {differences}. The information estimate is inconclusive."]
    else:
        lines = ["These metrics found no difference between the sets. Stronger ones still might."]
    for metric, reason in results.get("skipped", {}).items():
        lines.append(f"The {metric} check did not run. {reason}")
    if dataset_name := results.get("trained_on_features"):
        lines.append(
            f"Warning: the model was trained against {dataset_name} features, so these metrics can "
            "overstate its quality. Omit the extractor, or use dinov2."
        )
    return lines


def format_verdict(results: Results) -> str:
    """Returns the findings, and then the features that were used."""
    return "\n".join([*list_findings(results), describe_features(results)])
