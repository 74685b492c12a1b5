import unicodedata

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


@pytest.mark.parametrize(
    "body, words",
    [
        ("My `<style>` block and `</style>` differ", "my style block and style differ"),
        ("Type ``<!-- ` -->`` here", "type here"),
        ("```html\n<script>bake()</script>\n<div>\n```\nthen <b>rest</b>", "script bake script div then rest"),
        ("~~~\n<!-- oven -->\n~~~\nrest", "oven rest"),
        ("Like so:\n\n    <style>p {}</style>\n\nbut <i>flat</i>", "like so style p style but flat"),
        ("[code]<script>rye</script> x[b][/code] [b]flat[/b]", "script rye script x b flat"),
        ("Call `trays[2](rye)` first", "call trays 2 rye first"),
        ("The <script> tag or <!-- stops my timer", "the script tag or stops my timer"),
        ("<!-- Put `code` here -->\nFlat loaf", "flat loaf"),
        ("<p>It is ``flat'' <b>and</b> ``dense''</p>", "it is flat and dense"),
    ],
)
def test_code_is_text(body, words):
    assert answer_words(body) == words.split()


@pytest.mark.parametrize(
    "term, sentences",
    [
        ("linux", ["Linuxで動く", "Linux에서", "ใช้Linuxไม่ได้", "в Linuxе", "الLinux", "Linuxの", "LinuxΣύστημα"]),
        ("linux", ["Li\u00adnux", "Lin\u200bux\u200e", "\u2066LINUX\u2069", "𝐋𝐢𝐧𝐮𝐱", "Linux\ufe0f", "´Linux"]),
        ("オーブン", ["オーブンがあたたまらない", "このｵｰﾌﾞﾝを", "ガスオーブンです"]),
        ("うどん", ["うどんがのびる", "このうどんを"]),
        ("오븐", ["오븐이 고장", "새 오븐에서"]),
        ("빵", ["빵이 납작해요", "빵을"]),
        ("เตาอบ", ["เตาอบไม่ร้อน", "ซื้อเตาอบใหม่"]),
        ("ပေါင်မုန့်", ["ပေါင်မုန့်ဖုတ်နည်း"]),
        ("خبز", ["خُبْز طازج", "خـــبز"]),
        ("istanbul", ["İSTANBUL"]),
        ("хлеб", ["ХЛЕБ«хлеб»", "хлебלחם"]),
        ("250", ["٢٥٠", "２５０度"]),
    ],
)
def test_a_term_is_found_in_any_sentence(term, sentences):
    wanted = set(tokenise(term)[:2])
    assert wanted and all(wanted <= set(tokenise(sentence)) for sentence in sentences)


@pytest.mark.parametrize("word", ["ரொட்டி", "රොටී", "ਰੋਟੀ", "ዳቦ", "ޕާން", "bánh", "ọ̀gẹ̀dẹ̀", "2πr", "ψωμί"])
def test_a_word_keeps_its_vowel_signs(word):
    assert tokenise(f"({word})") == [unicodedata.normalize("NFKC", word)]


def test_a_character_reference_of_any_length():
    assert answer_words("flat &#" + "7" * 5000 + "; loaf &#114;ye") == ["flat", "loaf", "rye"]


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\uff9e\u0334", "\u0f73", "\u0301\u200d\u0316"])
def test_a_pile_of_marks_is_cut_before_it_is_sorted(marks, monkeypatch):
    normalize, lengths = unicodedata.normalize, []

    def measured(form, text):
        lengths.append(max(map(len, text.split("\u200d"))))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", measured)
    assert tokenise("a" + marks * 5000 + " loaf")[-1] == "loaf" and max(lengths) < 100


@given(st.lists(st.text(max_size=6) | st.text("aé1.+#´\u0301\u200bカーか한ก้ل面", max_size=6), max_size=4))
def test_no_word_depends_on_anything_across_a_space(pieces):
    words = tokenise(" ".join(pieces))
    assert words == [word for piece in pieces for word in tokenise(piece)]
    assert all(word.split() == [word] and ":" not in word for word in words)
