"""A verdict as JUnit XML, which CI servers display."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from brokerlab.reports import tables
from brokerlab.scenarios.result import Result

_OUTCOMES = {"pass": None, "fail": "failure", "unknown": "error"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def document(result: Result, systems: Sequence[tables.SystemTables] = ()) -> str:
    """One test case: a failure if the run failed, and an error if its verdict is unknown."""
    outcome = _OUTCOMES[result["verdict"]]
    timed = {"name": result["name"], "time": str(result["duration_s"])}
    counts = {f"{kind}s": str(int(outcome == kind)) for kind in ("failure", "error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", timed | counts, tests="1", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in tables.figures(result, systems).items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=str(value))
    case = ElementTree.SubElement(suite, "testcase", timed, classname="brokerlab")
    if outcome:
        headline = result["reasons"][0].splitlines()[0]
        ElementTree.SubElement(case, outcome, message=headline).text = "\n".join(result["reasons"])
    ElementTree.SubElement(case, "system-err").text = "\n".join(result["warnings"])
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
