"""Checks our queries and stand-ins against what the platforms publish."""

import json
import re
from pathlib import Path

import graphql
import httpx
import jsonschema
import pytest

from cqa_runtime.formats.threads import read_threads
from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.spool import Spool
from cqa_runtime.jobs.importing import import_threads
from cqa_runtime.sites import github_queries
from cqa_runtime.sites.client import Client
from cqa_runtime.sites.download import downloaded
from standins.base import reply
from standins.discourse import Discourse
from standins.emulator import TOOLS
from standins.github import DISCUSSIONS

SHARED = Path(__file__).parents[3] / "shared" / "data"
# The description is incomplete: it leaves out these paths, and these fields of the paths that it has.
UNDESCRIBED_PATHS = {"/session/current.json"}
UNDESCRIBED_FIELDS = {"raw", "count", "status", "more_topics_url"}


def needing(path):
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def exchanges_of(world, **settings):
    """Every request of a download and of two rounds of asks, with its response."""
    exchanges = []

    def recorded(request):
        exchanges.append((request, response := world.site(request)))
        return response

    world.transport = httpx.MockTransport(recorded)
    for by in settings.pop("ways"):
        world.configure(by=by, **settings)
        world.ask()
        world.poll(hours=5)
    return exchanges


@pytest.mark.parametrize("platform", ["github"])
def test_graphql_queries_and_the_stand_ins_answers_fit_githubs_schema(world):
    text = needing(TOOLS / "npm/node_modules/@octokit/graphql-schema/schema.graphql").read_text(encoding="utf-8")
    schema = graphql.build_schema(text, assume_valid=True, no_location=True)
    queries = {query for name, query in vars(github_queries).items() if name.isupper() and query.startswith("\n")}
    queries.discard(github_queries.RESOLVER_FIELDS)
    assert [graphql.validate(schema, graphql.parse(query)) for query in queries] == [[]] * 6

    world.ask(place=DISCUSSIONS)
    long = world.ask(place=DISCUSSIONS, hours_ago=100)
    comment = world.reply(long, "jamjar", "Salt.")
    for _ in range(41):
        world.reply(long, "newcomer", "How much?", parent=comment)
    answered = set()
    for request, response in exchanges_of(world, ways=["reply"]):
        if request.url.path.endswith("graphql") and (asked := json.loads(request.content))["query"] not in answered:
            answered.add(asked["query"])
            data = response.json()["data"]
            if asked["query"] == github_queries.REPLIES:
                data["node"]["__typename"] = "DiscussionComment"
            result = graphql.execute_sync(
                schema, graphql.parse(asked["query"]), data, variable_values=asked["variables"]
            )
            if asked["query"] != github_queries.ISSUE:  # The stand-in answers only the part that the REST API lacks.
                data.get("node", {}).pop("__typename", None)
                assert (result.errors, result.data) == (None, data)
    assert answered == queries


def lenient(schema):
    """The stand-in gives only the fields that matter here. Each must be described, and of its described type."""
    if isinstance(schema, dict):
        schema = {key: lenient(value) for key, value in schema.items() if key != "required" or isinstance(value, dict)}
        if "properties" in schema:
            schema["properties"] = dict.fromkeys(UNDESCRIBED_FIELDS, True) | schema["properties"]
            schema["additionalProperties"] = False
    return schema


@pytest.mark.parametrize("platform", ["discourse"])
def test_the_discourse_stand_in_and_our_requests_fit_its_description(world):
    paths = json.loads(needing(SHARED / "specs" / "discourse-openapi.json").read_text(encoding="utf-8"))["paths"]
    world.community.place("staff", readers=["ryeowl"])
    world.ask(place="staff")
    long = world.ask(hours_ago=100)
    for _ in range(25):
        world.reply(long, "jamjar", "Salt.")
    checked = set()
    for request, response in exchanges_of(world, ways=["reply", "message"], only=["staff", "support"]):
        fitting = [path for path in paths if re.fullmatch(re.sub(r"\{\w+}", "[^/]+", path), request.url.path)]
        if request.url.path in UNDESCRIBED_PATHS or (fitting and response.status_code != 200):
            continue
        path = max(fitting, key=lambda path: len(re.sub(r"\{\w+}", "", path)))
        operation = paths[path][request.method.lower()]
        if request.method == "POST":
            jsonschema.validate(
                json.loads(request.content), operation["requestBody"]["content"]["application/json"]["schema"]
            )
        described = lenient(operation["responses"]["200"]["content"]["application/json"]["schema"])
        jsonschema.Draft202012Validator(described).validate(response.json())
        checked.add((request.method, path))
    assert len(checked) == 10


class RealTopics(Discourse):
    """Serves saved topics, twenty posts at a time as a forum does."""

    def __init__(self, community, folder):
        super().__init__(community)
        topics = (json.loads(path.read_text(encoding="utf-8")) for path in folder.iterdir())
        self.topics = {str(topic["id"]): topic for topic in topics}

    def categories(self, request):
        numbers = {topic["category_id"] for topic in self.topics.values()}
        return reply(
            {"category_list": {"categories": [{"id": number, "read_restricted": False} for number in numbers]}}
        )

    def latest(self, request):
        return reply({"topic_list": {"topics": [topic | {"post_stream": None} for topic in self.topics.values()]}})

    def topic(self, request, number):
        posts = self.topics[number]["post_stream"]["posts"]
        return reply(self.topics[number] | {"post_stream": {"posts": posts[:20], "stream": [p["id"] for p in posts]}})

    def topic_posts(self, request, number):
        wanted = request.url.params.get_list("post_ids[]")
        posts = [post for post in self.topics[number]["post_stream"]["posts"] if str(post["id"]) in wanted]
        return reply({"post_stream": {"posts": posts[:20]}})


def test_real_topics_download_as_their_files_import(tmp_path):
    folder = needing(SHARED / "formats" / "discourse" / "urho3d")
    site = RealTopics(None, folder)
    import_threads(folder, tmp_path / "files.jsonl", site_url=site.url)
    client = Client(transport=httpx.MockTransport(site))
    with Spool() as spool, downloaded(site.url, spool, tmp_path / "out.jsonl", client=client):
        threads = {thread.id: thread for thread in assemble(spool)}
    assert threads == {thread.id: thread for thread in read_threads([tmp_path / "files.jsonl"])} and len(threads) == 12
    assert any(request.url.path.endswith("/posts.json") for request in site.requests)


@pytest.mark.parametrize("platform", ["slack"])
def test_slack_calls_fit_its_description_and_the_manifests_scopes(world):
    paths = json.loads(needing(SHARED / "specs" / "slack-web-openapi-v2.json").read_text(encoding="utf-8"))["paths"]
    manifest = (Path(__file__).parents[2] / "deploy" / "slack-app.yml").read_text()
    granted = {"none", *re.findall(r"- (\w+:\w+)", manifest)}
    for request, _ in exchanges_of(world, ways=["reply", "message"], rounds=1, group="moderators"):
        (operation,) = paths[request.url.path.removeprefix("/api")].values()
        is_json = request.content.startswith(b"{")
        names = json.loads(request.content) if is_json else httpx.QueryParams(request.content.decode())
        described = {parameter["name"] for parameter in operation["parameters"]}
        assert set(names) - described <= {"metadata", "include_all_metadata"}  # Both are newer than the description.
        assert granted & {scope.removesuffix(":bot") for scope in operation["security"][0]["slackAuth"]}
