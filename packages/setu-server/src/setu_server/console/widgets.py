"""The small pieces that pages are made of. Whatever they are given is shown as text."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from nicegui import ui
from nicegui.elements.mixins.text_element import TextElement

from setu_server.console.client import ApiError, Json
from setu_server.console.remedies import in_console_words

Action = Callable[[], Any]

_TONES = {
    **dict.fromkeys(("succeeded", "equal", "repaired", "active", "resolved"), "good"),
    **dict.fromkeys(("failed", "interrupted", "different", "tripped", "broken", "open"), "bad"),
    **dict.fromkeys(("cancelled", "cancelling", "acknowledged"), "warn"),
    **dict.fromkeys(("partial", "changing", "retrying", "retry", "postponed", "warning"), "warn"),
    **dict.fromkeys(("healthy", "alive"), "good"),
    **dict.fromkeys(("failing", "stopped", "silent"), "bad"),
    **dict.fromkeys(("running", "queued"), "busy"),
}
_DESTROYS = "Remove", "Revoke", "Discard", "Reset", "Begin again"


def box(classes: str = "", tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def text(value: object, classes: str = "", tag: str = "div") -> TextElement:
    return TextElement(tag=tag, text=str(value)).classes(classes)


def sentence(message: object) -> str:
    """Setu's messages start in lower case; a name or a path at the start stays as it is."""
    first, space, rest = in_console_words(str(message)).partition(" ")
    plain = first.isalpha() and first.islower() and not rest.startswith(("is ", "has ", "option "))
    return (first.capitalize() if plain or first in ("there", "it") else first) + space + rest


def full_sentence(message: object) -> str:
    words = sentence(message)
    return words if words.endswith(("?", ".")) else f"{words}."


def duration(seconds: float, precise: int = 1) -> str:
    for size, unit in (86400, "d"), (3600, "h"), (60, "min"):
        if seconds >= size:
            return f"{seconds / size:.{precise}f} {unit}"
    return f"{seconds:.{precise}f} s"


def size(count: float) -> str:
    for shift, unit in (40, "TB"), (30, "GB"), (20, "MB"), (10, "kB"):
        if count >= 1 << shift:
            return f"{round(count / (1 << shift), 1):g} {unit}"
    return f"{count:.0f} B"


def relative_time(stamp: str | None, *, seconds: bool = False) -> None:
    """A moment, which the browser writes in its own zone: `Today 14:05`. See `times.js`."""
    if stamp:
        box("seconds" * seconds, "time").props["datetime"] = datetime.fromisoformat(
            stamp
        ).isoformat()
    else:
        text("—", "muted")


def status(word: str) -> None:
    text(word.capitalize(), f"badge dot {_TONES.get(word, '')}", "span")


def note(message: object, tone: str = "bad") -> ui.element:
    return text(sentence(message), f"note {tone}").props("role=alert")


def heading(title: str, about: str = "", state: str | ui.element = "") -> ui.element:
    """What is made inside it becomes the page's actions. `state` goes beside the title."""
    with box("line", "header") as made, box("title"):
        with box("line") as top:
            text(title, tag="h1")
            if isinstance(state, ui.element):
                state.move(top)
            elif state:
                status(state)
        if about:
            text(about, "muted", "p")
    return made


def card(title: str = "", about: str = "") -> ui.element:
    with box("card stack", "section") as made:
        if title:
            with box():
                text(title, tag="h2")
                if about:
                    text(about, "muted small", "p")
    return made


def tile(label: str, value: object, tone: str = "", target: str = "") -> None:
    with ui.link(target=target).classes("card") if target else box("card"):
        text(label, "muted small")
        text(f"{value:,}" if isinstance(value, int) else value, f"figure {tone if value else ''}")


def empty(icon: str, title: str, about: str) -> ui.element:
    with box("empty") as made:
        ui.icon(f"o_{icon}")
        text(title, tag="h2")
        text(about, "muted", "p")
    return made


def with_error_notice(action: Action) -> Callable[[], Awaitable[None]]:
    """A handler that tells of a refusal."""

    async def handle() -> None:
        client = ui.context.client
        try:
            with client:  # the control that was used may be gone before the action ends
                if inspect.iscoroutine(result := action()):  # awaiting a dialog would open it
                    await result
        except ApiError as refusal:
            with client:
                if refusal.status == 401:
                    ui.run_javascript("signInAgain()")
                else:
                    ui.notify(
                        sentence(refusal), color="red-9", close_button="Close", timeout=20_000
                    )

    return handle


