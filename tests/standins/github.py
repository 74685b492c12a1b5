"""GitHub Enterprise Server. Threads in the place named "q-a" are discussions, and other places are labels."""

import json

from cqa_runtime.sites import github_queries as queries

from .base import TOKEN, StandIn, reply
from .community import BOT
from .discourse import mentions_in

DISCUSSIONS = "q-a"
_REPO = "/api/v3/repos/kitchen/help"
_LONGEST_PAGE = 40  # GitHub may give fewer than were asked for, and a short page tests paging sooner.


def _stamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class GitHub(StandIn):
    platform, path = "github", "/kitchen/help"
    routes = (
        ("GET", "/api/v3/user", "user"),
        ("GET", _REPO, "repository"),
        ("GET", f"{_REPO}/issues", "issues"),
        ("GET", f"{_REPO}/issues/comments", "all_comments"),
        ("GET", rf"{_REPO}/issues/(\d+)", "issue"),
        ("GET", rf"{_REPO}/issues/(\d+)/comments", "comments"),
        ("GET", rf"{_REPO}/(?:collaborators|assignees|issues/\d+/assignees)/([\w-]+)", "has_access"),
        ("POST", rf"{_REPO}/issues/(\d+)/comments", "create_comment"),
        ("POST", rf"{_REPO}/issues/(\d+)/assignees", "assign"),
        ("POST", "/api/graphql", "graphql"),
    )
    readers = None  # The handles of those who can see the repository, if it is private.
    scopes = "repo"

    def notified(self, post):
        return mentions_in(post.text)

    def is_write(self, request):
        return request.method != "GET" and b'"query":"\\nquery' not in request.content

    def rate_limit(self):
        reset = int(self.community.clock.now().timestamp()) + 17
        return reply({"message": "API rate limit exceeded"}, 403, x_ratelimit_remaining=0, x_ratelimit_reset=reset)

    def refusal(self, request):
        given = request.headers.get("Authorization")
        if given != f"Bearer {TOKEN}" and (given or self.readers or request.method != "GET"):
            return reply({"message": "Bad credentials"}, 401)

    def user(self, request):
        return reply({"login": BOT})

    def repository(self, request):
        repository = {"full_name": "kitchen/help", "private": bool(self.readers), "has_discussions": True}
        return reply(repository, x_oauth_scopes=self.scopes)

    def issues(self, request):
        assert (request.url.params["state"], request.url.params["sort"]) == ("all", "updated")
        return self._page(request, self._threads(discussions=False), self._issue)

    def all_comments(self, request):
        comments = [post for thread in self._threads(discussions=False) for post in thread.posts[1:]]
        return self._page(request, sorted(comments, key=lambda post: post.edited, reverse=True), self._comment)

    def issue(self, request, number):
        thread = self.community.threads.get(int(number))
        return reply(self._issue(thread)) if thread else reply({"message": "This issue was deleted"}, 410)

    def comments(self, request, number):
        return self._page(request, self.community.threads[int(number)].posts[1:], self._comment)

    def has_access(self, request, handle):
        return reply(None, 204 if self.readers is None or handle in self.readers else 404)

    def create_comment(self, request, number):
        post = self.community.reply(self.community.threads[int(number)], BOT, json.loads(request.content)["body"])
        return reply(self._comment(post), 201)

    def assign(self, request, number):
        thread = self.community.threads[int(number)]
        added = [self.community.people[handle] for handle in json.loads(request.content)["assignees"]]
        self.community.change(thread, assignees=thread.assignees + added)
        return reply(self._issue(thread), 201)

    def graphql(self, request):
        asked = json.loads(request.content)
        answer = {
            queries.DISCUSSIONS: self._list_discussions,
            queries.DISCUSSION: self._read_discussion,
            queries.REPLIES: self._read_replies,
            queries.ISSUE: self._read_issue,
            queries.STATUS: self._read_status,
            queries.ADD_COMMENT: self._add_comment,
        }[asked["query"]]
        try:
            return reply({"data": answer(**asked["variables"])})
        except KeyError:
            return reply({"data": {"repository": {"discussion": None}}, "errors": [{"type": "NOT_FOUND"}]})

    def _threads(self, discussions):
        threads = [t for t in self.community.threads.values() if (t.place.name == DISCUSSIONS) == discussions]
        return sorted(threads, key=lambda thread: thread.touched, reverse=True)

    def _page(self, request, items, shape):
        page = int(request.url.params.get("page", 1))
        size = min(int(request.url.params.get("per_page", 30)), _LONGEST_PAGE)
        following = request.url.copy_set_param("page", page + 1)
        link = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return reply(list(map(shape, items[(page - 1) * size : page * size])), **link)

    def _address(self, post):
        thread, is_discussion = post.thread, post.thread.place.name == DISCUSSIONS
        url = f"{self.url}/{'discussions' if is_discussion else 'issues'}/{thread.number}"
        return (
            url
            if post is thread.posts[0]
            else f"{url}#{'discussion' if is_discussion else 'issue'}comment-{post.number}"
        )

    def _comment(self, post):
        return {
            "id": post.number,
            "node_id": f"N_{post.number}",
            "html_url": self._address(post),
            "body": post.text,
            "user": {"login": post.author.handle, "type": "User"},
            "created_at": _stamp(post.created),
            "updated_at": _stamp(post.edited),
            "reactions": {"+1": post.likes},
        }

    def _issue(self, thread):
        is_closed = thread.closed or any(post.accepted for post in thread.posts)
        return self._comment(thread.posts[0]) | {
            "number": thread.number,
            "title": thread.title,
            "state": "closed" if is_closed else "open",
            "closed_at": _stamp(thread.touched) if is_closed else None,
            "labels": [{"name": thread.place.name}],
            "assignees": [{"login": person.handle} for person in thread.assignees],
            "comments": len(thread.posts) - 1,
            "updated_at": _stamp(thread.touched),
        }

    def _list_discussions(self, owner, name, after):
        return {"repository": {"discussions": _connection(self._threads(discussions=True), after, self._listed)}}

    def _listed(self, thread):
        comments = [post for post in thread.posts[1:] if post.parent is None]
        latest = [
            {"lastEditedAt": _stamp(c.edited), "replies": {"totalCount": len(_replies(c))}} for c in comments[:20]
        ]
        return self._heading(thread) | {
            "updatedAt": _stamp(thread.touched),
            "lastEditedAt": _stamp(thread.posts[0].edited),
            "answerChosenAt": next((_stamp(post.created) for post in thread.posts if post.accepted), None),
            "category": {"name": "Q&A", "slug": DISCUSSIONS},
            "comments": {"totalCount": len(comments), "nodes": latest},
        }

    def _heading(self, thread):
        fields = {"number": thread.number, "title": thread.title, "closed": thread.closed}
        return fields | {"locked": False, "labels": {"nodes": []}}

    def _read_discussion(self, owner, name, number, after):
        thread = self.community.threads[number]
        comments = [post for post in thread.posts[1:] if post.parent is None]
        discussion = self._heading(thread) | self._node(thread.posts[0])
        discussion |= {
            "answer": next(({"id": f"N_{post.number}"} for post in thread.posts if post.accepted), None),
            "category": {"name": "Q&A", "slug": DISCUSSIONS, "isAnswerable": True},
            "comments": _connection(comments, after, self._comment_with_replies),
        }
        return {"repository": {"discussion": discussion}}

    def _comment_with_replies(self, post):
        return self._comment_node(post) | {"replies": _connection(_replies(post), None, self._comment_node)}

    def _read_replies(self, id, after):
        return {"node": {"replies": _connection(_replies(self._post(id)), after, self._comment_node)}}

    def _read_issue(self, owner, name, number, after):
        thread = self.community.threads[number]
        fixer = thread.fixer and {"login": thread.fixer.handle, "__typename": "User"}
        closings = [{"closer": {"__typename": "PullRequest", "author": fixer}}] if fixer else []
        comments = _connection(thread.posts[1:], after, lambda p: {"id": f"N_{p.number}", "isMinimized": p.hidden})
        return {"repository": {"issue": {"timelineItems": {"nodes": closings}, "comments": comments}}}

    def _read_status(self, login):
        busy = {"indicatesLimitedAvailability": True, "expiresAt": None}
        return {"user": {"status": busy if self.community.people[login].away else None}}

    def _add_comment(self, discussionId, body):
        post = self.community.reply(self._post(discussionId).thread, BOT, body)
        return {"addDiscussionComment": {"comment": {"id": f"N_{post.number}"}}}

    def _post(self, node_id):
        return next(post for post in self.community.posts if f"N_{post.number}" == node_id)

    def _node(self, post):
        author = {"login": post.author.handle, "__typename": "User"}
        fields = {"id": f"N_{post.number}", "url": self._address(post), "body": post.text}
        return fields | {"createdAt": _stamp(post.created), "author": author}

    def _comment_node(self, post):
        marks = {"isAnswer": post.accepted, "isMinimized": post.hidden, "deletedAt": None, "upvoteCount": post.likes}
        return self._node(post) | marks


def _replies(comment):
    return [post for post in comment.thread.posts if post.parent is comment]


def _connection(items, after, shape):
    start = int(after or 0)
    end = start + _LONGEST_PAGE
    page = {"hasNextPage": end < len(items), "endCursor": str(end)}
    return {"pageInfo": page, "nodes": list(map(shape, items[start:end]))}
