import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.errors import InputError
from star_dist.sizes import Sizes, resolve
from star_dist.training.methods import method_of
from star_dist.tuning.options import parse_duration
from star_dist.tuning.space import Range, Space
from tests.helpers import configured

SETTINGS = configured(categories__count=4, neighbors__k=10)


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "space.yaml").write_text(text)
        return Space.load(str(tmp_path / "space.yaml"), SETTINGS)

    return load


def test_values_take_the_type_of_their_setting(load):
    space = load(
        "\ufeffloss:\r\n  base: {low: 2, high: 50, log: true}\r\n  gamma: [1e-2, 0.01, 1]\r\n"
        "neighbors.k: {low: 5, high: 9}\r\nneighbors.alphas: [[150, 2], [5]]\r\n"
    )
    kinds = {key: type(entry).__name__ for key, entry in space.distributions().items()}
    assert kinds == {
        "loss.base": "FloatDistribution",
        "loss.gamma": "CategoricalDistribution",
        "neighbors.k": "IntDistribution",
        "neighbors.alphas": "CategoricalDistribution",
    }
    assert space.root["loss.gamma"] == [0.01, 1.0]
    values = {"loss.base": 3.0, "loss.gamma": 1.0, "neighbors.k": 6, "neighbors.alphas": [5.0]}
    assert space.from_optuna(space.to_optuna(values)) == values
    assert Space.model_validate_json(space.model_dump_json()).distributions() == (
        space.distributions()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must name settings"),
        ("loss.gama: [1]", "Did you mean loss.gamma"),
        ("loss.gamma: 0.1", "Give a list of values"),
        ("loss.gamma: []", "Give a list of values"),
        ("loss.gamma: {min: 0, max: 1}", "Give a list of values"),
        ("loss.base: {low: 0.5, high: 2}", "loss.base cannot be 0.5"),
        ("loss.gamma: {low: 0, high: 1, log: true}", "low above 0"),
        ("loss.gamma: {low: 2, high: 1}", "low ≤ high"),
        ("runtime.workers: [1, 2]", "the same for every trial"),
        ("encoder.max_tokens: [null, 64]", "not null"),
        ("pretraining.epochs: [1, 2]", "the same for every trial"),
        ("categories.count: [4, auto]", "needs a number of categories"),
        ("encoder.max_tokens: {low: 8, high: 64}", "not a range"),
        ("encoder.max_tokens: [8, 9, 10, 11, 12, 13, 14, 15, 17]", "more than 8 ways"),
    ],
)
def test_a_faulty_space_is_explained(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_an_automatic_token_limit_does_not_count_as_an_encoding_of_its_own(load):
    assert load("encoder.max_tokens: [8, 9, 10, 11, 12, 13, 14, 128]").root


def test_a_space_can_be_widened_to_hold_the_defaults():
    space = Space({"loss.gamma": Range(low=0.5, high=1.0, log=True), "neighbors.k": [3]})
    off = SETTINGS.updated({"loss.gamma": 0})
    assert not space.holds(off.flat())
    assert space.including(off).root == {"loss.gamma": Range(low=0, high=1), "neighbors.k": [10, 3]}


@given(st.integers(2, 10**7), st.integers(1, 1000))
def test_the_default_space_holds_the_defaults(rows, categories):
    settings = resolve(requested := configured(categories__count=categories), rows)
    space = Space.model_validate(method_of(requested).default_space(Sizes(settings, rows)))
    assert space.holds(settings.flat())
    assert space.extremes("neighbors.k")[1] < rows


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("45m", 2700), ("2.5h", 9000)])
def test_a_time_budget_has_units(text, seconds):
    assert parse_duration(text) == seconds


def test_automatic_epochs_take_a_range_which_widens_to_hold_them(tmp_path):
    (file := tmp_path / "space.yaml").write_text("training.epochs: {low: 10, high: 20}")
    settings = SETTINGS.updated({"training.epochs": None})
    space = Space.load(str(file), settings).including(resolve(settings, 1000))
    assert space.root == {"training.epochs": Range(low=8, high=20)}
