"""The recipe: a validated configuration from which a compiled model is built."""

import collections
import functools
import math
import os
import random
import tomllib
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field, PositiveFloat, PositiveInt

from migan_keras import networks
from migan_keras.data.spec import DataSpec, is_multispectral
from migan_keras.data.tables.schema import DeclaredType, TableSchema
from migan_keras.losses import mutual_information
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.networks import Architecture
from migan_keras.networks.families import get_family
from migan_keras.networks.row_sampler import RowSampler
from migan_keras.recipes import classifier
from migan_keras.training.class_objective import ClassifierOptions
from migan_keras.training.objective import create_objective
from migan_keras.training.optimizers import Muon, create_default_optimizer
from migan_keras.training.options import ObjectiveOptions, UpdateOptions
from migan_keras.utils import migrations
from migan_keras.utils.config import Config, validate_format_version
from migan_keras.utils.errors import InputError, create_unknown_name_error
from migan_keras.utils.files import PathLike

# A wheel installs the zoo inside the package; a checkout has it beside the package.
_ZOO_CANDIDATES = [directory / "zoo" for directory in Path(__file__).parents[1:3]]
ZOO_DIRECTORY = next(directory for directory in _ZOO_CANDIDATES if directory.is_dir())
FORMAT_VERSION = 2
MAX_RECIPE_BYTES = 2**20
MAX_VALUES_PER_EXAMPLE = 512 * 512 * 4


class DataConfig(Config):
    """The `[data]` table.

    Args:
        source: The data source that `migan train` loads by default.
        shape: The shape of one example: `(height, width, channels)`, `(steps, channels)` or
            `(size,)`.
        crop: The fraction of each side of the largest centred window that resizing keeps.
        classes: The class names, which make the model conditional unless it is a classifier.
        scale_channels: Whether each channel of float images is scaled from its own minimum and
            maximum. That of images with more than 4 channels always is.
        columns: For a table, the type of each column, by name.
        label_column: For a table, the column that holds the classes.
    """

    source: str | None = None
    shape: tuple[PositiveInt, ...]
    crop: float = Field(1.0, gt=0, le=1)
    classes: tuple[str, ...] = ()
    scale_channels: bool = False
    columns: dict[str, DeclaredType] | None = None
    label_column: str | None = None


class TrainingConfig(UpdateOptions):
    """The `[training]` table.

    Args:
        steps: The length of a run, and of its schedules.
        minutes: If set, `migan train` runs for this duration, and scales the schedules to it.
        batch_size: Examples per step.
        optimizer: Adam, or `Muon`, which orthogonalises the kernels' updates.
        generator_learning_rate: The learning rate for the generator and the encoder.
        discriminator_learning_rate: The learning rate for the discriminator.
        beta_1: Adam's momentum.
        beta_2: The momentum of Adam's second moment.
        discriminator_momentum: With Muon, the momentum of the discriminator's kernels.
        precision: See `GAN.compile`.
        seed: Determines the initial weights, the noise and the order of the data.
    """

    steps: int = Field(20_000, ge=1, lt=2**31)
    minutes: PositiveFloat | None = None
    batch_size: int = Field(32, ge=1, le=65_536)
    optimizer: Literal["adam", "muon"] = "adam"
    generator_learning_rate: PositiveFloat = 1e-3
    discriminator_learning_rate: PositiveFloat = 1e-3
    beta_1: float = Field(0.0, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)
    discriminator_momentum: float = Field(0.0, ge=0, lt=1)
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    seed: int = Field(0, ge=0)


_TABLES: dict[str, type[Config]] = {
    "data": DataConfig,
    "networks": Architecture,
    "objective": ObjectiveOptions,
    "training": TrainingConfig,
    "classifier": ClassifierOptions,
}
_TABLE_BY_FIELD = {name: table for table, config in _TABLES.items() for name in config.model_fields}
_COMPONENT_FIELDS = ("loss", "penalties", "augment")


