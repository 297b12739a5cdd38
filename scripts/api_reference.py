"""Generate docs/api.md from the docstrings, and report what they leave undocumented.

The source is parsed and never imported, so the page is the same whatever Python and extras are installed.
"""

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import griffe
from griffe import Attribute, Class, Function, Object
from griffe import ParameterKind as Kind

CHECKOUT = Path(__file__).resolve().parents[1]
PAGE = CHECKOUT / "docs" / "api.md"
WIDTH = 110

MODULES = [
    "postroad",
    "postroad.alembic",
    "postroad.codecs",
    "postroad.testing",
    "postroad.endpoints",
    "postroad.formats",
    "postroad.formats.cloudevents",
    "postroad.operations",
    "postroad.console",
    "postroad.django.console",
    "postroad.brokers",
    "postroad.brokers.protocol",
]

# These have no underscore because other packages of Postroad use them, but they are not for applications.
# Listing a class also hides its members, and their overrides, in public subclasses.
INTERNAL = {
    "Application",
    "Bus.application",
    "Bus.contract",
    "Bus.sender",
    "Bus.store",
    "Bus.use_polling",
    "ChaosFailure.__init__",
    "Context.__init__",
    "FolderSink.sweep",
    "Handlers.subscribe",
    "Intake.__init__",
    "Intake.accept",
    "Intake.accept_with_retry",
    "Intake.report",
    "Normalizer.__init__",
    "Process.__init__",
    "Running.__init__",
    "Store",
    "Subscription",
    "Workflow.__init__",
}

INTRODUCTION = """\
# API reference

<!-- `make docs` generates this page from the docstrings. Do not edit it. -->
<!-- fmt:off -->

Every public name, by module. The [glossary](glossary.md) defines the terms. The last section has the types
that appear in these signatures but that you do not need to import.
"""

# The kinds of docstring section that are lists, with their headings.
LISTS = {
    "parameters": "Arguments",
    "attributes": "Attributes",
    "returns": "Returns",
    "yields": "Yields",
    "raises": "Raises",
}


