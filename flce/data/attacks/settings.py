"""Which clients attack, and how."""

from typing import Self

from pydantic import Field, model_validator

from flce.core.settings import Validated
from flce.data.attacks.catalogue import attack, check_ratio, find_attack
from flce.data.federation import Federation
from flce.data.settings import Texts, refuse_given


class AttackSettings(Validated):
    attack: str | None = Field(
        None, description="Make some clients cheat: one of `flce list attacks`, or module:function."
    )
    attackers: int | None = Field(
        None, ge=1, description="How many clients attack, from the first. Default: 1."
    )
    attacker: Texts = Field((), description="An attacking client's name, in place of --attackers.")
    attack_ratio: float | None = Field(
        None,
        ge=0,
        description="The attack's share of rows, number of names or factor. Default: per attack.",
    )

    @model_validator(mode="after")
    def _check_attack(self) -> Self:
        if self.attack is None:
            refuse_given(self, ["attackers", "attacker", "attack_ratio"], "has no effect without --attack")
        elif find_attack(self.attack).max_ratio is None:
            is_rider = self.attack.startswith("free-ride")
            reason = f"has no effect on {'a free rider' if is_rider else self.attack}"
            refuse_given(self, ["attack_ratio"], reason)
        elif self.attack_ratio is not None:
            check_ratio(self.attack, self.attack_ratio)
        if self.attacker:
            reason = "counts the attackers and --attacker names them. Give one of them"
            refuse_given(self, ["attackers"], reason)
        return self

    def with_attack_defaults(self) -> Self:
        if self.attack is None:
            return self
        found = find_attack(self.attack)
        ratio = None if found.max_ratio is None else found.default_ratio
        defaults = {"attackers": None if self.attacker else 1, "attack_ratio": ratio}
        return self.model_copy(update={k: v for k, v in defaults.items() if getattr(self, k) is None})


def attack_as_set(federation: Federation, settings: AttackSettings, seed: int) -> Federation:
    """Apply the attack that the settings name, if any."""
    if settings.attack is None:
        return federation
    attackers = settings.attackers or settings.attacker or 1
    return attack(federation, settings.attack, attackers=attackers, ratio=settings.attack_ratio, seed=seed)
