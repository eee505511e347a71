"""The data spec's statistics through saving, loading and fine-tuning."""

import keras
import numpy as np
import pytest
from support import (
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk


def build_vector_model(**fields):
    return mk.from_recipe("gaussians_gan", shape=(3,), width=8, depth=1, r1=0, r2=0, **fields)


def copy_by_file(source, target):
    source.save_weights("model.weights.h5")
    target.load_weights("model.weights.h5")


def copy_by_shards(source, target):
    source.save_weights("model.weights.json", max_shard_size=1e-5)
    target.load_weights("model.weights.json")


def copy_by_archive(source, target):
    source.save("model.keras")
    target.load_weights("model.keras")


def copy_by_list(source, target):
    target.set_weights(source.get_weights())


@pytest.fixture(scope="module")
def vector_model():
    model = build_vector_model(classes=("a", "b", "c"))
    model.fit(create_vectors(60) + 1000, np.repeat([0, 1, 2], [30, 20, 10]), epochs=0)
    return model


@pytest.fixture(scope="module")
def image_model():
    model = build_small_model(family="mlp")
    model.fit(create_noise_images() / 127.5 - 1, epochs=0)
    return model


@pytest.mark.parametrize(
    "copy_weights", [copy_by_file, copy_by_shards, copy_by_archive, copy_by_list]
)
def test_weights_include_data_statistics(copy_weights, vector_model, image_model):
    restored = build_vector_model(classes=("a", "b", "c"))
    assert abs(restored.sample(8, 0).mean()) < 10
    copy_weights(vector_model, restored)
    assert restored.data_spec == vector_model.data_spec
    np.testing.assert_array_equal(restored.sample(8, 0), vector_model.sample(8, 0))
    restored = build_small_model(family="mlp")
    copy_weights(image_model, restored)
    assert restored.data_spec.float_range == (-1, 1)


@pytest.mark.both_backends
def test_callback_can_restore_statistics_on_train_begin():
    trained, restored = build_vector_model(), build_vector_model()
    trained.fit(create_vectors() + 1000, epochs=0)
    restore = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: copy_by_file(trained, restored)
    )
    restored.fit(create_vectors(), callbacks=[restore], verbose=0)
    assert restored.step == 1 and restored.sample(100, 0).mean() == pytest.approx(1001, abs=2)


def test_fine_tuning_rescales_only_out_of_range_columns(capsys):
    model = mk.from_preset("gaussians_ali")
    original, points = model.data_spec, mk.load_data("gaussians").examples[:2000]
    model.fit(points[points[:, 0] > 1], epochs=0)
    np.testing.assert_allclose(model.data_spec.mean, original.mean, 1e-6)
    np.testing.assert_allclose(
        model.data_spec.standard_deviation, original.standard_deviation, 1e-6
    )
    model.fit(points + np.array([0, 500]), epochs=0)
    assert "Columns [1]" in capsys.readouterr().err
    np.testing.assert_allclose(model.data_spec.mean, [original.mean[0], 500], 1e-3)


def test_preset_stores_schedule_steps_and_omits_source_path():
    build_vector_model(steps=200, source="confidential/patients").save_preset("from_recipe")
    layer = keras.layers.Dense(2, bias_initializer=keras.initializers.Constant(np.ones(2)))
    mk.GAN(build_mlp(2, 3, layer), build_mlp(3, 1), schedule_steps=77).save_preset("custom")
    loaded = [mk.from_preset(name) for name in ("from_recipe", "custom")]
    assert [model.training_state.schedule_steps.numpy() for model in loaded] == [200, 77]
    assert "confidential" not in loaded[0].recipe_text


@pytest.mark.parametrize("save", [lambda model, path: model.save(path), keras.saving.save_model])
def test_legacy_hdf5_format_is_rejected(save):
    with pytest.raises(mk.InputError, match=r"End the path with \.keras"):
        save(build_small_gan(), "model.h5")
