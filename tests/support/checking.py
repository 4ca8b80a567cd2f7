"""Looking into the result of a check."""

import re

_RECORD_FILE = re.compile(r"([\w-]+)\.tfrecord")


def errors(result):
    return [(f.code, f.where, f.message) for f in result.findings if f.severity == "error"]


def found(result, code):
    return [finding for finding in result.findings if finding.code == code]


def by_file(result, *codes):
    """{(file, code): severity}, for records that hold one fault a file."""
    return {
        (file[1], f.code): f.severity
        for f in result.findings
        if f.code in codes and (file := _RECORD_FILE.search(f.where))
    }
