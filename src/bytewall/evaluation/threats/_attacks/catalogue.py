"""The attacks by name."""

from collections.abc import Iterable

from bytewall.errors import BytewallError
from bytewall.evaluation.threats._attacks.appending import Kreuk
from bytewall.evaluation.threats._attacks.base import Attack
from bytewall.evaluation.threats._attacks.disp import Disp
from bytewall.evaluation.threats._attacks.few_byte import FewByte
from bytewall.evaluation.threats._attacks.ipr import Ipr
from bytewall.evaluation.threats._attacks.pool_aware import PoolAware

BUDGETS = (0.01, 0.03, 0.05)
FAMILIES: dict[str, type[Attack]] = {
    attack.family: attack for attack in (Kreuk, PoolAware, Disp, Ipr, FewByte)
}
PAPER_FAMILIES = ("kreuk", "disp", "ipr")


def attacks_named(families: str | Iterable[str], budgets: Iterable[float] = BUDGETS) -> list[Attack]:
    names = families.split(",") if isinstance(families, str) else families
    wanted = {name.strip().lower().replace("_", "-") for name in names} - {"", "none"}
    if unknown := wanted - FAMILIES.keys():
        raise BytewallError(f"unknown attack {min(unknown)!r}; choose from {', '.join(FAMILIES)}")
    return [
        attack(budget)
        for family, attack in FAMILIES.items()
        if family in wanted
        for budget in ([None] if attack in (Ipr, FewByte) else budgets)
    ]
