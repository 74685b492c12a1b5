"""GitHub's APIs: REST for issues, GraphQL for Discussions. An issue's key is its number; a discussion's has "d/"."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import httpx

from cqa_runtime.importers.github import rest
from cqa_runtime.importers.github.nodes import address_of, is_bot, nodes_of
from cqa_runtime.importers.github.records import add_record, is_me_too
from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites import github_queries as queries
from cqa_runtime.sites.base import Page, PostPage, Record, Scope, Sighting, Site
from cqa_runtime.sites.client import ABSENT, TOKEN_VARIABLE, Client, Refused, SiteError
from cqa_runtime.sites.conversations import Conversation, Member, Note, Post, fingerprint
from cqa_runtime.sites.markup import Markdown, note_in, with_note, without_quotes
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError

_DISCUSSION = "d/"
_PAGE_SIZE = 100
_PASSING_FAILURE = re.compile("something went wrong|time.?out|internal|unavailable", re.IGNORECASE)
_REPOSITORY = re.compile(r"(?:/api/v3)?(?:/repos(?=/[^/]+/[^/]+$))?/([\w.-]+)/([\w.-]+?)(?:\.git)?(?:/.*)?")
_LISTED_FIELDS = ("title", "body", "state", "locked", "comments", "updated_at")
_RESOLVER_CONNECTIONS = ("timelineItems", "closedByPullRequestsReferences")
_DENIALS = {"FORBIDDEN", "INSUFFICIENT_SCOPES", "NOT_FOUND", "UNPROCESSABLE"}


class _QueryFailed(SiteError):
    """GraphQL cannot answer a query, and would not if it were repeated."""


class GitHub(Site):
    platform = "github"
    ways = ("reply", "assign")
    markup = Markdown()
    ids_change = True

    def __init__(self, url: httpx.URL, client: Client, scope: Scope, account: str | None = None) -> None:
        named = _REPOSITORY.fullmatch(url.path.rstrip("/"))
        if named is None:
            raise CqaError(f"{url} names no repository; give an address such as https://github.com/OWNER/NAME")
        super().__init__(url.copy_with(path=f"/{named[1]}/{named[2]}"), client, scope, account)
        self._owner, self._name = named[1], named[2]
        self._path = f"/repos/{self._owner}/{self._name}"
        origin = str(url.copy_with(path="/")).rstrip("/")
        hosted = f"https://api.{url.host.removeprefix('www.').removeprefix('api.')}"
        self._bases = [hosted] if self.hosts(url) else [f"{origin}/api/v3", origin]
        client.base, client.credentials = self._bases[0], {"Authorization": f"Bearer {client.token}"}
        self._repository: Record = {}
        self._has_graphql = bool(client.token)
        self._warned = False

    @staticmethod
    def hosts(url: httpx.URL) -> bool:
        return f".{url.host}".endswith((".github.com", ".ghe.com"))

    def answers(self) -> bool:
        return self._find_repository() is not None

    def feeds(self) -> list[str]:
        if self.remembered.get("api") in self._bases:
            self.client.base = self.remembered["api"]
        else:
            self.review_places()
        return ["issues", "discussions"]

    def page(self, feed: str, cursor: str | None) -> Page:
        return self._issues(cursor) if feed == "issues" else self._discussions(cursor)

    def read(self, key: str, preview: Record | None = None) -> Record | None:
        if key.startswith(_DISCUSSION):
            thread = self._discussion(int(key.removeprefix(_DISCUSSION)))
        else:
            thread = self._issue(int(key), preview)
        return thread if thread and self._is_wanted(thread) else None

    def latest_posts(self, cursor: str | None) -> PostPage:
        order = {"sort": "updated", "direction": "desc", "per_page": _PAGE_SIZE}
        comments = map(
            rest.comment_node, self.client.get(f"{self._path}/issues/comments", {422, *ABSENT}, **order) or []
        )
        places = ((address_of(comment), comment) for comment in comments)
        return PostPage([(at.number, _mark(comment)) for at, comment in places if at and at.kind == "issues"])

    def marks(self, record: Record) -> list[int]:
        return super().marks(record) if "category" in record else list(map(_mark, record["comments"]))

    def hides_edits(self, feed: str) -> bool:
        return feed == "discussions"

    def spool(self, records: Iterable[Record], spool: Spool) -> None:
        site = spool.site(self.url.netloc.decode())
        for record in records:
            if address := address_of(record):
                site.label = address.host
            add_record(site, record, f"{self._owner}/{self._name}")

    def conversation(self, record: Record) -> Conversation:
        posts = [
            post for comment in nodes_of(record["comments"]) for post in [comment, *nodes_of(comment.get("replies"))]
        ]
        replies = [self._post(post) for post in posts if self._is_own(post) or _says_something(post)]
        is_discussion, is_named = "category" in record, self._is_named(record)
        is_solved = record.get("answer") or any(post.get("isAnswer") for post in posts)
        is_shut = record.get("closed") or record.get("locked") or record.get("state") == "closed"
        # Announcements and show-and-tell are discussions too.
        takes_answers = is_named or (record.get("category") or {}).get("isAnswerable") is not False
        return Conversation(
            key=f"{_DISCUSSION if is_discussion else ''}{record['number']}",
            title=record["title"],
            url=record["url"],
            opening=self._post(record),
            replies=sorted(replies, key=lambda post: post.created),
            public=self._repository.get("private") is False,
            named=is_named,
            open=takes_answers and not (is_solved or is_shut),
            assignees=[account["login"] for account in nodes_of(record.get("assignees"))],
        )

    def whoami(self) -> str | None:
        """The token of an app or a workflow belongs to no user."""
        user = self.client.get("/user", ABSENT) if self.client.token else None
        return user["login"] if user else None

    def is_account(self, name: str) -> bool:
        return super().is_account(name) or super().is_account(name.removesuffix("[bot]"))

    def missing_rights(self) -> list[str]:
        response = self.client.read("GET", self._path)
        # Only a classic token lists its rights.
        scopes = response.headers.get("x-oauth-scopes") if response else None
        enough = {"repo"} if self._repository.get("private") else {"repo", "public_repo"}
        return [min(enough)] if scopes is not None and enough.isdisjoint(re.split(r"[,\s]+", scopes)) else []

    def review_places(self) -> None:
        repository = self._find_repository()
        if repository is None:
            raise Refused(f"{self.address} is not a repository that can be read; check it and {TOKEN_VARIABLE}")
        self._repository = repository
        self.remembered["api"] = self.client.base

    def member_named(self, name: str) -> Member | None:
        return Member(name.lower(), name)

    def reachable(self, member: Member, question: Conversation, way: str) -> bool:
        if not (
            question.public or self._has(f"collaborators/{member.handle}") or self._has(f"assignees/{member.handle}")
        ):
            return False
        if way == "assign" and not question.key.startswith(_DISCUSSION) and not self._is_assignable(member, question):
            return False
        try:
            found = self._query(queries.STATUS, login=member.handle)
        except _QueryFailed:
            return True
        status = (found.get("user") or {}).get("status") or {}
        has_ended = status.get("expiresAt") and datetime.fromisoformat(status["expiresAt"]) < self.client.clock.now()
        return not (found.get("is_gone") or (status.get("indicatesLimitedAvailability") and not has_ended))

    def reply(self, question: Conversation, text: str, note: Note) -> None:
        body = with_note(text, note)
        if not question.key.startswith(_DISCUSSION):
            self.client.write("POST", f"{self._path}/issues/{question.key}/comments", json={"body": body})
            return
        request = {"query": queries.ADD_COMMENT, "variables": {"discussionId": question.opening.id, "body": body}}
        if errors := self.client.write("POST", self._graphql_url(), self._check_graphql, json=request).get("errors"):
            is_definite = all(error.get("type") in _DENIALS for error in errors)
            raise (Refused if is_definite else SiteError)(f"addDiscussionComment gave: {errors[0].get('message')}")

    def assign(self, members: list[Member], question: Conversation) -> list[Member]:
        """Discussions have no assignees. Without push access, GitHub ignores the request and reports success."""
        if question.key.startswith(_DISCUSSION):
            return []
        request = {"assignees": [member.handle for member in members]}
        issue = self.client.write("POST", f"{self._path}/issues/{question.key}/assignees", json=request)
        assigned = {account["login"].lower() for account in issue.get("assignees") or []}
        return [member for member in members if member.id in assigned]

    def _find_repository(self) -> Record | None:
        """An Enterprise server has its API under /api/v3, and a proxy or an emulator may have it at the root."""
        for base in self._bases:
            self.client.base = base
            repository = self.client.get(self._path, {404})
            if isinstance(repository, dict) and repository.keys() & {"full_name", "private"}:
                return repository
        return None

    def _issues(self, cursor: str | None) -> Page:
        query = cursor or f"state=all&sort=updated&direction=desc&per_page={_PAGE_SIZE}"
        issues, following = self._rest_page(f"{self._path}/issues?{query}", {410})
        sightings = [
            Sighting(
                key=str(issue["number"]),
                stamp=fingerprint(*map(issue.get, _LISTED_FIELDS)),
                at=datetime.fromisoformat(issue["updated_at"]),
                wanted=issue.get("pull_request") is None and self._is_wanted(issue),
                preview=issue,
            )
            for issue in issues
        ]
        return Page(sightings, following)

    def _rest_page(self, path: str, absent: set[int]) -> tuple[list[Record], str | None]:
        """The items, and the query string of the next page."""
        response = self.client.read("GET", path, absent)
        if response is None:
            return [], None
        following = response.links.get("next")
        return self.client.decode(response), httpx.URL(following["url"]).query.decode() if following else None

    def _issue(self, number: int, preview: Record | None) -> Record | None:
        path = f"{self._path}/issues/{number}"
        issue = preview or self.client.get(path, {404, 410})
        if issue is None or issue.get("pull_request") is not None or not (preview or self._is_here(issue, number)):
            return None
        comments: list[Record] = []
        query = None if preview and preview.get("comments") == 0 else f"per_page={_PAGE_SIZE}"
        while query:
            page, query = self._rest_page(f"{path}/comments?{query}", set())
            comments += page
        whole = rest.issue_node(issue) | {"comments": list(map(rest.comment_node, comments))}
        # Without the fields by which the importer tells the REST API's shape.
        node = {name: value for name, value in whole.items() if name not in ("html_url", "created_at", "user")}
        if comments or issue.get("state") == "closed":
            self._add_graphql_fields(node)
        return node

    def _is_here(self, issue: Record, number: int) -> bool:
        """A transferred issue redirects to another repository, which may be private."""
        address = address_of(rest.comment_node(issue))
        if address is None or address.key == f"{self._owner}/{self._name}#{number}".lower():
            return True
        self.review_places()  # This one may have been renamed.
        return address.key == f"{self._repository.get('full_name')}#{number}".lower()

    def _add_graphql_fields(self, issue: Record) -> None:
        try:
            extra = self._with_all_comments(queries.ISSUE, "issue", issue["number"]) or {}
        except _QueryFailed as error:
            self._warn(f"Hidden comments and the authors of fixes cannot be read: {error}")
            return
        hidden = {comment["id"] for comment in nodes_of(extra.get("comments")) if comment["isMinimized"]}
        for comment in issue["comments"]:
            comment["isMinimized"] |= comment["id"] in hidden
        issue |= {name: extra[name] for name in _RESOLVER_CONNECTIONS if name in extra}

    def _discussions(self, cursor: str | None) -> Page:
        found = self._query(queries.DISCUSSIONS, owner=self._owner, name=self._name, after=cursor)
        listing = (found.get("repository") or {}).get("discussions")
        if listing is None:
            if self._repository.get("has_discussions"):
                self._warn(f"Discussions are left out, as reading them takes a {TOKEN_VARIABLE} with that right.")
            return Page([])
        sightings = [
            Sighting(
                key=f"{_DISCUSSION}{node['number']}",
                stamp=fingerprint(node),
                at=datetime.fromisoformat(node["updatedAt"]),
                wanted=self._is_wanted(node),
            )
            for node in nodes_of(listing)
        ]
        return Page(sightings, _end_cursor(listing))

    def _discussion(self, number: int) -> Record | None:
        discussion = self._with_all_comments(queries.DISCUSSION, "discussion", number)
        for comment in discussion["comments"] if discussion else []:
            page = comment.get("replies") or {}
            comment["replies"] = nodes_of(page)
            while after := _end_cursor(page):
                page = self._query(queries.REPLIES, id=comment["id"], after=after)["node"]["replies"]
                comment["replies"] += nodes_of(page)
        return discussion

    def _with_all_comments(self, query: str, kind: str, number: int) -> Record | None:
        comments: list[Record] = []
        after = None
        while True:
            found = self._query(query, owner=self._owner, name=self._name, number=number, after=after)
            thread: Record | None = (found.get("repository") or {}).get(kind)
            if thread is None:
                return None
            comments += nodes_of(thread.get("comments"))
            if not (after := _end_cursor(thread.get("comments") or {})):
                return thread | {"comments": comments}

    def _query(self, query: str, **variables: object) -> Record:
        """The data, with `is_gone` if something asked for does not exist. Empty where there is no GraphQL."""
        request = {"query": query, "variables": variables}
        response = None
        if self._has_graphql:
            response = self.client.read("POST", self._graphql_url(), {404, 405}, self._check_graphql, json=request)
        if response is None:
            self._has_graphql = False
            return {}
        result = self.client.decode(response)
        errors = result.get("errors") or []
        kinds = {error.get("type") for error in errors}
        if kinds - _DENIALS:
            raise _QueryFailed(f"a GraphQL query gave: {errors[0].get('message')}")
        return {**(result.get("data") or {}), "is_gone": "NOT_FOUND" in kinds}

    def _check_graphql(self, response: httpx.Response) -> None:
        for error in self.client.decode(response).get("errors") or []:
            if error.get("type") in ("RATE_LIMITED", "RATE_LIMIT"):
                raise self.client.limit(response)
            if _PASSING_FAILURE.search(f"{error.get('type')} {error.get('message')}"):
                raise SiteError(f"GraphQL gave: {error.get('message')}")

    def _graphql_url(self) -> str:
        return self.client.base.removesuffix("/v3") + "/graphql"

    def _has(self, path: str) -> bool:
        return self.client.read("GET", f"{self._path}/{path}", ABSENT) is not None

    def _is_assignable(self, member: Member, question: Conversation) -> bool:
        return self._has(f"issues/{question.key}/assignees/{member.handle}") or self._has(f"assignees/{member.handle}")

    def _is_named(self, thread: Record) -> bool:
        category = thread.get("category") or {}
        labels = (label["name"] if isinstance(label, dict) else label for label in nodes_of(thread.get("labels")))
        return self.scope.names_any([*labels, category.get("name"), category.get("slug")])

    def _is_wanted(self, thread: Record) -> bool:
        """A private repository was named by giving its address."""
        return self.scope.admits(self._is_named(thread), public=True)

    def _is_own(self, post: Record) -> bool:
        """An app's token does not say whose it is, so `account` cannot be checked. Its note gives its posts away."""
        login = _login(post) or "-"
        return self.is_account(login) or (login.endswith("[bot]") and note_in(post.get("body") or "") is not None)

    def _post(self, post: Record) -> Post:
        login, body, is_own = _login(post), post.get("body") or "", self._is_own(post)
        return Post(
            id=str(post["id"]),
            author=login.lower() if login and login != "ghost" else None,
            created=datetime.fromisoformat(post["createdAt"]),
            text=without_quotes(body),
            url=post.get("url") or "",
            by_bot=bool(login) and is_bot(post["author"]),
            own=is_own,
            note=note_in(body) if is_own else None,
        )

    def _warn(self, message: str) -> None:
        if not self._warned:
            log.warning("%s", message)
        self._warned = True


def _login(post: Record) -> str | None:
    """As the REST API spells it. GraphQL leaves the [bot] off an app's name."""
    author: dict[str, Any] = post.get("author") or {}
    login = author.get("login")
    return f"{login.removesuffix('[bot]')}[bot]" if login and author.get("__typename") == "Bot" else login


def _says_something(comment: Record) -> bool:
    return not (comment.get("isMinimized") or comment.get("deletedAt") or is_me_too(comment.get("body") or ""))


def _mark(comment: Record) -> int:
    return fingerprint(comment["id"], comment.get("body"))


def _end_cursor(connection: Record) -> str | None:
    page = connection.get("pageInfo") or {}
    return page["endCursor"] if page.get("hasNextPage") else None
