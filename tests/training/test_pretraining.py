import numpy as np
import pytest
import torch
import transformers

from star_dist.encoders.masked import NOT_CHOSEN, require_masking
from star_dist.errors import DivergedError, InputError
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from star_dist.training.pretraining import Pretraining
from tests.helpers import Steps, pretraining_on_texts, save_masked_model, save_tiny_encoder


@pytest.fixture(scope="module")
def masked_model(tmp_path_factory):
    return save_masked_model(tmp_path_factory.mktemp("masked"))


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(Location.parse(tmp_path / "checkpoints"))


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_the_masked_loss_is_that_of_transformers_with_the_published_head(tmp_path, kind):
    folder = save_masked_model(tmp_path, kind)
    pretraining = pretraining_on_texts(folder)
    masked, shard = pretraining.tasks.masked.eval(), pretraining.shard
    tokens, lengths = torch.tensor(shard.inputs).long(), torch.tensor(shard.lengths)
    corrupted, targets = masked.corrupt(tokens, lengths)
    mask = torch.arange(tokens.shape[1]) < lengths[:, None]
    published = transformers.AutoModelForMaskedLM.from_pretrained(folder / "published")
    expected = published(corrupted, mask.long(), labels=targets).loss
    chosen = targets != NOT_CHOSEN
    torch.testing.assert_close(masked(corrupted, lengths, targets) / chosen.sum(), expected)

    ordinary = ~masked.backbone.noise.special[tokens]
    assert chosen[ordinary].float().mean() == pytest.approx(0.25, abs=0.03)
    assert (corrupted[chosen] == 4).float().mean() == pytest.approx(0.8, abs=0.06)
    assert corrupted[~chosen].equal(tokens[~chosen])
    assert not chosen[~ordinary].any()
    words = masked.backbone.model.get_input_embeddings().weight
    assert masked.model.get_output_embeddings().weight is words


def test_an_encoder_that_cannot_mask_is_refused(masked_model):
    backbone = pretraining_on_texts(masked_model).tasks.encoder
    require_masking(backbone, "tiny")
    backbone.tokenizer.mask_token = None
    with pytest.raises(InputError, match="masked_share=0"):
        require_masking(backbone, "tiny")


def test_both_losses_fall_and_the_held_out_rows_never_train(masked_model, checkpoints, monkeypatch):
    pretraining = pretraining_on_texts(masked_model, training__learning_rate=0.02)
    seen, backward = [], pretraining.backward
    monkeypatch.setattr(pretraining, "backward", lambda b: seen.extend(b.rows) or backward(b))
    pretraining.run(checkpoints, Callbacks())
    first, *_, last = pretraining.history
    assert last["coarse_loss"] < first["coarse_loss"]
    assert last["masked_loss"] < first["masked_loss"]
    assert sorted(set(seen)) == [row for row in range(50) if row % 5]
    assert pretraining.held_out.tolist() == list(range(0, 50, 5))


def test_it_stops_early_and_leaves_the_best_epoch(masked_model, checkpoints, monkeypatch):
    accuracies = iter([10, 30, 20, 30, 90])
    monkeypatch.setattr(Pretraining, "_accuracy", lambda _: next(accuracies))
    changes = {"pretraining__epochs": 9, "pretraining__patience": 2}
    for _ in range(2):  # The second finds it done.
        pretraining = pretraining_on_texts(masked_model, **changes)
        pretraining.run(checkpoints, Callbacks())
        assert len(pretraining.history) == 4
        best = Checkpoints(checkpoints.folder, name="pretraining").load(2)
        for name, weight in pretraining.learner.weights.items():
            assert weight.equal(best[f"weights/{name}"])
    assert checkpoints.epochs() == []


@pytest.mark.parametrize(("minutes", "first_step"), [(5, 4), (1e-9, 6)])
def test_it_resumes_bit_for_bit(masked_model, tmp_path, checkpoints, minutes, first_step):
    whole = pretraining_on_texts(masked_model)
    whole.run(Checkpoints(Location.parse(tmp_path / "whole")), Callbacks())
    with pytest.raises(KeyboardInterrupt):
        cut = pretraining_on_texts(masked_model, runtime__checkpoint_minutes=minutes)
        cut.run(checkpoints, Steps(stop_after=5))
    resumed, steps = pretraining_on_texts(masked_model), Steps()
    resumed.run(checkpoints, steps)
    assert steps.done[0] == first_step
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)
    losses = [[m["masked_loss"] for m in run.history] for run in (resumed, whole)]
    np.testing.assert_array_equal(*losses)


def test_divergence_is_reported(masked_model, checkpoints):
    with pytest.raises(DivergedError, match="Pre-training"):
        pretraining_on_texts(masked_model, training__learning_rate=1e30).run(checkpoints, Steps())


def test_a_sentence_encoder_gets_the_same_random_head_every_time(tmp_path):
    from star_dist.encoders.masked import save_with_head

    save_tiny_encoder(tmp_path / "bare")
    for name in "ab":
        torch.rand(1)
        save_with_head(str(tmp_path / "bare"), tmp_path / name)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1
