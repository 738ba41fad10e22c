"""A small mesh for tests: billing publishes subscriptions, and finance sums them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import yaml

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
SUBSCRIPTIONS = "billing.subscriptions_v1"
MRR = "finance.mrr_v1"
SUBSCRIPTIONS_CONTRACT = "billing/subscriptions_v1.odcs.yaml"
MRR_CONTRACT = "finance/mrr_v1.odcs.yaml"
MRR_SQL = "finance/mrr_v1.sql"


def column(name, logical_type="string", **keys):
    return {"name": name, "logicalType": logical_type, "description": f"The {name}.", **keys}


def contract(key, columns, *, table=None, **keys):
    """The text of a contract for `domain.name_vN`. `keys` and `table` add or replace ODCS keys."""
    domain, versioned = key.split(".")
    name, major = versioned.rsplit("_v", 1)
    document = {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": f"{domain}.{name}",
        "version": f"{major}.0.0",
        "status": "active",
        "domain": domain,
        "description": {"purpose": f"The {name} of each account."},
        "team": {"name": domain},
        "slaProperties": [{"property": "latency", "value": 2, "unit": "d"}],
        "schema": [{"name": name, "properties": columns, **(table or {})}],
    } | keys
    return _dump({name: value for name, value in document.items() if value is not None})


def _dump(data):
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


@dataclass
class MeshFolder:
    """Writes a mesh. File names are relative to `root`, the contracts folder."""

    root: Path
    port: int | None = None  # of a loopback webhook, which gets /<team>-<role> and /authority

    def write(self, name, content):
        """Writes text or bytes as they are, and anything else as YAML."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else _dump(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read(self, name):
        return yaml.safe_load((self.root / name).read_text())

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text, f"{old!r} is not in {name}"
        self.write(name, text.replace(old, new))

    def update(self, name, /, **keys):
        """Sets top-level keys of a YAML file."""
        self.write(name, self.read(name) | keys)

    def contact(self, name):
        notify = {"notify": [f"json://127.0.0.1:{self.port}/{name}"]} if self.port else {}
        return {"email": f"{name}@example.com", **notify}

    def team(self, name, **keys):
        roles = {role: self.contact(f"{name}-{role}") for role in ("oncall", "lead", "manager")}
        self.write(f"teams/{name}.yaml", roles | keys)

    def consume(self, team, product, **keys):
        """Adds or replaces the team's entry for a product."""
        file = f"teams/{team}.yaml"
        if not (self.root / file).exists():
            self.team(team)
        others = [e for e in self.read(file).get("consumes", []) if e["product"] != product]
        self.update(file, consumes=[*others, {"product": product, "purpose": "Revenue", **keys}])

    def configure(self, key, **settings):
        """Adds to a product's entry in domain.yaml."""
        domain, name = key.split(".")
        products = self.read(f"{domain}/domain.yaml").get("products", {})
        products[name] = products.get(name, {}) | settings
        self.update(f"{domain}/domain.yaml", products=products)

    def product(self, key, columns, *, sql=None, python=None, csv=None, settings=None, **keys):
        """Adds a product, with its domain and team if they are new. `keys` go to `contract`."""
        domain, name = key.split(".")
        file = f"{domain}/domain.yaml"
        if not (self.root / f"teams/{domain}.yaml").exists():
            self.team(domain)
        if not (self.root / file).exists():
            self.write(file, {"team": domain, "description": f"All about {domain}."})
        self.write(f"{domain}/{name}.odcs.yaml", contract(key, columns, **keys))
        self.configure(key, **settings or {})
        if sql is not None:
            self.write(f"{domain}/{name}.sql", sql)
        if python is not None:
            self.write(f"{domain}/{name}.py", python)
        if csv is not None:
            source = name.rsplit("_v", 1)[0]
            self.write(f"../{source}.csv", csv)
            sources = self.read(file).get("sources", {})
            self.update(file, sources=sources | {source: {"path": f"../../{source}.csv"}})
            self.configure(key, **{"from": source})

    def subscriptions(self, count, cents=100, *, grace=0, extra=""):
        """Rewrites billing's source: `count` good rows, then `grace` rows in GRACE_PERIOD."""
        good = "".join(f"{i},ACTIVE,{cents},payer{i}@example.com\n" for i in range(count))
        bad = "".join(f"{count + i},GRACE_PERIOD,{cents},\n" for i in range(grace))
        self.write("../subscriptions.csv", f"id,status,cents,email\n{good}{bad}{extra}")

    def open(self, now=NOW):
        from dmesh_dagster.governance.registration import open_mesh

        return open_mesh(self.root, now)


def empty_mesh(folder, port=None):
    mesh = MeshFolder(folder / "contracts", port)
    mesh.write("mesh.yaml", {"name": "acme", "authority": mesh.contact("authority")})
    return mesh


def subscription_columns():
    return [
        column("id", "integer", primaryKey=True),
        column("status", required=True, enum=[{"value": "ACTIVE"}, {"value": "TRIAL"}]),
        column("cents", "integer", required=True),
        column("email", classification="pii", logicalTypeOptions={"pattern": "@"}),
    ]


def billing_mesh(folder, *, rows=10, port=None, **settings):
    """Writes folder/contracts and folder/subscriptions.csv. `settings` are billing's product's."""
    mesh = empty_mesh(folder, port)
    mesh.product(SUBSCRIPTIONS, subscription_columns(), csv="", settings=settings)
    mesh.subscriptions(rows)
    mesh.product(
        MRR,
        [column("cents", "integer", required=True)],
        sql=f"select sum(cents) as cents from {SUBSCRIPTIONS}\n",
    )
    mesh.consume("finance", SUBSCRIPTIONS, used_in=["Board dashboard"])
    return mesh
