import keras
import numpy as np
import pytest
from keras import ops
from scipy.spatial.distance import cosine
from support import ON_JAX, assert_same_state, build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.backend import device
from migan_keras.training import optimizers

pytestmark = pytest.mark.both_backends


def orthogonalize(matrix):
    return optimizers.orthogonalize([matrix], optimizers.FLOAT32_STAGES)[0]


def create_ill_conditioned_matrix(rows, columns):
    """Singular vectors, and a matrix whose singular values span a factor of 50."""
    random = np.random.default_rng(0)
    u, _, vt = np.linalg.svd(random.normal(size=(rows, columns)), full_matrices=False)
    return u, vt, (u * np.geomspace(1, 0.02, len(vt)) @ vt).astype("float32")


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
@pytest.mark.parametrize("scale", [1e-8, 1e4])
def test_singular_vectors_are_kept_and_singular_values_equalized(shape, scale):
    u, vt, matrix = create_ill_conditioned_matrix(*shape)
    result = np.asarray(orthogonalize(ops.array(matrix * scale)))
    core = u.T @ result @ vt.T
    values = np.diag(core)
    np.testing.assert_allclose(core, np.diag(values), atol=0.01)
    assert values.min() > values.max() / 2
    assert np.mean(result**2) == pytest.approx(1, rel=1e-4)


def test_wide_kernel_is_split_into_blocks_and_zero_gradient_stays_zero():
    result = np.asarray(orthogonalize(ops.array(create_ill_conditioned_matrix(140, 300)[2])))
    for block in (result[:128], result[128:]):
        assert np.linalg.cond(block) < 2
    assert not np.asarray(orthogonalize(ops.zeros((8, 9)))).any()


def test_kernels_take_the_orthogonal_step_and_the_rest_take_adams():
    gradients = [
        create_ill_conditioned_matrix(16, 8)[2].reshape(2, 2, 4, 8),
        *np.float32([[[1], [-2]], [[3], [4]]]),
    ]
    updated = []
    for optimizer in (mk.Muon(0.1), keras.optimizers.Adam(0.1, 0.0, 0.9, 1e-8)):
        variables = [keras.Variable(np.zeros_like(g)) for g in gradients]
        optimizer.apply([ops.array(g) for g in gradients], variables)
        updated.append([variable.numpy() for variable in variables])
    kernel = updated[0][0].reshape(16, 8)
    assert np.linalg.cond(kernel) < 2 and np.sum(updated[0][0] * gradients[0]) < 0
    assert np.sqrt(np.mean(kernel**2)) == pytest.approx(0.1, rel=1e-4)
    np.testing.assert_array_equal(updated[0][1:], updated[1][1:])


@pytest.mark.slow
def test_saved_muon_state_resumes_exactly():
    model, images = build_small_model(optimizer="muon", width=8), create_noise_images(16)
    model.fit(images, verbose=0)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert isinstance(loaded.optimizer.discriminator, mk.Muon)
    for each in (model, loaded):
        each.fit(images, verbose=0)
    assert_same_state(model, loaded)


def round_to_tf32(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


def split_into_blocks(matrix):
    matrix = np.asarray(matrix, np.float64)
    matrix = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
    return np.split(matrix, range(128, len(matrix), 128))


def compute_reference_step(block):
    """The quintic applied to the singular values themselves, in float64."""
    left, values, right = np.linalg.svd(block / np.linalg.norm(block), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.skipif(ON_JAX and not device.has_accelerator(), reason="emulated on TensorFlow")
def test_tf32_products_give_the_float64_update_on_real_gradients(monkeypatch):
    model = mk.from_recipe("quickstart")
    model.compile(run_eagerly=True)
    gradients = []
    monkeypatch.setattr(model.optimizer, "update_network", lambda *args: gradients.extend(args[1]))
    with keras.StatelessScope():
        model.train_step(ops.array(mk.load_data().examples[:32]))
    gradients = [ops.reshape(g, (-1, g.shape[-1])) for g in gradients]
    gradients = [gradient for gradient in gradients if min(gradient.shape) >= 8]
    if not device.has_accelerator():
        matmul = ops.matmul
        monkeypatch.setattr(ops, "matmul", lambda a, b: matmul(*map(round_to_tf32, (a, b))))
        monkeypatch.setattr(device, "has_accelerator", lambda: True)
    variables = [keras.Variable(np.zeros(gradient.shape, "float32")) for gradient in gradients]
    mk.Muon(1.0).apply(gradients, variables)
    cosines = [
        1 - cosine(-step.ravel(), compute_reference_step(block).ravel())
        for variable, gradient in zip(variables, gradients, strict=True)
        for step, block in zip(*map(split_into_blocks, (variable, gradient)), strict=True)
    ]
    assert len(cosines) >= 9 and min(cosines) >= 0.99


def test_momentum_orthogonalizes_the_nesterov_direction():
    first, second = np.random.default_rng(0).normal(size=(2, 8, 9)).astype("float32")
    optimizer = mk.Muon.from_config(mk.Muon(0.1, momentum=0.5).get_config())
    kernel = keras.Variable(np.zeros_like(first))
    for gradient in (first, second):
        optimizer.apply([ops.array(gradient)], [kernel])
    directions = first, 1.5 * second + 0.25 * first
    expected = -0.1 * sum(np.asarray(orthogonalize(ops.array(x))) for x in directions)
    np.testing.assert_allclose(kernel.numpy(), expected, atol=1e-3)
