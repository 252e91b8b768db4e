"""Whether a corpus needs an encoder that reads other languages than English."""

from collections import Counter
from collections.abc import Sequence

from star_dist.encoders.writing_systems import CHARACTERS, MULTILINGUAL, NOTABLE_SHARE

# A tenth of short English texts are a little likelier in another language, but few are this much.
LIKELIER = 10
NO_LANGUAGE = "zxx"


def language_notice(texts: Sequence[str]) -> str | None:
    """Return what to tell the user if a real share of some texts is not English."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    others: Counter[str] = Counter()
    for text in texts:
        ranked = identifier.rank(text[:CHARACTERS])
        language, chance = ranked[0]
        if language != NO_LANGUAGE and chance > LIKELIER * dict(ranked)["en"]:
            others[language] += 1
    if others.total() < max(2, NOTABLE_SHARE * len(texts)):
        return None
    return (
        f"{others.total() / len(texts):.0%} of the texts are not in English (most are in "
        f"{others.most_common(1)[0][0]!r}), so the encoder is the multilingual {MULTILINGUAL}. "
        "To choose another, use --set encoder.name=NAME."
    )
