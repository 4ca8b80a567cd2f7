from labelmill.commands.cli.terminal import finding_lines
from labelmill.model import codes
from labelmill.model.findings import group_findings


def test_the_terminal_lists_causes_first_and_repairs_last():
    expected = [
        codes.IMAGES_RESIZED,
        codes.IMAGE_MISSING,
        codes.TOO_MANY_ERRORS,
        codes.SPLIT_LEAK,
        codes.CLASS_ABSENT,
        codes.SIZE_WRONG,
        codes.BOX_EMPTY,
        codes.BOX_CLIPPED,
        codes.ADVICE,
    ]
    counts = {codes.SIZE_WRONG: 2, codes.BOX_CLIPPED: 900}
    groups = group_findings(kind.at("here", "", count=counts.get(kind, 1)) for kind in expected)
    headings = [line for line in finding_lines(groups) if not line.startswith(" ")]
    assert [line.rpartition("[")[2][:-1] for line in headings] == [kind.code for kind in expected]
