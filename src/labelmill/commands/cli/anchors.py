"""labelmill anchors"""

import argparse

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.commands.cli.terminal import finding_lines, print_lines, print_result
from labelmill.model import values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding, group_findings
from labelmill.model.options import options_of
from labelmill.model.text import plural

# Anchors are fitted to boxes alone, and --size stands for --resize.
_NEEDLESS = ("masks", "missing_masks", "resize", "drop_empty", "stretch")
_OPTIONS = [*options_of("read", "prepare", without=_NEEDLESS), "seed", "max_errors", "allow_loss"]
_GRID_CELL = 32
_TINY_COUNT = 6


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "anchors",
        help="fit YOLO anchors to a dataset",
        description="Fit anchors to the boxes as the network will see them.",
    )
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a folder, file, zip or tar")
    parser.add_argument("--size", required=True, metavar="WxH", help="the network's input size")
    parser.add_argument("--count", default="9", metavar="N", help="how many; 6 for tiny YOLO (9)")
    add_options(parser, _OPTIONS)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.anchors import find_anchors

    if extras:
        raise UsageError(f"anchors does not take {extras[0]}")
    try:
        flag = "--size"
        size = values.size(arguments.size)
        flag = "--count"
        count = values.whole_number(1, 100)(arguments.count)
    except BadInputError as error:
        raise UsageError(f"{flag}: {error}") from None
    findings: list[Finding] = []
    options = given_options(arguments, [])[0]
    anchors, fit, boxes = find_anchors(arguments.sources, size, count, options, findings.append)
    if left_out := [finding for finding in findings if finding.images or finding.objects]:
        print_lines(finding_lines(group_findings(left_out)), to_stderr=True)
    groups = _tao_groups(anchors)
    cells = [[round(side / _GRID_CELL, 4) for side in anchor] for anchor in anchors]
    what = f"{plural(count, 'anchor')} for {plural(boxes, 'box')}"
    lines = [f"{what} at {size[0]}x{size[1]}: mean IoU {fit:.3f}"]
    if any(side % _GRID_CELL for side in size):
        lines.append(f"warning: YOLO needs sides that are multiples of {_GRID_CELL}")
    if groups:
        lines += ["", "TAO YOLO (tiny):" if count == _TINY_COUNT else "TAO YOLO:"]
        lines += [f'  {field}: "{shapes}"' for field, shapes in groups.items()]
    priors = ", ".join(f"{{{width:g}, {height:g}}}" for width, height in cells)
    lines += ["", "DL4J, in grid cells:", f"  double[][] priorBoxes = {{{priors}}};"]
    fitted = {"anchors": anchors, "mean_iou": fit, "size": size, "boxes": boxes}
    return print_result(fitted | {"tao": groups, "dl4j": cells}, lines, as_json=arguments.json)


def _tao_groups(anchors: list[list[float]]) -> dict[str, str]:
    count = len(anchors)
    is_tiny = count == _TINY_COUNT or (count % 3 and count % 2 == 0)
    names = ("mid", "big") if is_tiny else ("small", "mid", "big")
    if count < len(names):
        return {}
    groups = {}
    for n, name in reversed(list(enumerate(names))):
        members = anchors[n * count // len(names) : (n + 1) * count // len(names)]
        groups[f"{name}_anchor_shape"] = f"[{', '.join(f'({w:.2f}, {h:.2f})' for w, h in members)}]"
    return groups
