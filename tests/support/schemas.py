"""Makes example values from a JSON Schema, which between them have each field and each branch of a union."""


def examples(schema, text):
    """Yields the least valid value first. `text(key)` gives the value of each free string."""
    visited = set()

    def resolved(node):
        return resolved(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    def values(node, key, depth):
        if not isinstance(node, dict) or depth > 12:
            yield text(key)
            return
        name, node = node.get("$ref"), resolved(node)
        found = of_node(node, key, depth + 1)
        if name in visited:  # its branches are in earlier examples
            yield next(found)
        else:
            visited.update([name] if name else ())
            yield from found

    def least(node, key, depth):
        before = set(visited)
        value = next(values(node, key, depth))
        visited.intersection_update(before)
        return value

    def of_node(node, key, depth):
        if branches := node.get("anyOf") or node.get("oneOf"):
            for branch in branches:
                yield from values(branch, key, depth) if branch.get("type") != "null" else ()
        elif "const" in node or "enum" in node:
            yield node["const"] if "const" in node else node["enum"][0]
        elif node.get("type") == "array":
            yield from ([item] for item in values(node.get("items"), key, depth))
        elif fields := node.get("properties"):
            needed = [name for name in fields if name in node.get("required", ()) or "const" in fields[name]]
            base = {name: least(fields[name], name, depth) for name in needed}
            yield base
            for name, field in fields.items():
                yield from (
                    base | {name: each} for each in values(field, name, depth) if base.get(name) != each
                )
        elif node.get("type") == "object":
            yield {"note": text("note")}
        else:
            yield {"integer": 1, "number": 1, "boolean": False}.get(node.get("type"), text(key))

    return values(schema, "", 0)
