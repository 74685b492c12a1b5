"""What cqa asks of GitHub's GraphQL API."""

from cqa_runtime.importers.github.resolvers import RESOLVER_FIELDS

_PAGE = "pageInfo { hasNextPage endCursor }"
_POST = "id url body createdAt author { login __typename }"
_COMMENT = f"{_POST} isAnswer isMinimized deletedAt upvoteCount"

# A reply or an edit may not move updatedAt, so the listing asks for more signs of change.
DISCUSSIONS = f"""
query($owner: String!, $name: String!, $after: String) {{
  repository(owner: $owner, name: $name) {{
    discussions(first: 100, after: $after, orderBy: {{field: UPDATED_AT, direction: DESC}}) {{
      {_PAGE}
      nodes {{
        number title updatedAt lastEditedAt closed locked answerChosenAt category {{ name slug }}
        labels(first: 20) {{ nodes {{ name }} }}
        comments(first: 20) {{ totalCount nodes {{ lastEditedAt replies(first: 1) {{ totalCount }} }} }}
      }}
    }}
  }}
}}"""

DISCUSSION = f"""
query($owner: String!, $name: String!, $number: Int!, $after: String) {{
  repository(owner: $owner, name: $name) {{
    discussion(number: $number) {{
      {_POST} number title closed locked answer {{ id }} category {{ name slug isAnswerable }}
      labels(first: 100) {{ nodes {{ name }} }}
      comments(first: 50, after: $after) {{
        {_PAGE}
        nodes {{ {_COMMENT} replies(first: 50) {{ {_PAGE} nodes {{ {_COMMENT} }} }} }}
      }}
    }}
  }}
}}"""

REPLIES = f"""
query($id: ID!, $after: String) {{
  node(id: $id) {{
    ... on DiscussionComment {{ replies(first: 100, after: $after) {{ {_PAGE} nodes {{ {_COMMENT} }} }} }}
  }}
}}"""

# What the REST API does not say about an issue: who fixed it, and which comments are hidden.
ISSUE = f"""
query($owner: String!, $name: String!, $number: Int!, $after: String) {{
  repository(owner: $owner, name: $name) {{
    issue(number: $number) {{
      {RESOLVER_FIELDS}
      comments(first: 100, after: $after) {{ {_PAGE} nodes {{ id isMinimized }} }}
    }}
  }}
}}"""

STATUS = """
query($login: String!) { user(login: $login) { status { indicatesLimitedAvailability expiresAt } } }"""

ADD_COMMENT = """
mutation($discussionId: ID!, $body: String!) {
  addDiscussionComment(input: {discussionId: $discussionId, body: $body}) { comment { id } }
}"""
