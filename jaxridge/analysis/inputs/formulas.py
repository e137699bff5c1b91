"""R's formulas. formulaic expands the operators, once names and quoted text are out of its way."""

import ast
import re
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from jaxridge.analysis.inputs.encoders import Model
from jaxridge.analysis.inputs.expressions import Expression
from jaxridge.analysis.inputs.frames import require_columns
from jaxridge.analysis.inputs.variables import Column, Trials, Variable

MAX_TERMS = 100_000
_TEXT = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_TOKEN = re.compile(
    rf"`(?P<ticked>[^`]*)`|\bQ\(\s*(?P<quoted>{_TEXT})\s*\)|(?P<text>{_TEXT})"
    r"|(?<![\w.])(?P<name>[^\W\d][\w.]*+)(?P<call>\s*\()?(?!\s*=[^=])"
)
_ALIAS = re.compile(r"\b_\d+_\b")
_SPELLINGS = {
    r"%in%": "write a:b for a term, and I(g.isin(['a', 'b'])) for a test",
    r"%%|%/%": "write % or // inside I()",
    r"!(?!=)": "write I(flag == False)",
    r"\(1 ?\|": "there are no random effects, so write C(g)",
    r"\$": "name the column alone",
    r"\bas\.(numeric|integer|double)\(": "write x.astype(float)",
    r"\bis\.na\(": "write x.isna()",
    r"\bcut\(": "write C(np.digitize(x, [1, 5]))",
    r"\binteraction\(": "write a:b",
    r"\bordered\(": "write C(x, contr.poly)",
    r"(?<=~).*?\bcbind\(": "join terms with +",
}


def mentioned(formula: str) -> list[str]:
    """The names in a formula that could be columns."""
    return [name for token in _TOKEN.finditer(formula) for name in _candidates(token)]


def _candidates(token: re.Match[str]) -> list[str]:
    """Longest first: in a.b.mean() the column could be a.b or a."""
    if token["quoted"]:
        return [ast.literal_eval(token["quoted"])]
    if not token["name"]:
        return [] if token["text"] else [token["ticked"]]
    words = token["name"].split(".")
    return [".".join(words[:n]) for n in range(len(words) - bool(token["call"]), 0, -1)]


class _Aliases:
    """Plain aliases for columns and quoted text, so that Python can parse any name."""

    def __init__(self, frame: pd.DataFrame):
        self.frame = frame
        self.named = {str(name): name for name in frame.columns}
        self.by_text: dict[str, str] = {}  # by how it is shown
        self.shown: dict[str, str] = {}
        self.columns: dict[str, Hashable] = {}

    def substitute(self, formula: str) -> str:
        return _TOKEN.sub(self._substitute, formula).replace("^", "**")

    def alias(self, shown: str, column: str | None = None) -> str:
        alias = self.by_text.setdefault(shown, f"_{len(self.by_text)}_")
        self.shown[alias] = shown
        if column is not None:
            self.columns[alias] = self.named[column]
        return alias

    def column_alias(self, name: str) -> str:
        return self.alias(name if name.replace(".", "_").isidentifier() else f"`{name}`", name)

    def show(self, code: str) -> str:
        return _ALIAS.sub(lambda alias: self.shown.get(alias[0], alias[0]), code)

    def columns_in(self, code: str) -> dict[str, Hashable]:
        return {a: self.columns[a] for a in _ALIAS.findall(code) if a in self.columns}

    def variable(self, code: str) -> Variable:
        """A column, or an expression that has learned from the table."""
        if code in self.columns and not self.shown[code].startswith("Q("):
            return Column(self.columns[code])
        used = self.columns_in(code)
        runnable = _ALIAS.sub(lambda a: a[0] if a[0] in used else self.show(a[0]), code)
        return Expression(self.show(code), runnable, used).learn(self.frame)

    def _substitute(self, token: re.Match[str]) -> str:
        if token["text"]:
            return self.alias(repr(ast.literal_eval(token["text"])))
        name = next((name for name in _candidates(token) if name in self.named), None)
        if name is None:
            if not token["name"]:
                require_columns(self.frame, _candidates(token))
            return token[0].replace("as.factor", "factor")
        if token["quoted"]:
            return self.alias(f"Q({name!r})", name)
        return self.column_alias(name) + (token[0].removeprefix(name) if token["name"] else "")


