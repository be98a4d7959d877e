"""Print synthetic rows and their expected predictions: python sample.py MODEL.onnx > SAMPLE.json"""

import json
import sys

from minigcn.cli.flags import format_for_command_line
from minigcn.runtime import open_model
from minigcn.runtime.sample import generate_sample

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        print(json.dumps(generate_sample(open_model(sys.argv[1])), indent=1))
    except Exception as error:
        sys.exit(f"error: {format_for_command_line(error)}")
