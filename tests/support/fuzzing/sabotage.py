"""Guards of the optimiser, broken on purpose, to show that the random programs would notice."""

from dmlrt.lang import ir
from dmlrt.lang.optimiser import dead_code, effects, folding, invariants, products, sharing
from dmlrt.lang.ownership import Ownership


def _key_by_equality(self, statement, key=sharing._Sharing._key):
    """Takes 2 for 2.0, and 0.5 for 0."""
    found = key(self, statement)
    return found and tuple(part.partition(".")[0] if type(part) is str else part for part in found)


def _drop_conversion(folder, fit):
    for result in fit.results:
        folder.substitution.add(result, fit.operands[0])
    return []


def _any_operand_masks(step, masked):
    others = [each for each in step.operands if each is not masked and each.holds_memory]
    return others[0] if others and step.name in ("*", "+", "-") else None


def _never_fails(statement):
    return effects.Risk.NONE if effects.is_pure(statement) else effects.Risk.EFFECT


def _always_runs(motion, loop):
    return [], ir.literal(True)


#: What to replace, by what, and a seed whose program shows it.
SABOTAGE = {
    "hoist from loops that never run": (invariants._Motion, "_first_test", _always_runs, 217),
    "hoist ahead of prints": (invariants, "leaves_trace", lambda _: False, 44),
    "drop dead code that fails": (dead_code, "risk_of", _never_fails, 11),
    "confuse constants": (sharing._Sharing, "_key", _key_by_equality, 114),
    "skip conversions": (folding._Folder, "_fit", _drop_conversion, 69),
    "mask sums": (products, "_mask_of", _any_operand_masks, 108),
    "write to shared memory": (Ownership, "exposed_by", lambda *_: [], 36),
}
