"""The attacks by name. To add one, subclass `Attack` and list it here."""

from collections import Counter
from collections.abc import Iterable

from bytewall.attacks._attacks.appending import Kreuk, PoolAware
from bytewall.attacks._attacks.borrowing import BenignContent, FalseAlarm, Flood
from bytewall.attacks._attacks.combined import Combined
from bytewall.attacks._attacks.disp import Disp
from bytewall.attacks._attacks.few_byte import FewByte
from bytewall.attacks._attacks.ipr import Ipr
from bytewall.attacks._attacks.layout import DosHeader, Shift, Slack
from bytewall.attacks._attacks.removal import Removal
from bytewall.attacks.attack import Attack
from bytewall.errors import BytewallError

BUDGETS = (0.01, 0.03, 0.05)
# In the order that they run in: an attack comes after those that it builds on.
FAMILIES: dict[str, type[Attack]] = {
    attack.family: attack
    for attack in (
        *(Kreuk, PoolAware, Disp, Ipr, FewByte),
        *(Removal, DosHeader, Slack, Shift, BenignContent, Flood, Combined, FalseAlarm),
    )
}
PAPER_FAMILIES = tuple(family for family, attack in FAMILIES.items() if attack.in_paper)

AttackChoice = str | Attack | type[Attack] | Iterable[str | Attack | type[Attack]]


def attacks_named(choice: AttackChoice, budgets: Iterable[float] = BUDGETS) -> list[Attack]:
    """Ours by name, then the user's own. A class of theirs runs at each budget, and an instance as it is."""
    budgets, names, own = tuple(budgets), set(), []
    for each in choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]:
        if isinstance(each, str):
            names |= {name.strip().lower().replace("_", "-") for name in each.split(",")} - {"", "none"}
        elif isinstance(each, Attack):
            own.append(each)
        elif isinstance(each, type) and issubclass(each, Attack):
            own += each.variants(budgets)
        else:
            raise BytewallError(f"an attack is a name or a bytewall.Attack, not {each!r}")
    if unknown := names - FAMILIES.keys() - {"all"}:
        raise BytewallError(f"unknown attack {min(unknown)!r}; choose from all, none, {', '.join(FAMILIES)}")
    chosen = (attack for family, attack in FAMILIES.items() if {family, "all"} & names)
    attacks = [variant for attack in chosen for variant in attack.variants(budgets)] + own
    if twice := [name for name, count in Counter(attack.name for attack in attacks).items() if count > 1]:
        raise BytewallError(f"two attacks are called {twice[0]!r}; give each its own `family` or budget")
    return attacks
