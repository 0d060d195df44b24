"""Which variables a piece of a function assigns and reads."""

import ast
from collections.abc import Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# The builtins that use up a generator at once, and whose loop can stay a loop.
FOLDS = ("sum", "any", "all", "min", "max")


def children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, but much quicker, and without leaves like `Load`."""
    found = []
    for name in node._fields:
        value: Any = getattr(node, name, None)
        if type(value) is list:
            found += [each for each in value if isinstance(each, ast.AST)]
        elif getattr(value, "_fields", None):
            found.append(value)
    return found


def walk(*nodes: ast.AST, stop: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """Like `ast.walk`, but not into the nodes of the `stop` classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, stop):
            pending += children(node)


def statements(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Those of one scope, at any depth."""
    return walk(*nodes, stop=(*SCOPES, ast.expr, ast.Assign, ast.Expr))


def assigned(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind or delete in their function."""
    return set().union(*map(_assigned, nodes))


def _assigned(node: ast.AST) -> set[str]:
    """The answer is kept on the node, since rewriting moves its parts into blocks."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, _COMPREHENSIONS):
        return {x.target.id for x in walk(node) if type(x) is ast.NamedExpr}
    if "assigns" not in vars(node):
        # A definition, an ``except ... as`` and a pattern bind a name of their own.
        own = getattr(node, "name", None) or getattr(node, "rest", None)
        inner = set() if isinstance(node, SCOPES) else assigned(*children(node))
        vars(node)["assigns"] = inner | {own} if type(own) is str else inner
    return vars(node)["assigns"]  # type: ignore[no-any-return]


def declared(kind: type[ast.Global | ast.Nonlocal], *nodes: ast.AST) -> set[str]:
    return {name for x in statements(*nodes) if isinstance(x, kind) for name in x.names}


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


def used_beyond_summing(loop: ast.AST) -> set[str]:
    """The names that are read for more than ``s += x``, ``s = s + x`` or ``s < x``.

    For those alone it makes no difference whether `s` starts as 0 or as 0.0.
    """
    harmless: set[ast.AST] = set()
    names = set()
    for node in walk(loop, stop=()):  # A node comes before its parts.
        match node:
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(same) as left)):
                harmless |= {left} if name == same else set()
            case ast.Compare(
                left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]
            ):
                harmless |= {left, right}
            case ast.Name(name, ast.Load()) if node not in harmless:
                names.add(name)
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
