"""A recipe: everything that decides what model a training run makes."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from tepid_core.catalog.schema import (
    MEMBERSHIP,
    POSITION,
    PROPERTIES,
    RELATIVE,
    WDM_PROPERTIES,
    Property,
    Schema,
    Transform,
)
from tepid_core.catalog.selection import Selection
from tepid_core.contract.options import Per, Task
from tepid_core.contract.sections import Range, Section


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("give each name once")
    return names


Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names or ()),
    AfterValidator(_distinct),
]


class Data(Section):
    suite: str | tuple[str, ...] | None = Field(None, description="Several are joined.")
    parameters: str | None = None
    parameter_columns: tuple[str, ...] | None = None
    scale_with: str | None = Field(None, description="Another suite, to take the scaling from.")
    physics: str = Field(pattern=r"^[a-z0-9][a-z0-9_.-]*$")
    trained_on: str = Field("", description="`{count}` stands for the number of simulations.")
    credit: str = ""
    redshift: NonNegativeFloat | None = None
    box_mpc_h: PositiveFloat | None = None
    particles_per_side: PositiveInt | None = Field(None, description="Of dark matter, in the box.")
    dm_particle_mass: PositiveFloat | None = Field(None, description="In Msun/h, for zooms.")
    first: PositiveInt | None = Field(None, description="Use only this many simulations.")
    where: dict[str, Range] = Field({}, description="By parameter, or by a ratio such as `a/b`.")
    split: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (720, 150, 154)
    shuffle: bool = True
    split_seed: NonNegativeInt = 0


class OwnProperty(Section):
    """A column of the suite that Tepid has no name for. Training fills in what is left out."""

    unit: str = ""
    transform: Transform | None = None
    often_zero: bool | None = None


class Embedding(Section):
    """A network that reads each subhalo, trained on random sets of them from one simulation."""

    hidden: PositiveInt = 192
    layers: PositiveInt = 3
    set_size: PositiveInt = 32
    sets_per_batch: PositiveInt = 56
    steps: PositiveInt = 11000
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05


class ModelSettings(Section):
    """What every `[model]` section has."""

    per: ClassVar[Per] = "catalog"
    tasks: ClassVar[tuple[Task, ...]] = ("wdm", "cosmology")
    properties: Names = Field(WDM_PROPERTIES, min_length=1)
    own_properties: dict[str, OwnProperty] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _tables_among_properties(cls, fields: Any) -> Any:
        """Turn `properties = [{name = "c", unit = "kpc/h"}]` into a name and an own property."""
        listed = fields.get("properties") if isinstance(fields, dict) else None
        if not isinstance(listed, list | tuple):
            return fields
        tables = {str(entry.get("name")): entry for entry in listed if isinstance(entry, dict)}
        own = {n: {k: v for k, v in table.items() if k != "name"} for n, table in tables.items()}
        names = [entry.get("name") if isinstance(entry, dict) else entry for entry in listed]
        return fields | {
            "properties": names,
            "own_properties": fields.get("own_properties", {}) | own,
        }

    @field_validator("own_properties")
    @classmethod
    def _not_tepids(cls, own: dict[str, OwnProperty]) -> dict[str, OwnProperty]:
        if taken := own.keys() & {*PROPERTIES, *RELATIVE, *MEMBERSHIP}:
            raise ValueError(f"Tepid defines {min(taken)} itself, so give only its name")
        return own

    @property
    def all_properties(self) -> tuple[str, ...]:
        return self.properties

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns, other than properties, that it cannot do without."""
        return ()


class NetworkSettings(ModelSettings):
    hidden: PositiveInt = 64
    layers: PositiveInt = 2
    activation: Literal["silu", "relu"] = "silu"
    linear_path: bool = True


class AutoencoderSettings(NetworkSettings):
    per = "galaxy"
    tasks = ("manifold",)
    encoder: Literal["autoencoder"]


class PosteriorSettings(ModelSettings):
    targets: Names = ()

    @field_validator("targets")
    @classmethod
    def _inverse_mass_first(cls, targets: tuple[str, ...]) -> tuple[str, ...]:
        if "mass" in targets or "inverse_mass" in targets[1:]:
            raise ValueError("the target of a WDM model is inverse_mass, and it comes first")
        return targets


