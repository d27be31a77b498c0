"""Turns objects into what a notebook would show: text, an image, and other forms by MIME type."""

from __future__ import annotations

import contextlib
import io
import json
import math
import sys
import types
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any

LONGEST_SIDE = 2000  # pixels; models refuse or shrink larger images
LEAST_TEXT = 200
TABLE = "application/vnd.mitten.table+json"
IMAGES = ("image/png", "image/jpeg")
METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
    "application/pdf": "_repr_pdf_",
}
# Stands for a form that is known not to fit, and so was not made.
TOO_LARGE = object()


def clip(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    half = size // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters omitted ...]\n{text[-half:]}"


def encode(value: object) -> bytes:
    # The escape for a lone surrogate is JSON's too.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def is_a(value: object, module: str, name: str) -> bool:
    """Tests for a package's class without importing the package."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def ask(value: Any, method: str, **arguments: object) -> Any:
    """Calls a display method. Asking the class spares mocks, and classes that are shown themselves."""
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        answer = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:  # noqa: BLE001
        print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None
    return answer[0] if isinstance(answer, tuple) and answer else answer


def plain(value: Any, room: int) -> Any:
    """Returns value as JSON can hold it, or TOO_LARGE if it has more parts than room has bytes."""
    left = room

    def convert(value: Any) -> Any:
        nonlocal left
        left -= 1 + (len(value) if isinstance(value, (str, bytes)) else 1)
        if left < 0:
            raise OverflowError
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if value is None or isinstance(value, (str, int)):
            return value
        if isinstance(value, dict):
            return {str(key): convert(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [convert(item) for item in value]
        if isinstance(value, bytes):
            return base64(value)
        if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
            return None
        if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
            if value.size > left:
                raise OverflowError
            return convert(value.tolist())
        return convert(ask(value, "isoformat") or str(value))

    try:
        return convert(value)
    except (OverflowError, RecursionError):
        return TOO_LARGE


def plotly_forms(figure: Any) -> dict[str, Any]:
    plotly = __import__("plotly.io").io
    return {
        "text/html": plotly.to_html(figure, full_html=False, include_plotlyjs="cdn"),
        "application/vnd.plotly.v1+json": json.loads(plotly.to_json(figure)),
    }


class Displays:
    """Collects what one call shows, within the supervisor's bounds."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self.setup = setup
        self.room, self.rich = 0, False
        self.clear()

    def clear(self) -> None:
        self.shown: list[dict[str, Any]] = []
        self.figures: list[Any] = []
        self.images = self.omitted = 0
        self.text_room: int = self.setup["text"]

    def take(self) -> dict[str, Any]:
        taken = {"displays": self.shown, "omitted": self.omitted}
        self.clear()
        return taken

    def full(self) -> bool:
        return bool(len(self.shown) >= self.setup["displays"])

    def display(self, *values: Any, raw: bool = False, **options: Any) -> Any:
        """Shows each value in the call's result, in every form that it offers."""
        for value in values:
            if self.full():
                self.omitted += 1
                continue
            forms = dict(value) if raw else self.forms(value)
            if forms is not None:
                text = forms.pop("text/plain", "" if raw else None)
                self.add(forms, repr(value) if text is None else str(text))
        handle = getattr(sys.modules.get("IPython.display"), "DisplayHandle", None)
        return handle() if handle and options.get("display_id") else None

    def result(self, value: object) -> None:
        """Shows the last expression's value, if it has more than its text."""
        try:
            forms = self.forms(value) or {}
            forms.pop("text/plain", None)
            if forms:
                self.add(forms, "", main=True)
        except Exception as error:  # noqa: BLE001
            # The code itself has not failed.
            print(f"the value is shown only as text: {error!r}", file=sys.stderr)

    def forms(self, value: Any) -> dict[str, Any] | None:
        """Returns None for a value that has displayed itself."""
        if is_a(value, "matplotlib.figure", "Figure"):
            return {"image/png": self.draw(value)}
        if is_a(value, "PIL.Image", "Image"):
            return {"image/png": self.shrink(value)}
        if is_a(value, "plotly.basedatatypes", "BaseFigure"):
            return plotly_forms(value)
        if callable(getattr(type(value), "_ipython_display_", None)):
            ask(value, "_ipython_display_")
            return None
        bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
        forms = dict(bundle) if isinstance(bundle, dict) else {}
        for kind, method in METHODS.items():
            if kind not in forms:
                forms[kind] = ask(value, method)
        if is_a(value, "pandas", "DataFrame") and value.columns.is_unique:
            fits = 2 * value.size <= self.room
            forms[TABLE] = value.to_dict("list") if fits else TOO_LARGE
        elif self.rich and type(value) in (dict, list):
            forms["application/json"] = value
        return {kind: data for kind, data in forms.items() if data is not None}

    def add(self, forms: dict[str, Any], text: str, main: bool = False) -> None:
        if self.full():
            self.omitted += 1
            return
        text = clip(text, max(self.text_room // 2, LEAST_TEXT))
        self.text_room -= len(text)
        shown: dict[str, Any] = {"main": main, "text": text, "forms": []}
        images = [forms.pop(kind) for kind in IMAGES if kind in forms]
        if images:
            shown["image"] = self.image(images[0])
        for kind, data in forms.items():
            if data is not TOO_LARGE:
                data = plain(data, self.room)
            size = math.inf if data is TOO_LARGE else len(encode(data))
            form = {"type": clip(str(kind), LEAST_TEXT)}
            if size <= self.room:
                form["data"], self.room = data, self.room - int(size)
            shown["forms"].append(form)
        self.shown.append(shown)

    def image(self, data: Any) -> str | None:
        if isinstance(data, str):
            data = a2b_base64(data)
        if isinstance(data, bytes) and len(data) > self.setup["image"]:
            with contextlib.suppress(ImportError, OSError):
                data = self.shrink(__import__("PIL.Image").Image.open(io.BytesIO(data)))
        if (
            not isinstance(data, bytes)
            or len(data) > self.setup["image"]
            or self.images >= self.setup["images"]
        ):
            self.omitted += 1
            return None
        self.images += 1
        return base64(data)

    def png(self, save: Callable[[io.BytesIO, int], object]) -> object:
        """Saves an image ever smaller, until it fits."""
        if self.images < self.setup["images"]:
            for divisor in (1, 2, 4, 8):
                file = io.BytesIO()
                save(file, divisor)
                if file.tell() <= self.setup["image"]:
                    return file.getvalue()
        return TOO_LARGE

    def shrink(self, image: Any) -> object:
        def save(file: io.BytesIO, divisor: int) -> None:
            fits = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
            small = image.copy() if fits else image.convert("RGB")
            side = max(min(LONGEST_SIDE, max(image.size)) // divisor, 1)
            small.thumbnail((side, side))
            small.save(file, "PNG")

        return self.png(save) if min(image.size) > 0 else None

    def draw(self, figure: Any) -> object:
        dpi = min(figure.dpi, LONGEST_SIDE / max(figure.get_size_inches()))
        png = self.png(
            lambda file, divisor: figure.savefig(
                file, format="png", dpi=dpi / divisor, bbox_inches="tight"
            )
        )
        figure.stale = False  # until the code changes it again
        self.figures.append(figure)
        return png

    def close_figure(self, figure: Any) -> None:
        sys.modules["matplotlib.pyplot"].close(figure)
        if figure.stale or figure not in self.figures:
            self.display(figure)

    def close_figures(self) -> None:
        """Shows pyplot's open figures, as a notebook does at the end of a cell."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and hasattr(pyplot, "close"):
            for number in pyplot.get_fignums():
                self.close_figure(pyplot.figure(number))


class Hooks:
    """Leads other packages' ways of showing things to display(), as each is imported."""

    def __init__(self, displays: Displays) -> None:
        self.displays = displays
        self.patches: dict[str, Callable[[Any], None]] = {
            "matplotlib.backend_bases": self.matplotlib,
            "PIL.Image": self.pillow,
            "plotly.io._renderers": self.plotly,
            "IPython.core.display_functions": self.ipython,
            "IPython.core.display": self.ipython,  # before version 8
        }

    def find_spec(self, name: str, path: Any, target: object = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name in self.patches else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: types.ModuleType) -> None:
            load(module)
            self.patches[name](module)

        vars(spec.loader)["exec_module"] = load_and_patch
        return spec

    def matplotlib(self, module: Any) -> None:
        close = self.displays.close_figure
        module.FigureManagerBase.show = lambda manager: close(manager.canvas.figure)

    def pillow(self, module: Any) -> None:
        module.Image.show = lambda image, *_, **__: self.displays.display(image)

    def plotly(self, module: Any) -> None:
        def show(fig: Any, *_: object, **__: object) -> None:
            self.displays.add(plotly_forms(fig), "<a plotly figure>")

        module.show = show

    def ipython(self, module: Any) -> None:
        display = self.displays.display
        vars(module).update(
            display=display,
            publish_display_data=lambda data, *_, **__: display(data, raw=True),
            clear_output=lambda wait=False: None,
        )
