import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime.posts.threads import Thread
from cqa_runtime.text.tokeniser import answer_words, question_words, tokenise


@pytest.mark.parametrize(
    "text, words",
    [
        ("C++, C# or Node.js on .NET?", "c++ c# or node.js on .net"),
        ("a+b #3 x++ end. Next...one", "a b 3 x++ end next one"),
        ("Ｃ＋＋ ﬁle Cafe\u0301 STRASSE Straße", "c++ file café strasse strasse"),
        ("如何学习c++和Python编程", "如何 学习 c++ 和 python 编程"),
        ("naïve的résumé snake_case", "naïve 的 résumé snake case"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
    ],
)
def test_words(text, words):
    assert tokenise(text) == words.split()


@pytest.mark.parametrize(
    "body, words",
    [
        ('<p class="x">Rye&nbsp;&amp; <a href="http://a.example/b">oats</a></p><br/>', "rye oats"),
        ("<script>var x</script><!-- note --><style>p {}</style>text", "text"),
        ("**see** [this](http://a.example) ![a cat](cat.png) https://b.example/c?d", "see this a cat"),
        ("```python\nprint\n``` [quote=sam]so[/quote]", "print so"),
        ("if a < b and c > d use vector<int> &lt;div&gt;", "if a b and c d use vector int div"),
        ("when x<a and y>b", "when x a and y b"),
    ],
)
def test_markup_does_not_become_words(body, words):
    assert answer_words(body) == words.split()


def test_a_title_is_plain_text():
    assert question_words(Thread(title="What is <div>?", body="<div>A box</div>")) == ["what", "is", "div", "a", "box"]


@given(st.text("ab1 .+#_-\n", max_size=120), st.integers(1, 8))
def test_a_limit_gives_the_first_words_and_other_scripts_change_nothing(text, limit):
    assert tokenise(text, limit) == tokenise(text)[:limit]
    assert tokenise(text + " é") == [*tokenise(text), "é"]
