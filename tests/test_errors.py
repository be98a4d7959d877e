import json
import pickle

import pytest

from minigcn.cli.flags import format_for_command_line
from minigcn.errors import InputError, Message, Option, OptionName


@pytest.mark.parametrize(
    ("option", "argument", "flag"),
    [
        (Option("edge_type"), "edge_type=", "--edge-type"),
        (Option("directed", True), "directed=True", "--directed"),
        (Option("weight", False), "weight=False", "--no-weight"),
        (Option("batch_size", 1024), "batch_size=1024", "--batch-size 1024"),
        (Option("ignore", ["a", "b c"]), "ignore=['a', 'b c']", "--ignore a 'b c'"),
        (Option("two_sided", False), "two_sided=False", "--one-sided"),
        (Option("features"), "features=", "--features"),
        (Option("features", "columns"), "features='columns'", "--input columns"),
        (Option("missing", "-1"), "missing='-1'", "--missing=-1"),
        (Option("missing", []), "missing=[]", "--missing="),
        (OptionName("hidden_dim"), "hidden_dim", "--hidden-dim"),
        (OptionName("random_state"), "random_state", "--seed"),
    ],
)
def test_option_is_argument_in_python_and_flag_on_command_line(option, argument, flag):
    error = InputError(t"{1234:,} ids such as {'{x}'!r} are unknown. Pass {option}.")
    assert str(error) == f"1,234 ids such as '{{x}}' are unknown. Pass {argument}."
    assert format_for_command_line(error) == f"1,234 ids such as '{{x}}' are unknown. Pass {flag}."


def test_nested_message_keeps_its_flag_through_pickle():
    cause = InputError(t"pass {Option('directed', True)}")
    error = pickle.loads(pickle.dumps(InputError(t"edges.csv: {cause}")))
    assert str(error) == "edges.csv: pass directed=True"
    assert format_for_command_line(error) == "edges.csv: pass --directed"


def test_message_is_plain_text_in_json():
    assert json.dumps(Message(t"Pass {Option('directed', True)}.")) == '"Pass directed=True."'
