import pytest

from dmesh_dagster.defs.server import reload_location
from tests.support.dev import dev, eventually, graphql
from tests.support.inboxes import mail_server, webhook
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh, column

pytestmark = pytest.mark.slow


def test_the_daemon_publishes_follows_and_alerts_with_no_command_typed(folder, dmesh):
    def revenue():
        ran = dmesh("query", f"select cents from {MRR}", "--format", "json")
        return ran.json[0]["cents"] if ran.code == 0 else None

    def launchers():
        runs = graphql(url, "{ runsOrError { ... on Runs { results { tags { key value } } } } }")
        tags = [tag for run in runs["runsOrError"]["results"] for tag in run["tags"]]
        return {
            tag["value"] for tag in tags if tag["key"].endswith(("sensor_name", "schedule_name"))
        }

    with webhook() as hook, mail_server() as mailbox:
        mesh = billing_mesh(folder, port=hook.server_port, schedule="* * * * *")
        mesh.update("mesh.yaml", alerts={"smtp": mailbox.settings})
        with dev(folder) as url:
            eventually(lambda: revenue() == 1000, "the first load")

            mesh.subscriptions(20)
            eventually(lambda: revenue() == 2000, "the schedule, and the dependant after it")
            assert launchers() == {"dmesh_first_load", "billing_schedule", "dmesh_refresh"}

            mesh.subscriptions(30, grace=847)
            (posted,) = eventually(lambda: hook.to("billing-oncall"), "the webhook")
            (mail,) = eventually(
                lambda: [each for each in mailbox if "billing-oncall" in each["To"]], "the mail"
            )
            for text in (posted, mail.get_content()):
                assert all(word in text for word in (SUBSCRIPTIONS, "GRACE_PERIOD", "847"))
            assert revenue() == 2000

            mesh.product("ops.sites_v1", [column("name")], csv="name\nOslo\n")
            assets = "{ assetNodes { assetKey { path } } }"
            eventually(lambda: "sites_v1" in str(graphql(url, assets)), "the reload")

            mesh.update("mesh.yaml", nme="acme")
            assert "no longer loads" in reload_location(url)
