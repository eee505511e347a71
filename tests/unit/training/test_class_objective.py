import numpy as np
import pytest
from keras import ops
from scipy import ndimage, special

from migan_keras.backend.step_context import StepContext
from migan_keras.training import class_augmentation
from migan_keras.training.class_objective import ClassObjective, SemiSupervisedOptions

pytestmark = pytest.mark.both_backends


class FakeVariable(np.ndarray):
    def assign(self, value):
        self[:] = np.asarray(value)


def perturb_image(image, signed_values, **settings):
    """`signed_values` maps an index of the uniforms to a value in -1..1. The others are 0."""
    signed = np.zeros((1, class_augmentation.UNIFORMS_PER_IMAGE), "float32")
    signed[0, list(signed_values)] = list(signed_values.values())
    images = ops.convert_to_tensor(image[None])
    return np.asarray(class_augmentation.perturb_images(images, (signed + 1) / 2, **settings))[0]


def test_warp_equals_scipy_affine_transform():
    image = np.random.default_rng(0).uniform(-1, 1, (14, 28, 3)).astype("float32")
    # Rows shear by 0.2 * 0.5, and columns shift by 28 / 28 * 0.75.
    actual = perturb_image(image, {1: 0.5, 21: 0.75}, warp=1.0, jitter=0.0)
    matrix = [[1, 0.1, 0], [0, 1, 0], [0, 0, 1]]
    expected = ndimage.affine_transform(image, matrix, (-1.35, 0.75, 0), order=1, mode="nearest")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_jitter_scales_the_contrast_and_erases_a_rectangle():
    image = np.full((20, 20, 1), 0.75, "float32")
    actual = perturb_image(image, {-4: 1.0}, warp=0.0, jitter=1.0, value_range=(0, 1))
    expected = np.full((20, 20, 1), 0.9)
    expected[7:13, 7:13] = 0.5
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_mirroring_is_off_by_default():
    image = np.arange(12, dtype="float32").reshape(3, 4, 1)
    np.testing.assert_allclose(perturb_image(image, {-1: -1}, warp=0, jitter=0), image)
    mirrored = perturb_image(image, {-1: -1}, warp=0, jitter=0, mirror=True)
    np.testing.assert_allclose(mirrored, image[:, ::-1])


def create_objective(predicted_frequencies=(0.5, 0.5), progress=1.0, **options):
    """The examples are their own logits."""
    return ClassObjective(
        lambda x, training: x,
        SemiSupervisedOptions(**{"jitter": 0, "mixup": 0, "class_balance": 0} | options),
        np.array([0.5, 0.5], "float32"),
        np.array(predicted_frequencies, "float32").view(FakeVariable),
        (-1, 1),
        lambda function: function,
        StepContext(1, progress=progress),
    )


LOGITS = np.array([[[1, 0], [2, 0], [3, 0], [0, 4], [2, 0], [0, 0]]], "float32")
LABELS = np.array([[0, 1, 1, 0, 1, 2]], "int32")


@pytest.mark.parametrize(("progress", "weight"), [(0.0, 0.0), (0.1, 0.5), (1.0, 1.0)])
def test_loss_sums_labels_and_confident_pseudo_labels(progress, weight):
    objective = create_objective(progress=progress)
    groups, targets, fraction = objective.prepare_batch(ops.array(LOGITS), ops.array(LABELS))
    # Of the last four rows, only sigmoid(3) and sigmoid(4) exceed 0.9.
    losses = -special.log_expit([1, -2, 3, 4])
    expected = losses[:2].mean() + weight * losses[2:].sum() / 4
    assert float(objective.compute_loss(groups, targets)) == pytest.approx(expected, rel=1e-5)
    assert float(fraction) == 0.5


def test_class_balance_favours_a_rarely_predicted_class():
    objective = create_objective((1.0, 0.0), class_balance=1)
    targets = objective.prepare_batch(ops.array(LOGITS), ops.array(LABELS))[1]
    frequency = 0.05 * special.expit([-3, 4, -2, 0]).mean()
    assert objective.predicted_frequencies[1] == pytest.approx(frequency, rel=1e-4)
    # Class 1 gains log((1 - frequency) / frequency) = 3.9, and the threshold is a logit of 2.2.
    np.testing.assert_array_equal(4 * np.asarray(targets)[0, 2:], [[0, 0], [0, 1], [0, 0], [0, 1]])


def test_mixup_blends_examples_and_targets_alike():
    examples = np.array([[[1, 0], [0, 1], *[[0, 0]] * 4]], "float32")
    objective = create_objective(mixup=0.5, pseudo_label_weight=0)
    groups, targets, _ = objective.prepare_batch(ops.array(examples), ops.array(LABELS))
    np.testing.assert_allclose(groups, 2 * np.asarray(targets), atol=1e-6)
    assert 0.5 <= float(groups[0, 0, 0]) < 1