class Reference:
    """The page for some modules of a package, as `text`, and the gaps in their docstrings, as `problems`."""

    def __init__(self, source: Path, modules: Sequence[str]) -> None:
        self._package = griffe.load(modules[0], search_paths=[source], allow_inspection=False)
        loaded = [self._package.modules_collection[name] for name in modules]
        self._exported = {each.path for module in loaded for each in exports(module).values()}
        self._headings: dict[str, str] = {}  # by the path of each object that is on the page
        self._mentioned: dict[str, Object] = {}
        self.problems: list[str] = []
        index = "\n".join(f"- {link(name, name)}" for name in [*modules, "Supporting types"])
        blocks = [INTRODUCTION.strip(), index]
        for module in loaded:
            blocks += self._module(module)
        self.text = "\n\n".join([*blocks, *self._supporting_types()]) + "\n"

    def _module(self, module: griffe.Module) -> Iterator[str]:
        yield f"## {module.path}"
        yield from self._docstring(module)
        yield from self._members(exports(module), "###", "Also exports")

    def _supporting_types(self) -> Iterator[str]:
        found: dict[str, list[str]] = {}
        # Describing a type can mention more types.
        while paths := sorted(self._mentioned.keys() - self._headings.keys()):
            for path in paths:
                each = self._mentioned[path]
                found[f"{each.name} {path}"] = list(self._entry(each.name, each, "###"))
        yield "## Supporting types"
        for key in sorted(found):
            yield from found[key]

    def _members(self, members: dict[str, Object], level: str, also: str) -> Iterator[str]:
        """Describe each member, or link to it if it is on the page already."""
        earlier = {name: each for name, each in members.items() if each.path in self._headings}
        if earlier:
            links = [link(f"`{each.name}`", self._headings[each.path]) for each in earlier.values()]
            yield wrap(f"{also} {', '.join(links)}.")
        for name, each in members.items():
            if name not in earlier:
                yield from self._entry(name, each, level)

    def _entry(self, heading: str, item: Object, level: str) -> Iterator[str]:
        if heading in self._headings.values():
            heading = f"{heading} ({item.module.name})"
        self._headings[item.path] = heading
        yield f"{level} {heading}"
        if isinstance(item, Class):
            yield from self._class(item)
        elif isinstance(item, Function):
            yield code(self._signatures(item.name, item))
            yield from self._docstring(item, arguments=arguments(item))
        else:
            yield code([self._declaration(item)])
            yield from self._docstring(item, is_required=item.path in self._exported)

    def _class(self, cls: Class) -> Iterator[str]:
        members = public_members(cls)
        init = members.pop("__init__", None)
        # Applications do not construct supporting types. A dataclass's generated `__init__`, which has no
        # line number, only restates its fields.
        is_exported = cls.path in self._exported
        constructor = init if is_exported and isinstance(init, Function) and init.lineno else None
        documented = documented_names(cls, "attributes")
        attributes = [each for each in members.values() if is_data(each) and each.parent is cls]
        fields = [] if init and init.lineno else [each for each in attributes if each.annotation]
        bases = ", ".join(str(base) for base in cls.bases if self._is_importable(base))
        lines = [self._declaration(each) for each in attributes if each in fields or each.name in documented]
        lines += self._signatures("__init__", constructor) if constructor else []
        header = f"class {cls.name}({bases})" if bases else f"class {cls.name}"
        yield code([f"{header}:", textwrap.indent("\n".join(lines), "    ")] if lines else [header])

        names = [each.name for each in fields] + (arguments(constructor) if constructor else [])
        if constructor and constructor.docstring:
            yield from self._docstring(cls)
            yield from self._docstring(constructor, arguments=names)
        else:
            yield from self._docstring(cls, arguments=names)
        methods = {f"{cls.name}.{name}": each for name, each in members.items() if not is_data(each)}
        yield from self._members(methods, "####", "Also has")

    def _docstring(
        self, item: Object, arguments: Sequence[str] = (), is_required: bool = True
    ) -> Iterator[str]:
        if not item.docstring:
            if is_required:
                self._report(item, "has no docstring")
            return
        documented = documented_names(item, "parameters")
        if missing := [
            name for name in arguments if name not in documented | documented_names(item, "attributes")
        ]:
            self._report(item, f"does not document {', '.join(missing)}")
        if isinstance(item, Function) and (unknown := documented - set(arguments)):
            self._report(item, f"documents {', '.join(sorted(unknown))}, which it does not take")
        for section in sections(item):
            if section.kind.value in LISTS:
                yield f"**{LISTS[section.kind.value]}**"
                yield "\n".join(list_item(each) for each in section.value)
            elif isinstance(section, griffe.DocstringSectionText):
                yield section.value.strip()
            elif isinstance(section, griffe.DocstringSectionAdmonition):
                yield from (f"**{section.title}**", section.value.contents)
            else:
                self._report(item, f"has a section of {section.kind.value}, which the reference cannot show")

    def _signatures(self, name: str, function: Function) -> list[str]:
        # An overloaded function's implementation has a looser signature than those that callers see.
        return [self._signature(name, each) for each in function.overloads or [function]]

    def _signature(self, name: str, function: Function) -> str:
        parts: list[str] = []
        for each in parameters(function):
            if each.kind is Kind.keyword_only and not any(part.startswith("*") for part in parts):
                parts.append("*")
            stars = {Kind.var_positional: "*", Kind.var_keyword: "**"}.get(each.kind, "")
            annotation = f": {self._mention(each.annotation)}" if each.annotation else ""
            default = f" = {each.default}" if each.default is not None and not stars else ""
            parts.append(f"{stars}{each.name}{annotation}{default}")
        if count := sum(each.kind is Kind.positional_only for each in parameters(function)):
            parts.insert(count, "/")
        start = "".join(f"@{each.value}\n" for each in function.decorators if str(each.value) != "overload")
        start += f"{'async ' * ('async' in function.labels)}def {name}("
        end = f") -> {self._mention(function.returns)}" if function.returns and name != "__init__" else ")"
        if len(line := start + ", ".join(parts) + end) <= WIDTH - 4:
            return line
        return start + "".join(f"\n    {part}," for part in parts) + f"\n{end}"

    def _declaration(self, attribute: Attribute) -> str:
        annotation, value = attribute.annotation, attribute.value
        if is_set_in_init(attribute):
            # In `self.dead = DeadLetters(...)`, the class that is called is the attribute's type.
            annotation, value = annotation or self._class_called(value), None
        text = f"{attribute.name}: {self._mention(annotation)}" if annotation else attribute.name
        if value is None:
            return text
        return f"{text} = {self._mention(value) if str(annotation) == 'TypeAlias' else value}"

    def _class_called(self, value: object) -> griffe.Expr | None:
        is_class = isinstance(value, griffe.ExprCall) and isinstance(self._find(value.function), Class)
        return value.function if is_class else None

    def _is_importable(self, base: griffe.Expr) -> bool:
        found = self._find(base)
        return found is None or found.path in self._exported

    def _mention(self, annotation: griffe.Expr | str) -> str:
        """Return an annotation's text, and make sure that the package's types in it get an entry."""
        for part in annotation.iterate() if isinstance(annotation, griffe.Expr) else ():
            found = self._find(part)
            is_type = isinstance(found, Class) or str(getattr(found, "annotation", None)) == "TypeAlias"
            if is_type and is_public(found.name):
                self._mentioned[found.path] = found
        return str(annotation)

    def _find(self, name: object) -> Object | None:
        if isinstance(name, griffe.ExprName) and name.canonical_path.startswith(f"{self._package.name}."):
            try:
                return resolved(self._package.modules_collection[name.canonical_path])
            except (KeyError, griffe.AliasResolutionError):
                pass  # a local variable, or another package's name
        return None

    def _report(self, item: Object, problem: str) -> None:
        line = f"{item.relative_filepath}:{item.lineno or 1}: {short_name(item)} {problem}"
        if line not in self.problems:
            self.problems.append(line)


