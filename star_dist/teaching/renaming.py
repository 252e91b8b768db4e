"""Keeping a category's answers with it when it gets another name."""

from dataclasses import replace

from star_dist.run.folder import RunFolder
from star_dist.teaching.answers import IGNORE, marks_of, name_key, read_stored, write_stored
from star_dist.teaching.memory import Memory


def rename_answers(run: RunFolder, old: str, new: str) -> None:
    """Give the `new` name to the answers that have the `old` one. The caller holds the lock.

    To ignore a category or to bring it back says nothing about single texts, so it changes none.
    """
    answers, memory = read_stored(run.answers), Memory.read(run)
    places = [n for n, answer in enumerate(answers) if name_key(answer.name) == name_key(old)]
    if not places or IGNORE in (name_key(old), name_key(new)):
        return
    applied = set(memory.applied)
    for place in places:
        marks, answers[place] = marks_of([answers[place]]), replace(answers[place], name=new)
        if marks <= applied:
            applied ^= marks ^ marks_of([answers[place]])
    write_stored(run.answers, answers)
    memory.applied = sorted(applied)
    memory.save(run)
