"""The edits that follow from the themes that a user writes beside some categories."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from star_dist.categories.catalog import Catalog
from star_dist.taxonomy.edits import Change, NameTheme, name_key
from star_dist.taxonomy.state import Taxonomy


def theme_edits(
    wanted: Mapping[int, str], model: Catalog, seen: Taxonomy, now: Taxonomy
) -> Iterator[Change | NameTheme]:
    """Yield the edits that give categories their `wanted` themes, in place of those `seen`.

    A theme whose categories all get one new name is renamed. Any other change moves a category,
    and an empty name takes the edit back. A name means what it meant when it was seen.
    """
    shown, members = seen.own_themes(model), defaultdict[int | None, list[int]](list)
    for id in shown:
        members[seen.theme(id)].append(id)
    changed = {id: wanted[id] for id in model.ids if id in wanted}
    changed = {id: name for id, name in changed.items() if name != shown.get(id, "")}
    numbers = {name_key(name): seen.theme(id) for id, name in shown.items()}
    renamed = set[int | None]()
    for theme, ids in members.items():
        name = changed.get(ids[0], "")
        is_whole = all(changed.get(id) == name for id in ids)
        if theme is not None and is_whole and numbers.get(name_key(name), theme) == theme:
            yield NameTheme(theme=theme, name=name or None)
            renamed.add(theme)
            numbers = {key: own for key, own in numbers.items() if own != theme}
            numbers |= {name_key(name): theme} if name else {}
    # The user has not seen the themes that are newer, and may be saving the same file again.
    newer = now.first_theme_names.keys() - seen.first_theme_names.keys()
    numbers = {name_key(now.first_theme_names[theme]): theme for theme in newer} | numbers
    unused = itertools.count(len(now.first_theme_names))
    for id, name in changed.items():
        if name and seen.theme(id) in renamed:
            continue
        if name and name_key(name) not in numbers:
            numbers[name_key(name)] = theme = next(unused)
            yield NameTheme(theme=theme, name=name)
        yield Change(id=id, field="theme", value=numbers[name_key(name)] if name else None)


def foreign_themes(wanted: Mapping[int, str], model: Catalog, taxonomy: Taxonomy) -> dict[str, str]:
    """Return the `wanted` names that another coarse label has, each with the name in its place."""
    shown, coarse = taxonomy.own_themes(model), dict(zip(model.ids, model.coarse, strict=True))
    owners = {name_key(name): coarse[id] for id, name in shown.items()}
    return {
        name: shown[id]
        for id, name in wanted.items()
        if id in shown and owners.get(name_key(name), coarse[id]) != coarse[id]
    }