class Recipe(Config):
    """The configuration of a training run, without the examples.

    Example:

    >>> recipe = mk.load_recipe("quickstart").replace(batch_size=16, r1=1.0)
    >>> recipe.training.batch_size, recipe.objective.r1
    (16, 1.0)
    """

    format_version: int = FORMAT_VERSION
    description: str = ""
    model: Literal["gan", "ali", "classifier"] = "gan"
    pi: float = 0.5
    data: DataConfig
    networks: Architecture
    objective: ObjectiveOptions
    training: TrainingConfig
    classifier: ClassifierOptions

    @classmethod
    def list_field_names(cls) -> list[str]:
        """Returns the names of the top-level fields and of the fields of every table."""
        return [*(name for name in cls.model_fields if name not in _TABLES), *_TABLE_BY_FIELD]

    @classmethod
    def from_fields(cls, /, **fields: Any) -> "Recipe":
        """Returns a validated recipe, with each of `fields` assigned to its table."""
        known_names = cls.list_field_names()
        fields_by_table: dict[str | None, dict[str, Any]] = collections.defaultdict(dict)
        for name, value in fields.items():
            if name not in known_names:
                raise create_unknown_name_error("field", name, known_names)
            fields_by_table[_TABLE_BY_FIELD.get(name)][name] = value
        tables: dict[str, Any] = {
            table: config_class(**fields_by_table[table]) for table, config_class in _TABLES.items()
        }
        tables["objective"] = _normalize_components(tables["objective"])
        recipe = cls(**fields_by_table[None], **tables)
        mutual_information.validate_pi(recipe.pi)
        shape = recipe.data.shape
        if len(shape) not in (1, 2, 3) or math.prod(shape) > MAX_VALUES_PER_EXAMPLE:
            raise InputError(
                "shape must be [height, width, channels], [steps, channels] or [size], with at "
                f"most {MAX_VALUES_PER_EXAMPLE:,} values in total. Received: shape={list(shape)}"
            )
        return recipe

    def get_fields(self) -> dict[str, Any]:
        """Returns every field by name, without the tables."""
        return _flatten_tables(self.model_dump())

    def replace(self, /, **fields: Any) -> "Recipe":
        """Returns a validated copy with `fields` changed.

        Setting `steps` clears `minutes`, and `augment=False` resets `augment_probability`.
        """
        cleared_fields: dict[str, Any] = {"minutes": None} if "steps" in fields else {}
        if fields.get("augment") is False:
            cleared_fields["augment_probability"] = "adaptive"
        return self.from_fields(**self.get_fields() | cleared_fields | fields)

    def to_toml(self) -> str:
        """Returns TOML text from which `parse_recipe` restores an equal recipe."""
        is_unused = not (
            self.model == "classifier" or self.classifier.model_dump(exclude_defaults=True)
        )
        exclude = {"classifier"} if is_unused else None
        return tomli_w.dumps(self.model_dump(mode="json", exclude=exclude, exclude_none=True))

    def validate_names(self) -> None:
        """Raises `InputError` for an unregistered family, loss, penalty or augmentation.

        Parsing does not check these names, because a saved model must load in a process that has
        not registered them.
        """
        get_family(self.networks.family)
        create_objective(self.objective)

    def build(self, table: TableSchema | None = None) -> GAN | ALI:
        """Returns the recipe's model, compiled and untrained. A table's needs its `table`."""
        data, architecture, sampler = self.data, self.networks, None
        if data.columns and not table:
            raise InputError(
                "This recipe is for a table, whose values determine the networks. Use "
                "mk.train(recipe, data) or mk.for_data(data)."
            )
        if table:
            columns = table.vector_columns
            scored_columns = [index for index, column in enumerate(columns) if column.quantiles]
            sampler = RowSampler([column.frequencies for column in columns], scored_columns)
            architecture = architecture.replace(latent_dim=architecture.latent_dim + len(columns))
        builders: list[Any] = [functools.partial(networks.build_generator, sampler=sampler)]
        if self.model == "ali":
            builders += [networks.build_encoder, networks.build_joint_discriminator]
        else:
            builders.append(networks.build_discriminator)
        model_class: Any = ALI if self.model == "ali" else GAN
        if self.model == "classifier":
            builders = classifier.BUILDERS
            model_class = functools.partial(classifier.create_model, **dict(self.classifier))
        elif fields := self.classifier.model_dump(exclude_defaults=True):
            raise InputError(f"These fields apply only with --classifier. Received: {fields}")
        # Keras initializers are seeded by Python's generator, which the caller may be using.
        random_state = random.getstate()
        random.seed(self.training.seed)
        try:
            model = model_class(
                *(build(data.shape, architecture, len(data.classes)) for build in builders),
                pi=self.pi,
                schedule_steps=self.training.steps,
                batch_size=self.training.batch_size,
                seed=self.training.seed,
                data_spec=DataSpec(
                    shape=data.shape,
                    scale_channels=len(data.shape) == 3
                    and (data.scale_channels or is_multispectral(data.shape)),
                    standardize=True,
                    crop=data.crop,
                    class_names=data.classes,
                    table=table,
                ),
                **dict(self.objective),
                **{name: getattr(self.training, name) for name in UpdateOptions.model_fields},
            )
        finally:
            random.setstate(random_state)
        self.compile(model)
        # A source outside the zoo may be a private path. `fit` records the actual source.
        is_public = data.source in _list_zoo_sources()
        model.recipe_text = (self if is_public else self.replace(source=None)).to_toml()
        return model

    def compile(self, model: GAN | ALI) -> None:
        """Compiles `model` with the recipe's optimizers and precision."""
        training = self.training
        rates = (training.generator_learning_rate, training.discriminator_learning_rate)
        betas, momenta = (training.beta_1, training.beta_2), (0.0, training.discriminator_momentum)
        optimizers = [
            Muon(rate, *betas, momentum)
            if training.optimizer == "muon"
            else create_default_optimizer(rate, *betas)
            for rate, momentum in zip(rates, momenta, strict=True)
        ]
        model.compile(*optimizers, precision=training.precision)


