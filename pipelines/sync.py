"""`labelmill sync` as a Python file, for Airflow's Beam operator, which passes only flags.

python pipelines/sync.py --runner=DirectRunner --config=JOB.yaml [--val_split=10%] [Beam options]
"""

import sys

from labelmill.cli import main
from labelmill.model.options import OPTIONS, flag_of

OUR_FLAGS = {f"--{name}": flag_of(name) for name in (*OPTIONS, "allow_shrink")}


def sync_arguments(arguments: list[str]) -> list[str]:
    """Airflow writes --snake_case=value, and repeats the flag for each item of a list."""
    words, classes = ["sync"], []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if flag == "--classes" and equals:
            classes.append(value)
        else:
            words.append(OUR_FLAGS.get(flag, flag) + equals + value)
    return [*words, f"--classes={','.join(classes)}"] if classes else words


if __name__ == "__main__":
    sys.argv[1:] = sync_arguments(sys.argv[1:])
    sys.exit(main())
