from starlette.routing import Mount


def table_of(routes, prefix=""):
    """Yields the method and the path of each of an app's routes."""
    for route in routes:
        if isinstance(route, Mount):
            yield from table_of(route.routes, prefix + route.path)
        else:
            yield from ((method, prefix + route.path) for method in sorted(route.methods - {"HEAD"}))
