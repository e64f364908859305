"""Gather the ES modules and style sheets that a widget needs into one script or one page."""

import base64
import functools
import graphlib
import hashlib
import html
import json
import posixpath
import re
import zlib
from importlib import resources

from tensorviz.widgets.render.wire import pack

__all__ = ["STATIC", "bundle", "standalone_page"]

STATIC = resources.files("tensorviz.widgets") / "static"

_HOST = "host/host.js"
_IMPORT = re.compile(r'^((?:import|export|\}) [^"\n]*?)"(\.[\w./-]+\.js)";$', re.MULTILINE)
_DOC_COMMENT = re.compile(r"^ */\*\*(?:(?!\*/).)*\*/\n", re.MULTILINE | re.DOTALL)


@functools.cache
def bundle(entry: str) -> str:
    """Give one ES module that holds `static/<entry>`, all that it imports, and their styles.

    The style sheet of `name.js` is `name.css`. anywidget sends this text with every widget, so it
    is deflated.
    """
    sources: dict[str, str] = {}
    imports: dict[str, list[str]] = {}
    waiting = [entry, _HOST]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name] = _read(name)
            imports[name] = [
                posixpath.normpath(f"{name}/../{path}")
                for _, path in _IMPORT.findall(sources[name])
            ]
            waiting += imports[name]
    order = list(graphlib.TopologicalSorter(imports).static_order())
    sheets = dict.fromkeys(name.replace(".js", ".css") for name in [_HOST, *order])
    contents = {
        "modules": [[name, sources[name]] for name in order],
        "sheets": [_read(sheet) for sheet in sheets if (STATIC / sheet).is_file()],
    }
    packed = zlib.compress(json.dumps(contents).encode())
    arguments = entry, hashlib.sha256(packed).hexdigest()[:16], base64.b64encode(packed).decode()
    return f"{_read('host/loader.js')}\nexport default load(...{json.dumps(arguments)});\n"


def standalone_page(entry: str, state: object, title: str) -> str:
    """Give an HTML page that shows a widget with no kernel and no network."""
    script = base64.b64encode(bundle(entry).encode()).decode()
    packed = base64.b64encode(pack(state)).decode()
    return (
        (STATIC / "host/standalone.html")
        .read_text("utf-8")
        .format(title=html.escape(title), script=script, state=packed)
    )


def _read(name: str) -> str:
    return _DOC_COMMENT.sub("", (STATIC / name).read_text("utf-8"))
