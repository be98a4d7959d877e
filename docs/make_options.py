"""Write options.md, and the reference of commands.md, from the source.

Usage: python docs/make_options.py
"""

import inspect
import re
from pathlib import Path

import minigcn
from minigcn.cli.arguments import MODEL_OPTIONS, build_parser
from minigcn.estimators.option_docs import describe_options

PAGE = Path(__file__).with_name("options.md")
COMMANDS_PAGE = PAGE.with_name("commands.md")
REFERENCE_HEADING = "## Reference\n"
GROUPS = {
    "Classifiers": minigcn.NodeClassifier,
    "Regressors": minigcn.NodeRegressor,
    "Whole graphs": minigcn.GraphRegressor,
    "Labels on edges": minigcn.EdgeRegressor,
    "Links": minigcn.LinkPredictor,
}
INTRODUCTION = """# Options

`help(minigcn.NodeClassifier)` and `help(minigcn.read_tables)` show this same text. An option that
is left at `"auto"` takes a value that suits the model, the task and the data. After `fit`,
`settings_` shows what it became.
"""


def build_page():
    sections = {"Every estimator": describe_options(minigcn.NodeEmbedder)}
    for title, estimator in GROUPS.items():
        listed = {name for options in sections.values() for name in options}
        sections[title] = {
            k: text for k, text in describe_options(estimator).items() if k not in listed
        }
    for title, function in (
        ("Tables", minigcn.read_tables),
        ("Export", minigcn.NodeClassifier.to_onnx),
    ):
        arguments = inspect.getdoc(function).split("Args:")[1]
        sections[title] = dict(re.findall(r"\n    (\w+): (.*(?:\n {8}.*)*)", arguments))
    lines = [INTRODUCTION]
    for title, options in sections.items():
        lines += [f"## {title}\n", "| option | meaning |", "|---|---|"]
        lines += [f"| `{name}` | {' '.join(text.split())} |" for name, text in options.items()]
        lines += [""]
    return "\n".join(lines)


def build_commands_page():
    """Return commands.md, with everything below its last heading generated from the parser."""
    parsers = build_parser()._subparsers._group_actions[0].choices
    lines = ["`python docs/make_options.py` writes this section from the parser.\n"]
    lines += ["| command | what it does |", "|---|---|"]
    commands_of_flag, model_flags = {}, []
    for name, parser in parsers.items():
        lines.append(f"| `{name}` | {parser.description.splitlines()[0]} |")
        for action in parser._actions:
            flags = ", ".join(f"`{flag}`" for flag in action.option_strings or [action.metavar])
            if action.dest in MODEL_OPTIONS:
                model_flags.append(flags)
            elif action.dest != "help":
                choices = "" if action.metavar else ", ".join(action.choices or ())
                meaning = f"{action.help} ({choices})" if choices else action.help
                commands_of_flag.setdefault((flags, meaning), []).append(f"`{name}`")
    lines += ["\n| flag | for | meaning |", "|---|---|---|"]
    table_commands = next(v for (flags, _), v in commands_of_flag.items() if flags == "`--edges`")
    for (flags, meaning), commands in commands_of_flag.items():
        scope = "all with tables" if commands == table_commands else ", ".join(commands)
        lines.append(
            f"| {flags} | {'all' if len(commands) == len(parsers) else scope} | {meaning} |"
        )
    lines.append(
        "\nEvery command but `demo` and `check-gpu` reads tables. The other flags of `fit` are the "
        "[options](options.md) of the same names, and `minigcn fit --help` gives their defaults:\n"
        f"{', '.join(model_flags)}.\n"
    )
    prose = COMMANDS_PAGE.read_text("utf-8").partition(REFERENCE_HEADING)[0]
    return "\n".join([prose + REFERENCE_HEADING, *lines])


if __name__ == "__main__":
    PAGE.write_text(build_page(), "utf-8")
    COMMANDS_PAGE.write_text(build_commands_page(), "utf-8")
