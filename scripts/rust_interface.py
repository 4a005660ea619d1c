"""Turns rustdoc's JSON into facts about a library, of which a compatible change only makes more.

So whatever may not grow is a single fact: an exhaustive enum with its variants, say.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# Traits that the compiler implements, but that stable Rust cannot name.
UNSTABLE = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}
# The standard library moves items between its private modules, so only these keep a part of a path.
AMBIGUOUS = {"Error", "Result", "Write", "Iter", "IntoIter"}


def item_of(fact: str) -> str:
    """The path of the item that a fact is about, such as `Counts::value` or `Progress.lost`."""
    return re.split(r"[^\w:.]|: ", fact)[0]


class Library:
    """A crate, with the crates whose items it re-exports."""

    def __init__(self, outer: Json, inner: list[Json]) -> None:
        self.crates = {crate["index"][str(crate["root"])]["name"]: crate for crate in inner}
        self.outer_name = outer["index"][str(outer["root"])]["name"]
        self.crates[self.outer_name] = self.crate = outer
        self.exports = list(self.walk(outer, outer["root"], ""))
        # From where an item is defined to its shortest public path.
        self.names: dict[tuple[str, ...], str] = {}
        for path, crate, item in sorted(self.exports, key=lambda it: (len(it[0]), it[0])):
            self.names.setdefault(tuple(crate["paths"][str(item["id"])]["path"]), path)

    def walk(self, crate: Json, module: int, prefix: str) -> Iterator[tuple[str, Json, Json]]:
        for number in crate["index"][str(module)]["inner"]["module"]["items"]:
            home, item = crate, crate["index"][str(number)]
            name = item["name"]
            if use := item["inner"].get("use"):
                assert not use["is_glob"], f"name each item of {use['source']}"
                name, (home, item) = use["name"], self.definition(crate, use["id"])
            if "module" in item["inner"]:
                yield from self.walk(home, item["id"], f"{prefix}{name}::")
            else:
                yield prefix + name, home, item

    def definition(self, crate: Json, number: int) -> tuple[Json, Json]:
        if str(number) in crate["index"]:
            return crate, crate["index"][str(number)]
        wanted = crate["paths"][str(number)]
        home = self.crates[wanted["path"][0]]
        for key, found in home["paths"].items():
            if (found["path"], found["kind"]) == (wanted["path"], wanted["kind"]):
                return home, home["index"][key]
        raise LookupError(wanted)

    def facts(self) -> set[str]:
        facts: set[str] = set()
        for path, crate, item in self.exports:
            self.crate = crate
            facts.update(self.describe(path, item))
        return facts

    def items(self, numbers: list[int | None]) -> list[Json]:
        return [self.crate["index"][str(number)] for number in numbers if number is not None]

    def describe(self, path: str, item: Json) -> Iterator[str]:
        [(kind, body)] = item["inner"].items()
        if kind == "function":
            yield path + self.signature(body)
            if body["header"]["is_const"]:
                yield f"{path} is const"
        elif kind in ("constant", "assoc_const"):
            yield f"{path}: const {self.type(body['type'])}"
        elif kind == "type_alias":
            yield f"{path}{self.generics(body['generics'])} = {self.type(body['type'])}"
        elif kind == "variant":
            yield f"{path} is a variant"
            yield from self.fields(path, item, body["kind"])
        elif kind in ("struct", "enum"):
            yield f"{path}{self.generics(body['generics'])} is a type"
            if kind == "struct":
                yield from self.fields(path, item, body["kind"])
            else:
                yield from self.variants(path, item, body)
            for block in self.items(body["impls"]):
                yield from self.implementation(path, block["inner"]["impl"])
        else:
            sys.exit(f"{path}: scripts/rust_interface.py cannot yet describe a {kind}")

    def variants(self, path: str, item: Json, enum: Json) -> Iterator[str]:
        variants = self.items(enum["variants"])
        for variant in variants:
            yield from self.describe(f"{path}::{variant['name']}", variant)
        if "non_exhaustive" not in item["attrs"]:
            yield f"{path} is exactly {' | '.join(sorted(it['name'] for it in variants))}"

    def fields(self, path: str, item: Json, shape: Json | str) -> Iterator[str]:
        if isinstance(shape, str):
            numbers, has_private, brackets = [], False, "  "
        elif "tuple" in shape:
            numbers, has_private, brackets = shape["tuple"], None in shape["tuple"], "()"
        else:
            [named] = shape.values()
            numbers, has_private, brackets = named["fields"], named["has_stripped_fields"], "{}"
        fields = self.items(numbers)
        for field in fields:
            yield f"{path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        if not has_private and "non_exhaustive" not in item["attrs"]:
            names = ", ".join(sorted(field["name"] for field in fields))
            yield f"{path} has no fields" + f" but {brackets[0]}{names}{brackets[1]}" * bool(fields)

    def implementation(self, path: str, block: Json) -> Iterator[str]:
        trait, members = (
            block["trait"],
            self.items(block["items"] if not block["blanket_impl"] else []),
        )
        if trait is None:
            for member in members:
                yield from self.describe(f"{path}::{member['name']}", member)
        elif not (block["blanket_impl"] or block["is_negative"]):
            if trait["path"].split("::")[-1] in UNSTABLE:
                return
            types = [it for it in members if "assoc_type" in it["inner"]]
            text = self.path(trait) + "".join(
                f", {it['name']} = {self.type(it['inner']['assoc_type']['type'])}" for it in types
            )
            subject = self.type(block["for"])
            yield f"{subject} implements {text}{self.conditions(block['generics'])}"

    def signature(self, function: Json) -> str:
        sig, generics = function["sig"], function["generics"]
        inputs = [
            ("self: " if name == "self" else "") + self.type(it) for name, it in sig["inputs"]
        ]
        text = f"{self.generics(generics)}({', '.join(inputs)})"
        text += f" -> {self.type(sig['output'])}" if sig["output"] else ""
        text += self.conditions(generics)
        marks = [mark for mark in ("unsafe", "async") if function["header"][f"is_{mark}"]]
        return text + "".join(f", {mark}" for mark in marks)

    def generics(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            detail = parameter["kind"].get("type", {})
            if not detail.get("is_synthetic"):
                bounds = f": {self.bounds(detail['bounds'])}" if detail.get("bounds") else ""
                default = f" = {self.type(detail['default'])}" if detail.get("default") else ""
                parts.append(parameter["name"] + bounds + default)
        return f"<{', '.join(parts)}>" if parts else ""

    def conditions(self, generics: Json) -> str:
        bounds = [it["bound_predicate"] for it in generics["where_predicates"]]
        return "".join(
            f" where {self.type(it['type'])}: {self.bounds(it['bounds'])}" for it in bounds
        )

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for bound in bounds:
            if trait := bound.get("trait_bound"):
                parts.append("?" * (trait["modifier"] == "maybe") + self.path(trait["trait"]))
            elif "use" in bound:
                captured = [name for capture in bound["use"] for name in capture.values()]
                parts.append(f"use<{', '.join(captured)}>")
            else:
                parts.append(bound["outlives"])
        return " + ".join(parts)

    def path(self, path: Json) -> str:
        defined = tuple(self.crate["paths"][str(path["id"])]["path"])
        if defined in self.names:
            name = self.names[defined]
        elif defined[0] in ("std", "core", "alloc"):
            name = f"{defined[1]}::{defined[-1]}" if defined[-1] in AMBIGUOUS else defined[-1]
        else:
            # Users cannot name it, or it ties this crate's version to another's.
            name = f"FOREIGN {'::'.join(defined)}"
        return name + self.arguments(path["args"])

    def arguments(self, arguments: Json | None) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            output = f" -> {self.type(call['output'])}" if call["output"] else ""
            return f"({', '.join(map(self.type, call['inputs']))}){output}"
        angled = arguments["angle_bracketed"]
        parts = [it.get("lifetime") or self.type(it["type"]) for it in angled["args"]]
        for constraint in angled["constraints"]:
            parts.append(
                f"{constraint['name']} = {self.type(constraint['binding']['equality']['type'])}"
            )
        return f"<{', '.join(parts)}>" if parts else ""

    def type(self, written: Json) -> str:
        [(kind, body)] = written.items()
        match kind:
            case "resolved_path":
                return self.path(body)
            case "generic" | "primitive":
                return str(body)
            case "tuple":
                return f"({', '.join(map(self.type, body))})"
            case "slice":
                return f"[{self.type(body)}]"
            case "array":
                return f"[{self.type(body['type'])}, {body['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(body)}"
            case "dyn_trait":
                return "dyn " + " + ".join(self.path(it["trait"]) for it in body["traits"])
            case "borrowed_ref":
                lifetime = f"{body['lifetime']} " if body["lifetime"] else ""
                return f"&{lifetime}{'mut ' * body['is_mutable']}{self.type(body['type'])}"
            case "raw_pointer":
                return f"*{'mut' if body['is_mutable'] else 'const'} {self.type(body['type'])}"
            case "qualified_path":
                return f"{self.type(body['self_type'])}::{body['name']}"
        sys.exit(f"scripts/rust_interface.py cannot yet describe a {kind}")
