"""No occurrence of a flag is dropped."""

import pytest

from minigcn.cli.arguments import build_parser
from minigcn.cli.parser import Parser

COMMAND_PARSERS = next(action for action in build_parser()._actions if action.choices).choices
REQUIRED_ARGUMENTS = {
    "fit": "-o out",
    "evaluate": "m.npz",
    "explain": "m.npz --node a",
    "serve": "m.npz",
}
FLAGS_WITH_VALUES = [
    (command, action)
    for command, parser in COMMAND_PARSERS.items()
    for action in parser._actions
    if action.option_strings and action.nargs != 0
]


def test_each_repeated_flag_extends_its_list_or_is_refused(capsys):
    for command, action in FLAGS_WITH_VALUES:
        flag, (first, second, *_) = action.option_strings[-1], action.choices or "12"
        arguments = [flag, first, flag, second]
        if action.nargs in ("+", "*"):
            required = REQUIRED_ARGUMENTS.get(command, "m.npz -o out").split()
            args = COMMAND_PARSERS[command].parse_args([*required, *arguments])
            assert getattr(args, action.dest) == [first, second]
        else:
            value_count = action.nargs if isinstance(action.nargs, int) else 1
            arguments = [flag, *[first] * value_count, flag, *[second] * value_count]
            with pytest.raises(SystemExit):
                COMMAND_PARSERS[command].parse_args(arguments)
            assert f"{flag} takes one value, but is repeated" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags", ["--weight w --no-weight", "--no-weight --weight w", "--header --no-header"]
)
def test_contradictory_flags_are_refused(flags, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["fit", "-o", "m.npz", *flags.split()])
    assert "contradicts" in capsys.readouterr().err


def test_flag_may_repeat_its_value():
    flags = "fit -o m.npz --output m.npz --seed 3 --seed 3 --json --json --no-header"
    args = build_parser().parse_args(flags.split())
    assert (args.output, args.seed, args.json, args.header) == ("m.npz", 3, True, False)
    assert args.explicit_flags.keys() == {"output", "seed", "json", "header"}


def test_list_flag_contradicts_its_negation(capsys):
    parser = Parser()
    parser.add_argument("--names", nargs="+")
    parser.add_argument("--no-names", dest="names", action="store_const", const=False)
    with pytest.raises(SystemExit):
        parser.parse_args(["--no-names", "--names", "a"])
    assert "--no-names contradicts --names" in capsys.readouterr().err
