"""The webhooks and e-mail addresses that alerts go to, on the page of settings."""

from __future__ import annotations

from functools import partial

from setu_server.api.notifiers import NotifierEdit
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.forms import form_dialog
from setu_server.console.removal import ask_removal
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import box, button, card, note, text

_URL = (
    "A webhook, or mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS. It is never shown again."
)


async def notifiers(api: ApiClient) -> None:
    async def save(values: Json) -> None:
        await api.call("PUT", url_path("notifiers", values.pop("name", "")), values)
        outcome.clear()
        await listing.load()

    async def add(values: Json) -> None:
        if not (name := values.get("name", "")) or "/" in name:
            raise _wrong_name("give it a name of letters, digits, spaces, dots and dashes")
        if any(each["name"] == name for each in await api.every("/notifiers")):
            raise _wrong_name("a notifier has this name already; edit that one, or choose another")
        await save(values)

    async def test(name: str) -> None:
        try:
            await api.post(url_path("notifiers", name, "test"))
            said = f"The notifier {name} took the test alert.", "good"
        except ApiError as refusal:
            said = f"The test alert was not sent to {refusal}", "bad"
        with outcome.clear():
            note(*said)

    async def remove(name: str) -> None:
        await ask_removal(api, "notifier", name, url_path("notifiers", name), listing.load)

    def actions(each: Json) -> None:
        name = each["name"]
        edit = partial(
            form_dialog,
            f"Edit {name}",
            "Leave the URL blank to keep the saved one.",
            _schema(new=False),
            "Save",
            lambda values: save(values | {"name": name}),
            {"default": each["default"]},
        )
        with box("line"):
            button("Send a test", partial(test, name))
            button("Edit", edit)
            button("Remove", partial(remove, name))

    columns: Columns = {
        "Name": lambda each: text(each["name"], "strong"),
        "Sends to": lambda each: text(each["url"], "mono"),
        "Used": lambda each: "By default" if each["default"] else "Where a pipeline names it",
        "": actions,
    }
    with card():
        with box("line"):
            with box("wide"):
                text("Notifiers", tag="h2")
                text("Where alerts are sent: a webhook, or e-mail.", "muted small", "p")
            asking = "New notifier", "", _schema(new=True), "Add", add, {"default": True}
            button("New notifier", partial(form_dialog, *asking), "add")
        outcome = box("stack")
        nothing = partial(text, "None yet, so alerts are only shown here.", "muted")
        listing = Listing(api, "/notifiers", columns, nothing, sort={"Name": "name"})
    await listing.load()


def _wrong_name(message: str) -> ApiError:
    return ApiError(422, message, [{"message": message, "where": ["name"], "line": None}])


def _schema(*, new: bool) -> Json:
    schema = NotifierEdit.model_json_schema()
    schema["properties"]["url"]["description"] = _URL
    schema["properties"]["default"].pop("default")  # the form always gives it
    if new:
        schema["properties"] = {"name": {"type": "string"}} | schema["properties"]
        schema["required"] = ["name", "url"]
    return schema
