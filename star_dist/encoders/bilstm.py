"""A small encoder: one bidirectional LSTM over another model's word-piece embeddings.

It is a transformers model, so that it is saved and loaded as any other backbone is.
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutput

DROPOUT = 0.1


class BiLstmConfig(transformers.PretrainedConfig):
    model_type = "star-dist-bilstm"

    def __init__(self, vocab_size: int = 1, hidden_size: int = 2, **others: Any) -> None:
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        super().__init__(**others)


class BiLstm(transformers.PreTrainedModel):
    """Adds the LSTM's states to the embeddings, so that untrained it is about their mean."""

    config_class = BiLstmConfig

    def __init__(self, config: BiLstmConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, width)
        # One bidirectional LSTM would need packed texts, and so their lengths on the host.
        self.rightwards = nn.LSTM(width, width // 2, batch_first=True)
        self.leftwards = nn.LSTM(width, width - width // 2, batch_first=True)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """torch's own initialisation stays."""

    def get_input_embeddings(self) -> nn.Embedding:
        return self.word_embeddings

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> BaseModelOutput:
        words = F.layer_norm(self.word_embeddings(input_ids), [self.config.hidden_size])
        words = F.dropout(words, DROPOUT, self.training)
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        mirrored = attention_mask.sum(dim=1, keepdim=True) - 1 - places
        mirrored = torch.where(mirrored >= 0, mirrored, places)[..., None]  # Padding stays last.
        # Under any autocast cuDNN's LSTM takes fp16, whose small gradients would need a scaler.
        with torch.autocast("cuda", enabled=False):
            leftwards = self.leftwards(words.take_along_dim(mirrored, dim=1))[0]
            states = [self.rightwards(words)[0], leftwards.take_along_dim(mirrored, dim=1)]
        return BaseModelOutput(last_hidden_state=words + torch.cat(states, dim=-1))


def over_embeddings_of(model: Any) -> BiLstm:
    """Build a BiLSTM whose weights depend on `model` alone, so that a run can resume over them."""
    embeddings = model.get_input_embeddings().weight
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        bilstm = BiLstm(BiLstmConfig(vocab_size=len(embeddings), hidden_size=embeddings.shape[1]))
    bilstm.word_embeddings.load_state_dict({"weight": embeddings})
    return bilstm


transformers.AutoConfig.register(BiLstmConfig.model_type, BiLstmConfig)
transformers.AutoModel.register(BiLstmConfig, BiLstm)