class FormulaInput(Section):
    statistic: str
    mean: float = 0
    std: PositiveFloat = 1


class Formula(Section):
    expression: str = Field(max_length=4000)
    inputs: dict[str, FormulaInput]
    scatter: PositiveFloat
    floor: float | None = Field(None, description="At this value it gives only a limit.")


class FormulaSettings(PosteriorSettings):
    encoder: Literal["formula"]
    formula: Formula
    targets: Names = Field((), max_length=1)


class FlowSettings(NetworkSettings, PosteriorSettings):
    optional_targets: Names = Field((), description="Added where the suite varies them.")
    known: Names = Field((), description="What a request can give, besides all but one target.")
    marginalise: bool = Field(True, description="Also serve without the `known` parameters.")
    embedding: Embedding | None = None
    latent: PositiveInt = 64
    flow_layers: PositiveInt = 1
    flow_bins: int = Field(8, ge=2, le=512)
    ensemble: PositiveInt = 8


class SummarySettings(FlowSettings):
    encoder: Literal["summary"] = "summary"
    summaries: Literal["moments", "histograms"] = "moments"
    count: bool = Field(True, description="Give the number of subhalos as a feature.")


class PopulationSettings(FlowSettings):
    encoder: Literal["population"]
    summaries: Literal["moments", "histograms", "none"] = "moments"
    count: bool = True
    embedding: Embedding = Embedding()


class HaloSettings(FlowSettings):
    per = "halo"
    encoder: Literal["gnn", "deepset"]
    summaries: Literal["moments", "none"] = "moments"
    box_statistics: Names = ()
    link_radius: PositiveFloat = Field(100, description="In kpc/h, for a GNN.")

    @property
    def linked(self) -> bool:
        return self.encoder == "gnn"

    @property
    def all_properties(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.properties, *self.box_statistics)))

    @property
    def needs(self) -> tuple[str, ...]:
        return (*MEMBERSHIP, *POSITION) if self.linked else MEMBERSHIP


class SatelliteSettings(PosteriorSettings):
    """A point process of each halo's satellites. Cross-validation picks among listed values."""

    per = "halo"
    summaries: ClassVar[str] = "moments"
    box_statistics: ClassVar[Names] = ()
    encoder: Literal["satellites"]
    targets: Names = Field((), max_length=1)
    known: Names = Field((), description="What a request can give.")
    components: tuple[PositiveInt, ...] = Field((3, 5), min_length=1, description="Gaussians.")
    shrinkage: tuple[PositiveFloat, ...] = Field(
        (25, 100), min_length=1, description="Of their slopes towards the mean, in satellites."
    )
    ensemble: int = Field(8, ge=2)

    @property
    def needs(self) -> tuple[str, ...]:
        return MEMBERSHIP


class GalaxySettings(FlowSettings):
    per = "galaxy"
    encoder: Literal["galaxy"]


AnySettings = Annotated[
    SummarySettings
    | PopulationSettings
    | HaloSettings
    | SatelliteSettings
    | GalaxySettings
    | FormulaSettings
    | AutoencoderSettings,
    Field(discriminator="encoder"),
]
SETTINGS = {
    encoder: settings
    for settings in get_args(get_args(AnySettings)[0])
    for encoder in get_args(settings.model_fields["encoder"].annotation)
}


class Augmentation(Section):
    """The departures from the suite that a posterior model is trained to tolerate."""

    enabled: bool = True
    views: PositiveInt = Field(100, description="The most perturbed copies of each simulation.")
    max_error: PositiveFloat = Field(0.5, description="Of each galaxy's values, in dex.")
    max_tolerance: PositiveFloat = Field(0.1, description="Of a column as a whole, in dex.")
    usual_properties: Names = Field((), description="A subset that gets a larger share of views.")


