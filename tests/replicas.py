"""Run by test_distribution.py: a few steps on one and on two logical devices."""

import sys

import migan_keras as mk  # isort: skip
import keras
import numpy as np
from support import ON_JAX, build_joint_discriminator, build_mlp, create_vectors

if not ON_JAX:
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def train_model(**options):
    keras.utils.set_random_seed(0)
    encoder = build_mlp(
        3, 4, keras.layers.Dense(8, "tanh")
    )  # Muon orthogonalises its 8 x 8 kernel.
    networks = (
        build_mlp(2, 3, keras.layers.Dense(4, kernel_regularizer="l2")),
        encoder,
        build_joint_discriminator(3, 2),
    )
    model = mk.ALI(*networks, seed=0, instance_noise=0.3, latent_weight=0.5, **options)
    model.compile(
        keras.optimizers.SGD(0.2),
        keras.optimizers.SGD(0.2),
        mk.Muon(1e-3, momentum=0.5),
        jit_compile=ON_JAX,
    )
    history = model.fit(
        create_vectors(), batch_size=16, verbose=0, validation_data=create_vectors(32)
    ).history
    weights = np.concatenate([weight.ravel() for weight in model.get_weights()])
    return weights, [values[0] for name, values in history.items() if "gradient" not in name]


def train_models():
    penalties = {"lecam": 0.3, "gradient_penalty": 0.2, "penalty_interval": 2}
    results = train_model(pi=0.8), train_model(loss="relativistic", **penalties)
    return [np.concatenate(values) for values in zip(*results, strict=True)]


one = train_models()
with mk.distribution.all_devices() as cluster:
    two = train_models()
np.savez(
    sys.argv[1], one=one[0], two=two[0], one_logs=one[1], two_logs=two[1], replicas=cluster.replicas
)
