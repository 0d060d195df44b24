"""Which variables a piece of a function assigns and reads."""

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# The builtins that use up a generator at once, and whose loop can stay a loop.
FOLDS = ("sum", "any", "all", "min", "max")


def walk(*nodes: ast.AST, stop: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """Like `ast.walk`, but not into the nodes of the `stop` classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, stop):
            pending += ast.iter_child_nodes(node)


def assigned(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind or delete in their function."""
    names: set[str | None] = set()
    for node in walk(*nodes, stop=SCOPES + _COMPREHENSIONS):
        if isinstance(node, ast.Name):
            names.add(None if isinstance(node.ctx, ast.Load) else node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, _COMPREHENSIONS):
            names.update(x.target.id for x in walk(node) if type(x) is ast.NamedExpr)
        else:
            names.add(getattr(node, "name", None) or getattr(node, "rest", None))
    return {name for name in names if name}


def declared(kind: type[ast.Global | ast.Nonlocal], *nodes: ast.AST) -> set[str]:
    return {name for x in walk(*nodes) if isinstance(x, kind) for name in x.names}


def parameters(arguments: ast.arguments) -> list[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    others = [arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [each.arg for each in (*positional, *others) if each]


def read(*nodes: ast.AST | None) -> set[str]:
    """The names whose values these may need, in nested functions too."""
    names: set[str] = set()
    for node in walk(*filter(None, nodes), stop=()):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return names


def captured(*nodes: ast.AST) -> set[str]:
    """The names that a nested function or a generator may read at any later time."""
    everything = list(walk(*nodes))
    used_up = {folded(node) for node in everything}
    names: set[str] = set()
    for node in everything:
        if isinstance(node, FUNCTIONS):
            body = node.body if isinstance(node.body, list) else [node.body]
            own = assigned(*body) - declared(ast.Nonlocal, *body)
            names |= read(*body) - own - set(parameters(node.args))
        elif isinstance(node, ast.ClassDef | ast.GeneratorExp) and node not in used_up:
            names |= read(node)
    return names


def folded(node: ast.AST) -> ast.expr | None:
    """The `values` of ``sum(values)`` and the like."""
    match node:
        case ast.Call(ast.Name(name), [values], []) if name in FOLDS:
            return None if isinstance(values, ast.Starred) else values
        case ast.Call(ast.Name("sum"), [values, start], []):
            starred = isinstance(values, ast.Starred) or isinstance(start, ast.Starred)
            return None if starred else values
    return None


def must_stay_in_place(*nodes: ast.AST) -> bool:
    """Whether these expressions would mean something else inside a lambda."""
    bound = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return any(
        isinstance(node, bound) or getattr(node, "is_async", False)
        for node in walk(*nodes)
    )