def parse(
    formula: str, frame: pd.DataFrame, reserved: Iterable[Hashable], intercept: bool
) -> tuple[Variable, Model]:
    """The response and the model, learned on a table. A dot leaves out `reserved` columns."""
    aliases = _Aliases(frame)
    text = " ".join(aliases.substitute(formula).split())
    for pattern, advice in _SPELLINGS.items():
        if found := re.search(pattern, text):
            raise ValueError(f"a formula here has no {found[0].split()[-1].rstrip('(')}: {advice}")
    left, _, right = (side.strip() for side in text.partition("~"))
    if not (left and right):
        raise ValueError(f"a formula reads 'response ~ terms', which {formula!r} does not")
    if re.fullmatch(r"[^\W\d][\w.]*", left) and left not in aliases.columns:
        require_columns(frame, [left])
    taken = {*reserved, *aliases.columns_in(left).values()}
    others = [aliases.column_alias(str(name)) for name in frame.columns if name not in taken]
    try:
        left = ast.unparse(ast.parse(left.replace("{", "(").replace("}", ")"), mode="eval"))
        products = _expand(right, others, aliases)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        raise ValueError(f"in the formula {formula!r}: {aliases.show(cause)}") from error
    if (left,) in products:
        raise ValueError(f"{aliases.show(left)} is on both sides of the formula")
    return _response(left, aliases), _model(products, intercept, aliases)


def _response(code: str, aliases: _Aliases) -> Variable:
    call = ast.parse(code, mode="eval").body
    if not (isinstance(call, ast.Call) and getattr(call.func, "id", "") == "cbind"):
        return aliases.variable(code)
    parts = [*call.args, *(keyword.value for keyword in call.keywords)]
    if len(parts) != 2:
        raise ValueError("cbind takes successes and failures; fit other responses singly")
    return Trials(aliases.show(code), tuple(aliases.variable(ast.unparse(x)) for x in parts))


def _model(products: list[tuple[str, ...]], intercept: bool, aliases: _Aliases) -> Model:
    intercept = intercept and ("1",) in products
    products = [codes for codes in products if codes != ("1",)]
    keys = dict.fromkeys(code for codes in products for code in codes)
    variables: dict[Hashable, Variable] = {code: aliases.variable(code) for code in keys}
    offsets = tuple(code for code in keys if _is_offset(code))
    terms: dict[Hashable, tuple[Hashable, ...]] = {
        ":".join(str(variables[code].name) for code in codes): codes
        for codes in products
        if codes[0] not in offsets
    }
    used = dict.fromkeys(name for code in keys for name in aliases.columns_in(code).values())
    in_terms = {
        name for code in keys.keys() - offsets for name in aliases.columns_in(code).values()
    }
    only_offsets = tuple(name for name in used if name not in in_terms)
    return Model(pd.Index(used), variables, terms, intercept, offsets, True, only_offsets)


def _expand(right: str, others: list[str], aliases: _Aliases) -> list[tuple[str, ...]]:
    """The right side's terms, each as the codes of its variables."""
    context = {"__formulaic_variables_available__": others}
    tree = DefaultFormulaParser().get_ast(right, context=dict(context))
    if _count_terms(tree, len(others), aliases) > MAX_TERMS:
        raise ValueError(f"the formula expands to over the limit of {MAX_TERMS:,} terms")
    parsed = Formula.from_spec(right, context=context)
    if not isinstance(parsed, SimpleFormula):
        raise ValueError("a formula reads 'response ~ terms', with no | and no second ~")
    products = [tuple(factor.expr for factor in term.factors) for term in parsed]
    alone = [codes[0] for codes in products if len(codes) == 1 and _is_offset(codes[0])]
    if len(alone) != len(re.findall(r"\boffset\(", right)):
        raise ValueError("an offset is added once and by itself, as in y ~ x + offset(-z)")
    if any(len(codes) > 1 and any(code[0].isdigit() for code in codes) for codes in products):
        raise ValueError("arithmetic among the terms goes inside I(), as in I(2 * x) or I(1 / x)")
    return products


def _count_terms(node: Any, dot: int, aliases: _Aliases) -> float:
    """At least as many terms as expanding a tree makes. A name that is no column is refused."""
    count = 0.0
    while hasattr(node, "args") and node.operator.symbol in "+-" and len(node.args) == 2:
        count += _count_terms(node.args[1], dot, aliases)  # a long sum must not recurse
        node = node.args[0]
    if not hasattr(node, "args"):
        if node.kind.name == "NAME" and node.token not in aliases.columns:
            require_columns(aliases.frame, [aliases.show(node.token).strip("'")])
            raise ValueError(
                f"write `{aliases.show(node.token)[1:-1]}`, in backticks, for a column"
            )
        if node.kind.name == "VALUE" and node.token != "1":
            raise ValueError(f"arithmetic goes inside I(), as in I({node.token} * x)")
        return count + 1
    if node.operator.symbol == "**":
        power = getattr(node.args[1], "token", "")
        if not (power.isdigit() and int(power)):
            raise ValueError("a power of a column goes inside I(), as in I(x**0.5)")
        base = min(max(_count_terms(node.args[0], dot, aliases), 2), MAX_TERMS)
        return count + base ** min(int(power), 20)
    sizes = [_count_terms(argument, dot, aliases) for argument in node.args] or [dot]
    return count + (sum(sizes) + sizes[0] * sizes[1] if len(sizes) == 2 else sizes[0])


def _is_offset(code: str) -> bool:
    return code.startswith("offset(")
