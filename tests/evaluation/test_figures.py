"""Each of eval's figures, from files to JSON, against scikit-learn and SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from common import cli, records, softmax
from scipy.stats import binomtest
from score_support import STEP, evaluated, logit_model, save_logits, sigmoid
from sklearn import metrics
from sklearn.calibration import calibration_curve

from infer_cli.evaluation import average_precision
from infer_cli.evaluation.changes import mcnemar

pytestmark = pytest.mark.usefixtures("here")
approx = pytest.approx


def noisy_logits(signal, seed=0, step=STEP):
    noise = np.random.default_rng(seed).normal(0, 1.5, signal.shape)
    return (np.round((signal + noise) / step) * step).clip(-7, 7)


def in_folders(true, logits):
    for number, (index, row) in enumerate(zip(true, logits)):
        save_logits(f"in/{index}/{number}.png", *row)


def column(found, key):
    return [entry[key] for entry in found["classes"]]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_many_classes():
    true = np.random.default_rng(1).choice(5, 200, p=[0.5, 0.2, 0.2, 0.07, 0.03])
    logits = noisy_logits(2.5 * np.eye(8)[true] - [0, 0, 0, 0, 9, 0, 0, 9]) + np.arange(8) * STEP
    logit_model("m.onnx", 8), in_folders(true, logits)
    found, scores = evaluated("in", "-m", "m.onnx"), np.array([*map(softmax, logits)])
    answer, best = scores.argmax(1), scores.max(1)
    assert set(answer) - set(true) and set(true) - set(answer)

    assert found["top1"] == approx(metrics.accuracy_score(true, answer))
    assert found["balanced_accuracy"] == approx(metrics.balanced_accuracy_score(true, answer))
    for kind in ("macro", "micro"):
        assert found[f"{kind}_f1"] == approx(metrics.f1_score(true, answer, average=kind))
    each = metrics.precision_recall_fscore_support(true, answer, zero_division=0)
    for key, expected in zip(("precision", "recall", "f1", "images"), each):
        assert [value or 0 for value in column(found, key)] == approx(expected)
    assert found["confusion_matrix"]["counts"] == metrics.confusion_matrix(true, answer).tolist()
    assert found["confusion_matrix"]["indices"] == sorted({*true, *answer})

    accuracy, score = calibration_curve(answer == true, best, n_bins=15)
    assert [b["accuracy"] for b in found["calibration"]] == approx(accuracy)
    assert [b["score"] for b in found["calibration"]] == approx(score)
    sizes = np.histogram(best, np.linspace(0, 1, 16))[0]
    assert found["calibration_error"] == approx(abs(accuracy - score) @ sizes[sizes > 0] / 200)
    assert found["auc"] is found["best_threshold"] is found["mean_average_precision"] is None

    point = next(p for p in found["coverage"] if p["min_score"] == 0.6)
    kept = [r for r in records("in", "-m", "m.onnx", "--min-score", "0.6") if not r["unsure"]]
    assert point["coverage"] == len(kept) / 200
    assert point["accuracy"] == approx(np.mean([f"in/{r['index']}/" in r["path"] for r in kept]))


def test_top_5():
    true = np.arange(60) % 30
    logits = np.random.default_rng(0).permuted(np.tile(np.arange(30) * STEP, (60, 1)), axis=1)
    logit_model("m.onnx", 30), in_folders(true, logits)
    found = evaluated("in", "-m", "m.onnx")
    assert found["top5"] == approx(metrics.top_k_accuracy_score(true, logits, k=5))
    assert found["confusion_matrix"] is None and len(found["confusions"]) == 20


@pytest.mark.parametrize(
    "outputs, options", [(1, []), (1, ["--threshold", "0.9"]), (1, ["--scores", "raw"]), (2, [])]
)
def test_two_classes(outputs, options):
    true = (np.arange(120) % 3 == 0).astype(int)
    logits = noisy_logits(2.0 * true + 0.5, step=0.25)  # With ties, and best split above zero.
    logit_model("m.onnx", outputs), in_folders(true, [[0, x][-outputs:] for x in logits])
    found = evaluated("in", "-m", "m.onnx", *options)
    assert found["auc"] == approx(metrics.roc_auc_score(true, logits))

    false_rate, true_rate, _ = metrics.roc_curve(true, logits, drop_intermediate=False)
    best = found["best_threshold"]
    assert best["top1"] == approx(max(40 * true_rate + 80 * (1 - false_rate)) / 120)
    again = evaluated("in", "-m", "m.onnx", *options, "--threshold", str(best["threshold"]))
    assert again["top1"] == approx(best["top1"]) and best["top1"] > found["top1"]
    assert len(str(best["threshold"])) <= 5
    assert f"{best['threshold']} is the best" in cli("eval", "in", "-m", "m.onnx", *options).stdout


def test_a_failed_image_counts_as_wrong_and_as_not_covered():
    logit_model("m.onnx", 1), in_folders([0, 1, 1], [[-1], [1], [2]])
    Path("in/0/empty.png").touch()
    found = evaluated("in", "-m", "m.onnx", code=1)
    assert (found["top1"], found["balanced_accuracy"], found["auc"]) == (0.75, 0.75, 1)
    assert found["macro_f1"] == approx(np.mean([2 / 3, 1]))
    assert found["coverage"][0] == {"min_score": 0, "coverage": 0.75, "accuracy": 1}
    assert found["best_threshold"]["top1"] == 0.75


@pytest.mark.parametrize("bytes_in_memory", [200, 1 << 24])
def test_several_labels(bytes_in_memory, monkeypatch):
    monkeypatch.setattr(average_precision, "_BYTES_IN_MEMORY", bytes_in_memory)
    true = np.random.default_rng(2).random((150, 9)) < np.linspace(0.4, 0.05, 9)
    logits, names = noisy_logits(2.5 * true - 1.5, step=0.25), [*"abcdefghi"]
    logit_model("m.onnx", 9, "Sigmoid", names)
    lines = [
        f"{save_logits(f'in/{number}.png', *row)},{';'.join(np.array(names)[marks])}\n"
        for number, (row, marks) in enumerate(zip(logits, true))
    ]
    Path("truth.csv").write_text("".join(["path,labels\n", *lines]))
    found = evaluated("in", "-m", "m.onnx", "--truth", "truth.csv", "--threshold", "0.6")
    answer, each = (
        sigmoid(logits) >= 0.6,
        metrics.average_precision_score(true, logits, average=None),
    )
    assert not true.any(1).all()
    assert column(found, "average_precision") == approx(each)
    assert found["mean_average_precision"] == approx(each.mean())
    for kind in ("macro", "micro"):
        assert found[f"{kind}_f1"] == approx(metrics.f1_score(true, answer, average=kind))
    assert column(found, "recall") == approx(metrics.recall_score(true, answer, average=None))
    assert found["exact_match"] == approx(metrics.accuracy_score(true, answer))


@pytest.mark.parametrize(
    "fixed, broken", [(0, 1), (0, 6), (3, 12), (7, 7), (480, 530), (9, 40_000)]
)
def test_mcnemars_test_is_the_binomial_test(fixed, broken):
    assert mcnemar(fixed, broken) == approx(binomtest(fixed, fixed + broken).pvalue, 1e-8, 1e-300)


def test_the_text_has_the_matrix_and_the_coverage():
    logit_model("m.onnx", 2, labels=["cat", "dog"])
    in_folders(["cat", "cat", "dog"], [[3, 0], [0, 0.5], [0, 2]])
    text = cli("eval", "in", "-m", "m.onnx").stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["0", "cat", "1", "1"] in rows and ["1", "dog", "0", "1"] in rows
    assert ["0.65", "66.7%", "100.0%"] in rows
    assert json.dumps(evaluated("in", "-m", "m.onnx"), allow_nan=False)