class Training(Section):
    epochs: PositiveInt = 60
    patience: PositiveInt = 15
    min_improvement: NonNegativeFloat = Field(0, description="Relative, to reset the patience.")
    batch_size: PositiveInt = 64
    max_epoch_size: PositiveInt | None = Field(
        None, description="Draw only this many examples in an epoch, afresh for each."
    )
    optimiser: Literal["adamw", "soap"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    schedule: Literal["decay", "cyclic", "constant"] = Field(
        "decay",
        description="decay: warm up, fall to zero, and keep a running average of the weights.",
    )
    min_learning_rate: PositiveFloat = Field(1e-6, description="The floor of the cyclic schedule.")
    weight_decay: NonNegativeFloat = 0.05
    plain_loss: bool = Field(
        False, description="Train and stop a flow on its own likelihood, as the WDM paper does."
    )
    cut_repeats: PositiveInt = Field(8, description="Random stellar-mass cuts of each simulation.")
    widths_per_galaxy: PositiveInt | Literal["all"] = Field(
        2, description="Autoencoder: random widths in each step. 'all' is the paper's plain loss."
    )

    def epoch_size(self, examples: int) -> int:
        return min(examples, self.max_epoch_size or examples)


class Recipe(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")
    description: str = ""
    task: Task
    seed: NonNegativeInt = 0
    data: Data
    prior: dict[str, Range] = Field({})
    selection: Selection = Selection()
    model: AnySettings = SummarySettings()
    augmentation: Augmentation = Augmentation()
    training: Training = Training()

    @field_validator("model", mode="before")
    @classmethod
    def _summary_by_default(cls, model: Any) -> Any:
        return {"encoder": "summary"} | model if isinstance(model, dict) else model

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.task not in self.model.tasks:
            raise ValueError("the manifold task and the autoencoder go together")
        if self.selection.stellar_mass_cuts and self.per == "galaxy":
            raise ValueError("stellar_mass_cuts are for catalog or halo models")
        cuts = isinstance(self.model, SatelliteSettings) and self.selection.stellar_mass_cuts
        if cuts and "Mstar" not in self.properties:
            raise ValueError("with stellar_mass_cuts, a model of satellites needs Mstar")
        return self

    @property
    def per(self) -> Per:
        return self.model.per

    @property
    def flow(self) -> FlowSettings | None:
        return self.model if isinstance(self.model, FlowSettings) else None

    @property
    def tolerant(self) -> bool:
        """Whether it is trained for missing columns, errors, offsets and subsamples."""
        by_design = isinstance(self.model, SatelliteSettings)
        return by_design or (self.flow is not None and self.augmentation.enabled)

    @property
    def targets(self) -> tuple[str, ...]:
        if not isinstance(self.model, PosteriorSettings):
            return ()
        return self.model.targets or (("inverse_mass",) if self.task == "wdm" else ("omega_m",))

    @property
    def known(self) -> tuple[str, ...]:
        """The parameters that it takes as input and does not infer."""
        if not isinstance(self.model, FlowSettings | SatelliteSettings):
            return ()
        return tuple(name for name in self.model.known if name not in self.targets)

    @property
    def properties(self) -> tuple[str, ...]:
        """Of the subhalos themselves, and of the box's statistics."""
        return self.model.all_properties

    @property
    def property_schema(self) -> Schema:
        """The definition of each of `properties`."""
        own = {
            name: Property(
                name, p.unit, name, transform=p.transform or "log10", often_zero=bool(p.often_zero)
            )
            for name, p in self.model.own_properties.items()
        }
        defined = {**PROPERTIES, **RELATIVE, **own}
        return {name: defined.get(name) or Property(name, label=name) for name in self.properties}

    @property
    def cuts(self) -> str:
        """Its selection, in words."""
        halos = f"complete halos of at least {self.selection.min_subhalos} such subhalos"
        return f"{self.selection}; {halos}" if self.per == "halo" else str(self.selection)

    @property
    def required_columns(self) -> tuple[str, ...]:
        """What the selection and the encoder need, whichever properties are used."""
        return tuple(dict.fromkeys((*self.selection.columns, *self.model.needs)))

    @property
    def columns(self) -> tuple[str, ...]:
        """All that it reads of an input."""
        inputs = [name for p in self.property_schema.values() for name in p.inputs]
        return tuple(dict.fromkeys((*inputs, *self.required_columns)))
