"""The kit asks nothing that a correct plugin cannot give."""

from dataclasses import replace

from setu_conformance import OperatorTests, SinkTests, SourceTests

from . import reference


class TestSource(reference.Harness, SourceTests):
    spec = reference.SOURCE


class TestSink(reference.Harness, SinkTests):
    spec = reference.SINK


class TestJobSink(reference.LinkingHarness, SinkTests):
    spec = replace(reference.SINK, create=reference.JobSink)


TestJobSink.registry.add(reference.SOURCE)


class TestPlainSink(reference.Harness, SinkTests):
    spec = reference.PLAIN_SINK


class TestOperator(OperatorTests):
    spec = reference.OPERATOR
    examples = reference.EXAMPLES
