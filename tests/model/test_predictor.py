import numpy as np
import pytest
import torch

from star_dist.categories.catalog import Catalog
from star_dist.discovery.clustering import find_centroids
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.model.predictor import Predictor, save_model
from star_dist.run.prepared import Prepared
from star_dist.sections import CategorySettings
from star_dist.storage import Location
from tests.helpers import assert_same_predictions, configured, demo_rows


@pytest.mark.parametrize("kind", ["adapter", "backbone"])
def test_a_reloaded_model_assigns_alike_in_any_batch(
    tiny_encoder, tmp_path, tmp_path_factory, kind
):
    settings = configured(encoder__max_tokens=20)
    texts = [row["text"] for row in demo_rows()[:150]]
    encoder = backbone = Backbone.load(tiny_encoder, settings.encoder)
    inputs, lengths = backbone.tokenize(texts)
    if kind == "adapter":
        encoder = Adapter(16, 8, 0.2)
        inputs, lengths = backbone.embed(inputs, lengths).numpy(), np.full(150, 16)
    for weight in encoder.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    embeddings = encoder.embed(inputs, lengths).numpy()
    centroids = find_centroids(embeddings, np.arange(150) % 2, CategorySettings(count=7), 0)
    catalog = Catalog.numbered(*centroids[:2], ["1.10", "é"])
    expected = catalog.assign(embeddings)

    untrained = tmp_path_factory.mktemp("untrained")
    backbone.save(untrained / "backbone")
    save_model(
        Location.parse(tmp_path),
        encoder,
        catalog,
        settings,
        Prepared(Location.parse(untrained)),
    )
    model = Predictor.load(Location.parse(tmp_path))

    assert {file.suffix for file in tmp_path.rglob("*.*")} == {".json", ".safetensors"}
    together = model.predict([None, *texts, None])
    assert_same_predictions(together.slice(1, 150), expected)
    assert [model.predict([text])["name"][0] for text in texts] == list(expected["name"])
    for row in (
        together.to_pylist()[0],
        together.to_pylist()[-1],
        *model.predict([None]).to_pylist(),
    ):
        assert set(row.values()) == {None}
