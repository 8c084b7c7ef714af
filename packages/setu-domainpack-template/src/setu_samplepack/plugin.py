"""What the pack offers. Setu imports this at every start, so it must import no driver."""

from importlib import resources

import setu
from setu_samplepack.folder import Folder
from setu_samplepack.iban import CheckIban, IbanOptions


@setu.hookimpl
def setu_plugins() -> list[setu.PluginSpec]:
    return [
        setu.SourceSpec(
            kind="samplepack",
            spi=1,
            display_name="Samplepack drop folder",
            description="Reads the batch files in a drop folder.",
            config=Folder,
            create="setu_samplepack.source:FolderSource",  # imported on first use
            location="path",
            schemes=("samplepack",),
            policies=("resume",),
        ),
        setu.SinkSpec(
            kind="samplepack",
            spi=1,
            display_name="Samplepack drop folder",
            description="Adds batch files to a drop folder.",
            config=Folder,
            create="setu_samplepack.sink:FolderSink",
            location="path",
            schemes=("samplepack",),
            guarantee="repeatable",
        ),
        setu.OperatorSpec(
            kind="samplepack-iban",
            spi=1,
            display_name="Check IBAN",
            description="Quarantines the rows whose IBAN has the wrong shape or check digits.",
            config=IbanOptions,
            create=CheckIban,
            category="validate",
            rejects=True,
        ),
    ]


@setu.hookimpl
def setu_templates() -> list[setu.Template]:
    return [
        setu.Template(
            name="samplepack-payments",
            description="Pass on new payments, and quarantine those with a wrong IBAN.",
            document=resources.files("setu_samplepack")
            .joinpath("payments.yaml")
            .read_text("utf-8"),
        )
    ]