def exports(module: griffe.Module) -> dict[str, Object]:
    """The names in `__all__`, or else the public names that the module itself defines."""
    defined = [name for name, each in module.members.items() if not each.is_alias]
    found = {str(name): resolved(module[str(name)]) for name in module.exports or defined}
    # Griffe lets a submodule hide the function of the same name that the package imports from it.
    found = {name: each[name] if each.is_module else each for name, each in found.items()}
    return {name: each for name, each in found.items() if is_public(name)}


def public_members(cls: Class) -> dict[str, Object]:
    """A class's own and inherited members, including `__init__`."""
    internal = {name for base in cls.mro() if base.name in INTERNAL for name in base.members}
    members = {name: resolved(each) for name, each in {**cls.members, **cls.all_members}.items()}
    return {
        name: each
        for name, each in members.items()
        if (name == "__init__" or is_public(name))
        and name not in internal
        and short_name(each) not in INTERNAL
    }


def resolved(item: Object | griffe.Alias) -> Object:
    return item.final_target if isinstance(item, griffe.Alias) else item


def short_name(item: Object) -> str:
    return item.path.removeprefix(f"{item.module.path}.")


def is_public(name: str) -> bool:
    return not name.startswith("_") and name not in INTERNAL


def is_data(member: Object) -> bool:
    return isinstance(member, Attribute) and "property" not in member.labels


def is_set_in_init(attribute: Attribute) -> bool:
    init = attribute.parent.members.get("__init__")
    return bool(init and init.lineno and init.lineno <= attribute.lineno <= init.endlineno)


def parameters(function: Function) -> list[griffe.Parameter]:
    return [each for each in function.parameters if each.annotation or each.name not in ("self", "cls")]


def arguments(function: Function) -> list[str]:
    return [each.name for each in parameters(function)]


def sections(item: Object) -> list[griffe.DocstringSection]:
    if not item.docstring:
        return []
    return griffe.parse_google(item.docstring, warnings=False, returns_multiple_items=False)


def documented_names(item: Object, kind: str) -> set[str]:
    lists = [section.value for section in sections(item) if section.kind.value == kind]
    return {each.name.lstrip("*") for entries in lists for each in entries}


def list_item(entry: griffe.DocstringElement) -> str:
    label = entry.annotation if isinstance(entry, griffe.DocstringRaise) else entry.name
    return wrap(f"- `{label}`: {entry.description}" if label else f"- {entry.description}", indent="  ")


def wrap(text: str, indent: str = "") -> str:
    words = " ".join(text.split())
    return textwrap.fill(
        words, WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def code(lines: Sequence[str]) -> str:
    return "\n".join(["```python", *lines, "```"])


def link(text: str, heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    check = parser.parse_args().check
    reference = Reference(CHECKOUT / "src", MODULES)
    if not check:
        PAGE.write_text(reference.text, encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != reference.text:
        reference.problems.append("docs/api.md is out of date: run `make docs`")
    sys.exit("\n".join(reference.problems) or None)


if __name__ == "__main__":
    main()
