import keras
import numpy as np
from support import build_small_gan, create_vectors

import migan_keras as mk
from migan_keras.callbacks import diagnostics


def test_training_failure_logs_diagnostic(capsys):
    model, score = build_small_gan(), mk.callbacks.HeldOutScore()
    model.generator.layers[-1].kernel.assign(np.zeros((8, 3)))
    model.compile(keras.optimizers.SGD(0.0), keras.optimizers.Adam(0.03))
    model.fit(create_vectors(500) + 3, epochs=4, steps_per_epoch=300, callbacks=[score], verbose=0)
    assert set(score.diagnostics) == {"saturation", "collapse"}
    assert capsys.readouterr().err.count("output saturates") == 1


def test_each_diagnostic_separates_failed_from_normal_training():
    real, samples = np.random.default_rng(0).normal(size=(2, 400, 8))
    collapsed_samples = samples[:5].repeat(80, 0) + samples / 50
    assert "collapsed" in diagnostics.detect_mode_collapse(real, collapsed_samples)
    assert diagnostics.detect_mode_collapse(real, samples) is None
    for can_augment in (True, False):
        message = diagnostics.detect_discriminator_overfitting(
            real[:, 0] + 2, samples[:, 0], can_augment
        )
        assert "overfitting" in message and ("augment" in message) == can_augment
    assert diagnostics.detect_discriminator_overfitting(real[:, 0], samples[:, 0], True) is None
    assert "saturates" in diagnostics.detect_discriminator_saturation(0.45, 0.47)
    assert diagnostics.detect_discriminator_saturation(0.45, 1.0) is None
