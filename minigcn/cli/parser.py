"""An argument parser that uses or refuses each occurrence of a flag."""

import argparse
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """A repeated flag with a list of values extends the list. Any other must keep its value.

    The namespace's `explicit_flags` maps the `dest` of each flag that was passed to that flag.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, _Store)
        self.register("action", "store_const", _StoreConstant)
        self.register("action", "store_true", _StoreTrue)
        self.register("action", argparse.BooleanOptionalAction, _StoreBoolean)
        self.set_defaults(explicit_flags={})

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"minigcn: error: {message}. See `{self.prog} --help`.\n")


class _Store(argparse.Action):
    def get_value(self, values: Any, flag: Any) -> Any:
        return values

    def __call__(self, parser: Any, args: Any, values: Any, flag: Any = None) -> None:
        value = self.get_value(values, flag)
        if previous_flag := args.explicit_flags.get(self.dest):
            previous = getattr(args, self.dest)
            if self.nargs in ("+", "*") and isinstance(previous, list):
                value = list(dict.fromkeys(previous + value))
            elif value != previous and isinstance(value, bool) | isinstance(previous, bool):
                parser.error(f"{previous_flag} contradicts {flag}. Pass one of them")
            elif value != previous:
                parser.error(
                    f"{flag} takes one value, but is repeated, with {previous} and {value}. "
                    "Pass it once"
                )
        if flag:
            args.explicit_flags = args.explicit_flags | {self.dest: flag}
        setattr(args, self.dest, value)


class _StoreConstant(_Store):
    def __init__(self, **options: Any) -> None:
        super().__init__(nargs=0, **options)

    def get_value(self, values: Any, flag: Any) -> Any:
        return self.const


class _StoreTrue(_StoreConstant):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"const": True, "default": False} | options)


class _StoreBoolean(_Store, argparse.BooleanOptionalAction):
    def get_value(self, values: Any, flag: Any) -> bool:
        return not flag.startswith("--no-")
