"""Which machine plays each party."""

from brokerlab.systems.footprint.parties import authorities, byzantine
from brokerlab.systems.footprint.parties.delegate import Delegate
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.parties.users import Users
from brokerlab.systems.footprint.plan import CA, PCA, SA, USERS, Plan

MACHINES: dict[str, type[Party]] = {
    USERS: Users,
    CA: authorities.CertificationAuthority,
    PCA: authorities.ProductionAuthority,
    SA: authorities.ScoringAuthority,
    "equivocate": byzantine.Equivocator,
    "silent": byzantine.Silent,
    "forge": byzantine.Forger,
}


def machine_of(name: str, plan: Plan) -> type[Party]:
    return MACHINES.get(plan.byzantine.get(name, name), Delegate)