def _normalize_components(objective: ObjectiveOptions) -> ObjectiveOptions:
    """Converts component arguments to TOML's types, so that a recipe equals its stored copy."""
    components: dict[str, Any] = {}
    for name in _COMPONENT_FIELDS:
        value = getattr(objective, name)
        try:
            components |= tomllib.loads(tomli_w.dumps({name: value}))
        except (TypeError, tomllib.TOMLDecodeError):
            raise InputError(
                f"A recipe is stored as TOML, so the arguments in {name} must be numbers, strings, "
                "booleans, lists or dictionaries. Omit an argument in place of passing None. "
                f"Received: {name}={value!r}"
            ) from None
    return objective.replace(**components)


@functools.cache
def _list_zoo_sources() -> set[str | None]:
    return {load_recipe(name).data.source for name in list_recipes()}


def _flatten_tables(document: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in document.items():
        is_table = isinstance(value, dict) and key not in _COMPONENT_FIELDS
        if is_table and key not in _TABLES:
            raise create_unknown_name_error("table", key, _TABLES)
        for name, field_value in value.items() if is_table else [(key, value)]:
            if name in fields:
                raise InputError(f"The field {name!r} is set twice. Keep one.")
            fields[name] = field_value
    return fields


def list_recipes() -> list[str]:
    """Lists the zoo's recipes.

    Returns:
        Their names, sorted.

    Example:

    >>> "quickstart" in mk.list_recipes()
    True
    """
    return sorted(path.parent.name for path in ZOO_DIRECTORY.glob("*/recipe.toml"))


def parse_recipe(text: str) -> Recipe:
    """Returns the recipe in the TOML `text`, converted to the current format."""
    document = tomllib.loads(text)
    # A recipe without a version may use the field names of any format.
    if validate_format_version(document.get("format_version", 1), FORMAT_VERSION, "The recipe") < 2:
        document = migrations.upgrade_recipe(document)
    return Recipe.from_fields(**_flatten_tables(document))


def load_recipe(source: "PathLike | Recipe") -> Recipe:
    """Reads and validates a recipe.

    Args:
        source: A name from `list_recipes()`, a TOML file, or a directory with a `recipe.toml`.

    Returns:
        The `Recipe`. Its `replace(**fields)` returns a changed copy, and `build()` a model.

    Example:

    >>> mk.load_recipe("mnist_gan").data.shape
    (28, 28, 1)
    """
    if isinstance(source, Recipe):
        return source
    name = os.fspath(source)
    path = ZOO_DIRECTORY / name if name in list_recipes() else Path(name).expanduser()
    path = path / "recipe.toml" if path.is_dir() else path
    if not path.is_file():
        if Path(name).is_dir():
            raise InputError(
                f"{name} contains no recipe.toml. To train on its images, pass --data {name}"
            )
        raise create_unknown_name_error("recipe", name, list_recipes())
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} exceeds a recipe's size limit of 1 MiB. Pass data with --data.")
    try:
        return parse_recipe(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_recipe(recipe: "PathLike | Recipe", **fields: Any) -> GAN | ALI:
    """Builds a recipe's model.

    Args:
        recipe: A name from `list_recipes()`, or a TOML file.
        **fields: Overrides of recipe fields, from any table. Set `steps` to the number of steps
            that you will train for, so that the schedules end with the run.

    Returns:
        A compiled, untrained `GAN` or `ALI`.

    Example:

    >>> mk.from_recipe("gaussians_gan", pi=0.7).pi
    0.7
    """
    return load_recipe(recipe).replace(**fields).build()
