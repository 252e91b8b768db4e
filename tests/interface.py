"""Describe what programs can rely on: flags, settings, routes and Python names.

`python -m tests.interface > tests/interface.json` records it for a release.
"""

import inspect
import json
from importlib import resources

import typer

import star_dist
from star_dist import cli
from star_dist.recipes import load_recipe

PYTHON_NAMES = (
    "fit tune recut load ask teach split audit draw_audit Model.predict Model.mentions Model.embed "
    "Model.export StarDist StarDist.fit StarDist.fit_predict StarDist.predict StarDist.transform"
)


def commands():
    """Return each command's flags by their spelling, and its arguments by their position."""
    return {
        name: {
            parameter.opts[0] if parameter.opts[0].startswith("-") else f"argument {place}": {
                "required": parameter.required,
                "repeats": parameter.multiple or parameter.nargs == -1,
                "is_switch": getattr(parameter, "is_flag", False),
                "default": parameter.default,
            }
            for place, parameter in enumerate(command.params)
        }
        for name, command in typer.main.get_command(cli.app).commands.items()
    }


def recipes():
    files = resources.files("star_dist.recipes").iterdir()
    names = sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))
    return {name: list(load_recipe(name).flat()) if name == "fast" else [] for name in names}


def signatures():
    described = {}
    for name in PYTHON_NAMES.split():
        owner, _, method = name.partition(".")
        target = getattr(getattr(star_dist, owner), method) if method else getattr(star_dist, owner)
        described[name] = {
            key: {
                "position": place if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else None,
                "default": repr(parameter.default),
            }
            for place, (key, parameter) in enumerate(inspect.signature(target).parameters.items())
        }
    return described


def routes():
    from star_dist.serving.routes import build_app

    described = build_app(None, "").openapi()
    schemas = described["components"]["schemas"]
    return {
        "methods": {path: list(methods) for path, methods in described["paths"].items()},
        "fields": {name: list(schemas[name]["properties"]) for name in ("Texts", "Prediction")},
    }


def interface():
    parts = {"commands": commands(), "recipes": recipes(), "python": signatures()}
    return json.loads(json.dumps({**parts, "routes": routes(), "names": star_dist.__all__}))


if __name__ == "__main__":
    print(json.dumps(interface(), indent=1))
