"""`diff` beside `datacontract breaking`, and how the cost of `gate` grows with the mesh.

python -m benchmarks.changes
"""

import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

from benchmarks.checks import peer
from benchmarks.measure import DMESH, Command, compare, print_measurements, print_table, work_folder
from benchmarks.scale import CONTRACT, PER_DOMAIN, write_mesh

SIZES = (10, 100, 1_000)
EDITED_SHARE = 10  # one contract in this many gets a new enum value
BREAK = ("{value: PAID}", "{value: PAID}, {value: REFUNDED}")


def diffs() -> dict[str, Command]:
    folder = work_folder("diff")
    columns = "".join(f"      - {{name: extra_{n}, logicalType: string}}\n" for n in range(37))
    old = CONTRACT.format(domain="shop", name="orders") + columns
    (folder / "old.yaml").write_text(old)
    (folder / "new.yaml").write_text(
        old.replace("cents, logicalType: integer", "cents, logicalType: string")
    )
    files = ["old.yaml", "new.yaml"]
    return {
        "dmesh diff": Command([DMESH, "diff", *files], folder, exit_code=1, says="cents"),
        "datacontract breaking": Command(
            [peer("datacontract"), "breaking", *files], folder, exit_code=1, says="cents"
        ),
    }


def gate(size: int) -> Command:
    """One team consumes every table, so that each break has someone to reach."""
    folder = work_folder(f"gate-{size}")
    shutil.rmtree(folder / ".git", ignore_errors=True)
    write_mesh(folder, size)
    root = folder / "contracts"
    entries = "".join(
        f"  - {{product: d{n // PER_DOMAIN}.p{n}_v1, purpose: Reports}}\n" for n in range(size)
    )
    (root / "teams/reports.yaml").write_text(
        f"oncall: {{email: reports@example.com}}\nconsumes:\n{entries}"
    )
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    edited = range(0, size, EDITED_SHARE)
    for n in edited:
        path = root / f"d{n // PER_DOMAIN}/p{n}_v1.odcs.yaml"
        path.write_text(path.read_text().replace(*BREAK))
    return Command(
        [DMESH, "gate", "--base", "main"], folder, exit_code=1, says=f"{len(edited)} blocked"
    )


def git(folder: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def main() -> None:
    measured = compare(diffs(), runs=5) | compare({f"gate, {size}": gate(size) for size in SIZES})
    print_measurements(measured)
    seconds = {name: each.seconds for name, each in measured.items()}
    share = seconds["dmesh diff"] / seconds["datacontract breaking"]
    rows = [["`diff` against `datacontract breaking`", f"{share:.2f}×", "0.5×"]]
    for small, large in pairwise(SIZES):
        growth = seconds[f"gate, {large}"] / seconds[f"gate, {small}"]
        rows.append(
            [
                f"`gate` on {large:,} contracts against {small}",
                f"{growth:.2f}×",
                f"{large // small}×",
            ]
        )
    print_table(["", "Measured", "At most"], rows)


if __name__ == "__main__":
    main()
