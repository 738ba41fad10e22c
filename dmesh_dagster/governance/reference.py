"""Prints docs/policies.md: `python -m dmesh_dagster.governance.reference`."""

from dmesh_dagster.governance.policies import POLICIES
from dmesh_dagster.governance.policy import Policy

_HEAD = """\
# Policies

<!-- Generated: python -m dmesh_dagster.governance.reference > docs/policies.md -->

Each line says what a product must be like to pass. [Governance](governance.md) explains modes,
exceptions and the notes.

| Policy | Default | A product passes when | Note |
|---|---|---|---|
"""


def reference() -> str:
    return _HEAD + "".join(map(_row, POLICIES.values()))


def _row(policy: Policy) -> str:
    notes = {"fixed": policy.fixed, "privacy": policy.private, "shared": policy.shared}
    note = ", ".join(name for name, applies in notes.items() if applies)
    return f"| `{policy.name}` | {policy.default} | {policy.purpose} | {note} |\n"


if __name__ == "__main__":
    print(reference(), end="")