def keep_fresh(refresh: Callable[[], Awaitable[object]], seconds: float = 3) -> None:
    """Call it again and again while this place is on the page. The page tells of a refusal."""
    warnings: list[ui.element] = []

    async def again() -> None:
        try:
            await refresh()
        except ApiError as refusal:
            if not warnings:
                why = "you are signed out" if refusal.status == 401 else refusal
                with ui.context.client.content:
                    warnings.append(note(f"This page is out of date: {why}", "warn stale"))
        else:
            while warnings:
                warnings.pop().delete()

    ui.timer(seconds, again, immediate=False)


async def live(
    fetch: Callable[[], Awaitable[Any]], draw: Callable[[Any], object], seconds: float = 3
) -> Callable[[], Awaitable[None]]:
    """Draw what is fetched here, now and whenever it has changed. Gives what looks at once."""
    shown = [object()]

    async def refresh() -> None:
        if (found := await fetch()) != shown[0] and not place.is_deleted:
            shown[0] = found
            place.clear()
            with place:
                draw(found)

    keep_fresh(refresh, seconds)
    place = box("stack")
    await refresh()
    return refresh


def button(label: str, action: Action | None = None, icon: str = "", look: str = "") -> ui.button:
    """It spins, and takes no second click, until its action ends."""
    made = ui.button(label, icon=(icon and f"o_{icon}") or None, color=None).classes(look)

    async def click() -> None:
        if action and not made.props.get("loading"):
            made.props("loading")
            await with_error_notice(action)()
            if not made.is_deleted:
                made.props(remove="loading")

    return made.props("unelevated no-caps").on_click(click)


def icon_button(icon: str, label: str, action: Action | None = None) -> ui.button:
    made = button("", action, icon, "quiet")
    made.props.update({"aria-label": label, "title": label})
    return made


def link_button(label: str, target: str, icon: str = "", look: str = "") -> None:
    button(label, None, icon, look).props["href"] = target


@contextmanager
def dialog(title: str, about: str = "") -> Iterator[ui.dialog]:
    """Opens at once, and is deleted when closed. A click beside it loses nothing."""
    with ui.context.client.content, ui.dialog(value=True) as made, card(title, about):
        made.props("no-backdrop-dismiss transition-duration=100").on("hide", made.delete)
        made.props["aria-label"] = title
        yield made


def dialog_buttons(opened: ui.dialog) -> ui.element:
    with box("line justify-end foot") as made:
        button("Cancel", opened.close, look="quiet")
    return made


def confirm(title: str, about: str, label: str, action: Callable[[], Awaitable[Any]]) -> None:
    async def agreed() -> None:
        await action()
        opened.close()

    with dialog(title) as opened:
        text(about, "muted", "p")
        with dialog_buttons(opened):
            button(label, agreed, look="primary" + " danger" * (label in _DESTROYS))


def tabs(choices: dict[str, str], current: str, counts: Mapping[str, int] | None = None) -> None:
    """Links, by their labels."""
    with box("tabs"):
        for label, target in choices.items():
            with ui.link(label, target).props("aria-current=page" * (label == current)):
                if counts:
                    text(f"{counts[label]:,}", "count", "span")


def switches(
    place: ui.element, labels: Sequence[str], current: str, show: Callable[[str], Any]
) -> None:
    """Tabs that change a part of the page."""
    with place.clear():
        for label in labels:
            made = text(label, tag="button").props("aria-current=true" * (label == current))
            made.on("click", with_error_notice(partial(show, label)))


def palette(title: str, plugins: Sequence[Json], choose: Callable[[Json], Any]) -> None:
    """A dialog of plugins, by category."""

    def pick(plugin: Json) -> Any:
        opened.close()
        return choose(plugin)

    with dialog(title) as opened:
        for category in dict.fromkeys(sorted(each["category"] for each in plugins)):
            with box("stack close"):
                text("API" if category == "api" else category.capitalize(), "muted", "h3")
                with box("columns palette"):
                    for each in (each for each in plugins if each["category"] == category):
                        with box("choice", "button").on(
                            "click", with_error_notice(partial(pick, each))
                        ) as b:
                            b.props["title"] = each["description"]
                            text(each["display_name"], "strong")
                            text(each["description"], "muted small")
        dialog_buttons(opened)
